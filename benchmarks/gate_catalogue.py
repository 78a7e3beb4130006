"""The gate on a catalogue of harmful and harmless candidates, with reuse and pacing on.

The arguments are the seeds, 20, and then any part of the names to play. The status is 1 if a
harmful one passes in over 5% of seeds, or a harmless one in under 90%.
"""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import mean, median_low

from diffing import Verdict
from harness.catalogue.entries import HARMFUL, HARMLESS
from harness.catalogue.pacing import PacedClock
from harness.catalogue.traffic import Entry, first_decision, is_steady, none, policy_of

HARMFUL_SIZE, HARMLESS_SIZE = 1000, 40_000  # conversations, at most


def with_reuse(entries: list[Entry]) -> Iterator[Entry]:
    """Reuse takes away the noise that a change could hide in, so such a one also plays without."""
    for entry in entries:
        yield replace(entry, changed=entry.changed or "code")
        if entry.noise is not none and entry.candidate is not none:
            yield replace(entry, name=f"{entry.name}; no turn reused")


def played(entry: Entry, seeds: int, size: int) -> list[Verdict]:
    def play(seed: int) -> Verdict:
        return first_decision(entry, seed, size, PacedClock(policy_of(entry).gate, seed))

    return [play(0)] * seeds if is_steady(entry) else [*map(play, range(seeds))]


def main(seeds: int, part: str) -> int:
    missed = []
    for kind, entries, size, least, most in (
        ("harmful", HARMFUL, HARMFUL_SIZE, 0, 0.05),
        ("harmless", HARMLESS, HARMLESS_SIZE, 0.9, 1),
    ):
        print(f"{'pass':>5}{'fail':>5}{'wait':>5}{'median':>8}{'mean':>8}  conversations; {kind}")
        for entry in with_reuse([entry for entry in entries if part in entry.name]):
            verdicts = played(entry, seeds, size)
            ends = Counter(verdict.verdict for verdict in verdicts)
            counted = [verdict.conversations for verdict in verdicts]
            row = "".join(f"{ends[name]:>5}" for name in ("pass", "fail", "wait"))
            print(f"{row}{median_low(counted):>8,}{mean(counted):>8,.0f}  {entry.name}", flush=True)
            if not least <= ends["pass"] / seeds <= most:
                missed.append(entry.name)
    print(f"missed: {'; '.join(missed) or 'none'}; {time.process_time():.0f} s of CPU")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20, " ".join(sys.argv[2:])))
