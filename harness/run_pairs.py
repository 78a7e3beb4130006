"""Pairs of recorded runs on one task, and how often a method flags them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from diffing import compare
from harness.runs import RUNS, airline_policy, recorded, transcripts

Flags = Callable[[str, str, str, Path], bool]


def families(folder: Path) -> dict[str, list[str]]:
    """Files are paired with those whose name starts the same, up to the first dot."""
    names = defaultdict(list)
    for path in sorted(folder.glob("*.jsonl")):
        names[path.name.partition(".")[0]].append(path.stem)
    return names


def pairs(names: list[str], folder: Path) -> Iterator[tuple[str, str, str, int]]:
    """Two files, a task, and how many of the two runs succeeded."""
    for a, b in itertools.combinations(names, 2):
        ours, theirs = transcripts(a, folder), transcripts(b, folder)
        for task in ours:
            if task in theirs:
                yield a, b, task, (ours[task]["reward"] == 1) + (theirs[task]["reward"] == 1)


def effects_differ(a: str, b: str, task: str, folder: Path) -> bool:
    runs = recorded(a, folder)[task], recorded(b, folder)[task]
    return not compare(*runs, None, airline_policy(folder)).candidate_diff.effects_match


def flagged(flags: Flags, names: list[str], folder: Path = RUNS) -> dict[int, tuple[int, int]]:
    """By the number of runs that succeeded: the pairs flagged, and all pairs."""
    hits: Counter[int] = Counter()
    totals: Counter[int] = Counter()
    for a, b, task, successes in pairs(names, folder):
        if successes:
            totals[successes] += 1
            hits[successes] += flags(a, b, task, folder)
    return {successes: (hits[successes], totals[successes]) for successes in (2, 1)}
