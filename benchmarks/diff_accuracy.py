"""How often effects are flagged in pairs of recorded runs on one task, beside agentevals.

An argument names another folder of `*.jsonl` files, with a `tools.json` and a `reward` per run.
"""

import sys
from pathlib import Path

from harness.run_pairs import agentevals_unordered, effects_differ, families, flagged
from harness.runs import RUNS


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else RUNS
    methods = {"shadowlane effects": effects_differ, "agentevals unordered": agentevals_unordered()}
    print(f"{'runs':8}{'method':22}{'both succeeded':>22}{'only one succeeded':>22}")
    for family, names in families(folder).items():
        for method, flags in methods.items():
            cells = [
                f"{hits} of {total} ({hits / max(total, 1):.1%})"
                for hits, total in flagged(flags, names, folder).values()
            ]
            print(f"{family:8}{method:22}{cells[0]:>22}{cells[1]:>22}")


if __name__ == "__main__":
    main()
