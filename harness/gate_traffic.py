"""Feeds comparisons to the gate as the service does, and polls the verdict."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from diffing import CaptureEvidence, EvidenceTally, TrafficStatus, Verdict
from shadow_core.config.policy import Policy
from shadow_core.run import Run

Runs = tuple[Run, Run, Run | None]  # the primary's, the candidate's and the control's


class Gate(EvidenceTally):
    """Every sampled request is compared, and the write tools are those that the policy declares."""

    def __init__(self, policy: Policy) -> None:
        writes = [name for name, tool in policy.tools.items() if tool.kind == "write"]
        super().__init__(policy, TrafficStatus(write_tools=writes))

    def add(self, evidence: CaptureEvidence) -> None:
        super().add(evidence)
        self.status.sampled += 1


def polled(policy: Policy, traffic: Iterable[CaptureEvidence], every: int = 1) -> Verdict:
    """The first verdict that is not `wait`, or else the last one."""
    gate = Gate(policy)
    for number, scenario in enumerate(traffic, 1):
        gate.add(scenario)
        if number % every == 0 and (verdict := gate.verdict()).verdict != "wait":
            return verdict
    return gate.verdict()


def resampled(
    scenarios: Sequence[CaptureEvidence],
    size: int,
    seed: int,
    weights: Sequence[float] | None = None,
) -> Iterator[CaptureEvidence]:
    rng = random.Random(seed)
    totals = list(itertools.accumulate(weights)) if weights else None
    return (rng.choices(scenarios, cum_weights=totals)[0] for _ in range(size))


def outcome(verdicts: list[Verdict]) -> str:
    """Such as `20 fail after 52 (at most 97)`, with the median number of conversations."""
    parts = []
    for name in ("pass", "fail", "wait"):
        if sizes := sorted(verdict.compared for verdict in verdicts if verdict.verdict == name):
            after = f"after {sizes[len(sizes) // 2]:,} (at most {sizes[-1]:,})"
            parts.append(f"{len(sizes)} {name} {after}")
    return "; ".join(parts)
