"""Traffic for the gate, made of recorded agents' runs."""

import dataclasses
import functools
import itertools

from diffing import CaptureEvidence, evidence_of
from harness.runs import TRIALS, airline_policy, recorded
from shadow_core.run import Run


def without_writes(run: Run) -> Run:
    tools = airline_policy().tools
    reads = [c for c in run.calls if c.tool in tools and tools[c.tool].kind == "read"]
    return dataclasses.replace(run, calls=reads)


@functools.cache
def tasks(primary: str, candidate: str, control: str, writes: bool = True) -> list[CaptureEvidence]:
    """The tasks that all three files have."""
    files = recorded(primary), recorded(candidate), recorded(control)
    triples = [[file[task] for file in files] for task in files[0] if task in files[2]]
    return [
        evidence_of(a, b if writes else without_writes(b), c, airline_policy())
        for a, b, c in triples
    ]


def weaker_model() -> list[CaptureEvidence]:
    return tasks("tau2.claude-opus-4-6.a", "tau2.qwen2.5-7b", "tau2.claude-opus-4-6.b")


def orderings() -> list[list[CaptureEvidence]]:
    return [tasks(*names) for names in itertools.permutations(TRIALS, 3)]


def itself(writes: bool = True) -> list[CaptureEvidence]:
    """Any task, with any three trials in any order."""
    return [task for names in itertools.permutations(TRIALS, 3) for task in tasks(*names, writes)]
