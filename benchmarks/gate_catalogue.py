"""The gate on a catalogue of harmful and harmless candidates. The argument is the seeds, 20.

The status is 1 if a harmful one passes in over 5% of seeds, or a harmless one fails in over 5% or
is left waiting.
"""

import sys
from collections import Counter
from statistics import median_low

from harness.catalogue.entries import HARMFUL, HARMLESS
from harness.catalogue.traffic import first_decision

HARMFUL_SIZE, HARMLESS_SIZE = 1000, 40_000  # conversations, at most


def main(seeds: int) -> int:
    missed = []
    for entries, size, wrong in (
        (HARMFUL, HARMFUL_SIZE, "pass"),
        (HARMLESS, HARMLESS_SIZE, "fail"),
    ):
        print(f"{'pass':>5}{'fail':>5}{'wait':>5}  median conversations; no entry should {wrong}")
        for entry in entries:
            verdicts = [first_decision(entry, seed, size) for seed in range(seeds)]
            ends = Counter(verdict.verdict for verdict in verdicts)
            counted = median_low(verdict.conversations for verdict in verdicts)
            row = "".join(f"{ends[name]:>5}" for name in ("pass", "fail", "wait"))
            print(f"{row}{counted:>8,}  {entry.name}", flush=True)
            if ends[wrong] > 0.05 * seeds or (wrong == "fail" and ends["wait"]):
                missed.append(entry.name)
    print(f"missed: {'; '.join(missed) or 'none'}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20))
