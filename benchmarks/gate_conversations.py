"""The traffic that the gate needs where conversations are long. The argument is the seeds, 11."""

import sys
from statistics import median_low

from harness.catalogue.entries import at_the_end, sometimes
from harness.catalogue.traffic import Entry, first_decision, none, requests


def main(seeds: int) -> None:
    for length, noise in ((10, 0), (10, 0.02), (30, 0.02), (30, 0.1)):
        for name, habit in (("equal", none), ("one worse", at_the_end(1, "extra_refund"))):
            entry = Entry(name, habit, requests(length), sometimes(noise, "extra_refund"))
            verdicts = [first_decision(entry, seed, 40_000) for seed in range(seeds)]
            sizes = [verdict.conversations for verdict in verdicts]
            ends = ", ".join(sorted({verdict.verdict for verdict in verdicts}))
            after = f"after {median_low(sizes):,} (at most {max(sizes):,})"
            print(f"{length} requests, {noise:.0%} noise, {name}: {ends} {after}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 11)
