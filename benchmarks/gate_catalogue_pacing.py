"""The gate's catalogue with `mirror.sample: auto`, over a day. The argument is the seeds, 3."""

import sys
from collections import Counter
from dataclasses import replace
from statistics import median_low

from harness.catalogue.entries import HARMFUL, HARMLESS
from harness.catalogue.pacing import PacedClock
from harness.catalogue.traffic import first_decision, policy_of

WAYS = {"paced": {}, "paced, with reuse and 2 trials": {"changed": "code", "trials": 2}}
HARMFUL_SIZE, HARMLESS_SIZE = 1000, 12_000  # conversations that are replayed, at most


def main(seeds: int, names: list[str]) -> None:
    for name in names or WAYS:
        for kind, entries, size, wrong in (
            ("harmful", HARMFUL, HARMFUL_SIZE, ("pass",)),
            ("harmless", HARMLESS, HARMLESS_SIZE, ("fail", "wait")),
        ):
            ends, missed, passes = Counter(), [], []
            for entry in entries:
                gate = entry.config.get("gate", {}) | {"min_duration": "24h"}
                daily = replace(entry, config=entry.config | {"gate": gate}, **WAYS[name])
                for seed in range(seeds):
                    clock = PacedClock(policy_of(daily).gate, seed)
                    verdict = first_decision(daily, seed, size, clock)
                    ends[verdict.verdict] += 1
                    if verdict.verdict in wrong:
                        missed.append(f"{entry.name} ({verdict.verdict})")
                    if verdict.verdict == "pass":
                        passes.append((clock.now / 3600, clock.chosen / clock.offered))
            row = ", ".join(f"{ends[end]} {end}" for end in ("pass", "fail", "wait"))
            print(f"{kind}, {name}: {row}; missed: {'; '.join(missed) or 'none'}", flush=True)
            if passes:
                hours, shares = zip(*passes, strict=True)
                print(
                    f"  median pass: {median_low(hours):.1f}h (at most {max(hours):.1f}h)"
                    f", replaying {median_low(shares):.1%} (at most {max(shares):.1%})"
                )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:])
