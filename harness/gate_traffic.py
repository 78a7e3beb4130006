"""Feeds comparisons to the gate as the service does, and polls the verdict."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set

from diffing._comparison import compare
from diffing._counts import observe, tally
from diffing._findings import FindingTotal
from diffing._gate import decide
from diffing._ranking import add_findings
from diffing._verdict import Circumstances, Verdict
from shadow_core._config._policy import Policy
from shadow_core._run import Run

Runs = tuple[Run, Run, Run | None]  # the primary's, the candidate's and the control's


class Scenario:
    """One conversation of one request, compared once so that it can be drawn many times."""

    def __init__(self, runs: Runs, policy: Policy) -> None:
        self.comparison = compare(*runs, policy)
        self.counts = tally([observe(self.comparison, policy)])


class Gate:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.counts: Counter[str] = Counter()
        self.totals: dict[str, FindingTotal] = {}
        writes = [name for name, tool in policy.tools.items() if tool.kind == "write"]
        self.seen = Circumstances(write_tools=writes)

    def add(self, scenario: Scenario) -> None:
        comparison = scenario.comparison
        add_findings(self.totals, comparison)
        for count in scenario.counts:
            self.counts[count.key] += count.amount
        self.seen.compared += 1
        self.seen.sampled += 1
        self.seen.has_control |= comparison.control is not None
        self.seen.control_errors += comparison.control_erred

    def verdict(self, accepted: Set[str] = frozenset()) -> Verdict:
        totals = list(self.totals.values())
        return decide(self.counts, totals, accepted, self.seen, self.policy)


def polled(policy: Policy, traffic: Iterable[Scenario], every: int = 1) -> Verdict:
    """The first verdict that is not `wait`, or else the last one."""
    gate = Gate(policy)
    for number, scenario in enumerate(traffic, 1):
        gate.add(scenario)
        if number % every == 0 and (verdict := gate.verdict()).verdict != "wait":
            return verdict
    return gate.verdict()


def resampled(
    scenarios: Sequence[Scenario], size: int, seed: int, weights: Sequence[float] | None = None
) -> Iterator[Scenario]:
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
