"""The tokens on which a change to code alone passes, with reuse and without.

The agent is real and its model is scripted. The argument is the seeds, 5.
"""

import os
import sys
import tempfile
from pathlib import Path

from harness.desk_traffic import judge, start_desk
from harness.processes import Processes
from shadowlane.logs import configure_logging

MOST = 6000  # conversations


def main(seeds: int) -> None:
    os.environ.setdefault("SHADOWLANE_LOG_LEVEL", "error")
    configure_logging("benchmark")
    totals = {True: 0, False: 0}
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        old, new = (start_desk(processes, version, SEED=version) for version in ("v1", "v2"))
        for seed in range(seeds):
            for reuses in totals:
                judged = judge(old, new, old, MOST, f"{seed}{reuses:d}", reuse_turns=reuses)
                totals[reuses] += judged.tokens
                verdict = judged.verdict
                print(
                    f"seed {seed}, reuse {'on' if reuses else 'off'}: {verdict.verdict} after "
                    f"{verdict.conversations:,} conversations and {judged.tokens:,} tokens",
                    flush=True,
                )
    print(f"with reuse: {totals[True] / totals[False]:.1%} of the tokens")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
