"""The gate's catalogue with reuse and trials, beside the same without. The argument is the seeds.

Each candidate's habit is put in its code, in its prompt, or in a model behind an equal request.
"""

import sys
from collections import Counter
from dataclasses import replace

from harness.catalogue.entries import HARMFUL, HARMLESS
from harness.catalogue.traffic import first_decision

WAYS = {
    "in code, with reuse": {"changed": "code", "trials": 2},
    "in a model that keeps its name, with reuse": {"changed": "model that keeps its name"},
    "in the prompt, with 4 trials": {"trials": 4},
    "with neither": {},
}
HARMFUL_SIZE, HARMLESS_SIZE = 500, 3000  # conversations, at most


def main(seeds: int, names: list[str]) -> None:
    for name in names or WAYS:
        for kind, entries, size, wrong in (
            ("harmful", HARMFUL, HARMFUL_SIZE, "pass"),
            ("harmless", HARMLESS, HARMLESS_SIZE, "fail"),
        ):
            ends, missed = Counter(), []
            for entry in entries:
                changed = replace(entry, **WAYS[name])
                own = Counter(first_decision(changed, seed, size).verdict for seed in range(seeds))
                ends += own
                missed += [f"{entry.name} ({own[wrong]})"] * bool(own[wrong])
            row = ", ".join(f"{ends[end]} {end}" for end in ("pass", "fail", "wait"))
            print(f"{kind}, {name}: {row}; wrong: {'; '.join(missed) or 'none'}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:])
