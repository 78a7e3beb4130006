"""The checks of a stage: what each measures in a conversation, and how it is tested."""

import functools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from diffing.stats.two_sample import (
    LOG_CAPS,
    Sample,
    log_evidence,
    log_evidence_capped,
    log_evidence_under,
    mean,
    quantile,
    scaled,
    size,
)
from shadowlane.canary.config import BoundConfig, CanaryConfig, OutcomeConfig
from shadowlane.canary.records import CanaryCheck, Rollout, Stage, cause_name

CONFIDENCE = 0.9  # with which a stage shows that a check is under its bound
OTHER_TOOLS = "(other)"
UNSHAPED = "unshaped"  # requests that came before their gateway had seen enough of the primary
ACCEPTED_RULES = "accepted_rules"  # broken as they were in shadow, where a person accepted it
_ANY = ":any"
_STEPS = 24
_ROOM = 0.035  # more in the bound of a write or an outcome, which few conversations speak to


@dataclass(frozen=True)
class Measure:
    name: str
    kind: Literal["share", "amount", "rate", "outcome"]
    per: str = ""  # the sum that it is a mean over
    sums: tuple[str, ...] = ()  # the largest of these counts; without any, the sum of its name
    unjudged: str = ""  # the part of `per` that could not be judged
    in_read_only: bool = False
    may_go_unreported: bool = False
    tool: str | None = None
    outcome: OutcomeConfig | None = None

    @property
    def is_any(self) -> bool:
        return self.kind == "share" and self.name.endswith(_ANY)

    def value(self, sums: Mapping[str, float]) -> float | None:
        if (count := sums.get(self.per, 0) - sums.get(self.unjudged, 0)) <= 0:
            return None
        value = max(sums.get(name, 0) for name in self.sums or (base_name(self.name),)) / count
        if self.is_any:
            return float(value > 0)
        return min(1.0, value) if self.kind == "share" else value

    def limit(self, config: CanaryConfig, allowed: Mapping[str, float]) -> float | None:
        """With the room that accepts give it."""
        if self.outcome:
            return self.outcome.limit
        if self.tool is not None:
            return config.limits.writes_of.get(self.tool, config.limits.writes)
        name = base_name(self.name)
        limit: float | None = getattr(config.limits, "rules" if name == ACCEPTED_RULES else name)
        if limit is None:
            return None
        if self.kind == "amount":
            return max(limit, allowed.get(cause_name(name, "times"), 0))
        if not (room := allowed.get(cause_name(name, "share"), 0)):
            return None if name == ACCEPTED_RULES else limit
        # An accept's rate is of requests, which says little about whole conversations.
        return None if self.is_any else limit + room


_SHARES = (
    # The gateway and the agent both see most failures, and each sees some that the other cannot.
    Measure("errors", "share", "requests", ("errors", "run_errors"), in_read_only=True),
    Measure("responses", "share", "watched", in_read_only=True),
    Measure("shapes", "share", "watched", unjudged=UNSHAPED, in_read_only=True),
    Measure("rules", "share", "runs"),
)
_MEASURES = (
    *_SHARES,
    # A mean hides one failure in each long conversation. These alone would hide all further
    # failures, where each of the primary's conversations has one.
    *(replace(share, name=share.name + _ANY) for share in _SHARES),
    Measure(ACCEPTED_RULES, "share", "runs"),
    Measure("latency", "amount", "requests", ("seconds",)),
    Measure("tokens", "amount", "runs_with_tokens", may_go_unreported=True),
    Measure("cost", "amount", "runs_with_cost"),
    Measure("turns", "amount", "runs_with_turns", may_go_unreported=True),
)


def base_name(check: str) -> str:
    """The name of a check's limit and causes, which `errors:any` shares with `errors`."""
    base = check.removesuffix(_ANY)
    return base if any(base == share.name for share in _SHARES) else check


def measures(rollout: Rollout, stage: Stage) -> list[Measure]:
    """All but the outcomes, which the application posts."""
    tools = (*rollout.judged_tools, OTHER_TOOLS)
    writes = [Measure(f"write:{tool}", "rate", "runs", tool=tool) for tool in tools]
    return [each for each in (*_MEASURES, *writes) if stage.kind == "live" or each.in_read_only]


def limited(rollout: Rollout, stage: Stage, config: CanaryConfig) -> list[tuple[Measure, float]]:
    """The measures that this stage is judged on, with their limits."""
    if not stage.baseline_share:
        return []
    outcomes = [
        Measure(f"outcome:{name}", "outcome", outcome=outcome)
        for name, outcome in config.outcomes.items()
    ]
    wanted = [*measures(rollout, stage), *outcomes]
    limits = ((each, each.limit(config, rollout.allowed)) for each in wanted)
    return [(each, limit) for each, limit in limits if limit is not None]


def check_of(
    measure: Measure,
    limit: float,
    bound: BoundConfig | None,
    stage: str,
    primary: Sample,
    canary: Sample,
    threshold: float,
    allowed: Mapping[str, float],
) -> CanaryCheck:
    means = [mean(primary), mean(canary)]
    if outcome := measure.outcome:
        low, span = outcome.min, outcome.max - outcome.min
        means = [None if share is None else low + share * span for share in means]
        test = _outcome_test(outcome, bound, primary, canary)
    elif measure.kind == "share":
        test = _share_test(limit, bound, primary, canary)
    else:
        threshold += LOG_CAPS
        test = _ratio_test(measure, limit, bound, primary, canary, allowed)
    state = "unknown" if None in means else state_of(test.evidence, threshold)
    return CanaryCheck(
        measure.name, stage, state, means[0], means[1], size(primary), size(canary), test.limit,
        min(1.0, test.evidence / threshold), test.bound, test.is_under_bound,
        measure.may_go_unreported,
    )  # fmt: skip


def state_of(evidence: float, threshold: float) -> Literal["ok", "suspect", "harm"]:
    return "harm" if evidence >= threshold else "suspect" if evidence > 0 else "ok"


class _Test(NamedTuple):
    evidence: float  # of harm
    limit: str
    bound: str = ""
    is_under_bound: bool = False


def _share_test(limit: float, bound: BoundConfig | None, primary: Sample, canary: Sample) -> _Test:
    test = _Test(log_evidence(canary, primary, margin=limit), f"+{limit:g}")
    # Nothing is known of either side only in a stage that an earlier release has counted.
    if bound is None or not (primary or canary):
        return test
    plus = limit + bound.plus
    return test._replace(
        bound=f"{bound.times:g} times the primary's plus {plus:g}",
        is_under_bound=_is_under(canary, primary, bound.times, plus),
    )


def _outcome_test(
    outcome: OutcomeConfig, bound: BoundConfig | None, primary: Sample, canary: Sample
) -> _Test:
    span, is_gain = outcome.max - outcome.min, outcome.better == "higher"
    worse, better = (_flipped(canary), _flipped(primary)) if is_gain else (canary, primary)
    evidence = log_evidence(worse, better, margin=outcome.limit)
    test = _Test(evidence, f"{'-' if is_gain else '+'}{outcome.limit * span:g}")
    if bound is None:
        return test
    plus = outcome.limit + bound.plus + _ROOM
    return test._replace(
        bound=f"{plus * span:.3g} worse than the primary's",
        is_under_bound=_is_under(worse, better, 1, plus),
    )


def _ratio_test(
    measure: Measure,
    limit: float,
    bound: BoundConfig | None,
    primary: Sample,
    canary: Sample,
    allowed: Mapping[str, float],
) -> _Test:
    if measure.name == "cost":  # in dollars, most runs would be far under the lowest cap
        primary, canary = ({1000 * v: n for v, n in side.items()} for side in (primary, canary))
    more, fewer = (allowed.get(cause_name(measure.name, way), 0) for way in ("more", "fewer"))
    is_rate = measure.kind == "rate"  # a canary that stops writing does harm too
    ways = [(canary, primary, more), *[(primary, canary, fewer)] * is_rate]
    either = " either way" * is_rate + ", beyond what was accepted" * bool(more or fewer)
    evidence = max(log_evidence_capped(high, low, limit, room) for high, low, room in ways)
    test = _Test(evidence, f"{limit:g}x{either}")
    # What a side does not report cannot be bounded. The stage waits if the canary has stopped.
    if bound is None or not (primary and canary):
        return test
    times, is_under = limit * bound.times, True
    plus = bound.plus + _ROOM * is_rate
    for high, low, room in ways:
        # High enough for a mean at the bound to show, and low enough for few runs to settle it.
        cap = max(quantile(high, 0.9), 2 * times * (mean(low) or 0), is_rate) or 1
        is_under &= _is_under(_coarse(high, cap), _coarse(low, cap), times, plus + room / cap)
    return test._replace(
        bound=f"about {times:.3g} times the primary's{either}", is_under_bound=is_under
    )


def _coarse(sample: Sample, cap: float) -> Sample:
    """A test's time grows with the number of distinct values."""
    steps: Counter[float] = Counter()
    for value, times in scaled(sample, cap).items():
        steps[round(value * _STEPS) / _STEPS] += times
    return steps


def _is_under(sample: Sample, other: Sample, times: float, plus: float) -> bool:
    evidence = _evidence_under(frozenset(sample.items()), frozenset(other.items()), times, plus)
    return evidence >= -math.log(1 - CONFIDENCE)


# Earlier stages are judged again at every step, mostly on the same counts.
@functools.lru_cache(maxsize=1024)
def _evidence_under(
    canary: frozenset[tuple[float, int]],
    primary: frozenset[tuple[float, int]],
    times: float,
    plus: float,
) -> float:
    return log_evidence_under(dict(canary), dict(primary), times, plus)


def _flipped(sample: Sample) -> Sample:
    return {1 - value: times for value, times in sample.items()}
