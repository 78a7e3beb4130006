"""Recorded gpt-4o against itself, resampled, with one trial and with more."""

import itertools
import random
from collections.abc import Iterator

from diffing import CaptureEvidence
from harness.gate_traffic import outcome, polled
from harness.recorded_traffic import tasks
from harness.runs import TRIALS, airline_policy

SEEDS = range(20)
MOST = 4000  # conversations


def conversations(trials: int, seed: int) -> Iterator[CaptureEvidence]:
    """One recording of a task is the primary's run. Each trial takes two of the other three."""
    rng = random.Random(seed)
    for _ in range(MOST):
        primary = rng.choice(TRIALS)
        pairs = [*itertools.permutations((name for name in TRIALS if name != primary), 2)]
        task = rng.randrange(len(tasks(primary, *pairs[0])))
        replays = [tasks(primary, *rng.choice(pairs))[task] for _ in range(trials)]
        yield replays[0].with_trials(replays, {})


def main() -> None:
    for trials, every in ((8, 20), (4, 20), (1, 100)):
        verdicts = [polled(airline_policy(), conversations(trials, seed), every) for seed in SEEDS]
        print(f"trials: {trials}, polled every {every}: {outcome(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
