"""The checks of a stage: what each measures in a conversation, and how it is tested."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from diffing.stats.two_sample import (
    LOG_CAPS,
    Sample,
    log_evidence,
    log_evidence_capped,
    log_evidence_under,
    mean,
    size,
)
from shadowlane.canary.config import BoundConfig, CanaryConfig, OutcomeConfig
from shadowlane.canary.records import CanaryCheck, Rollout, Stage

CONFIDENCE = 0.9  # with which a stage shows that a share is under its bound
OTHER_TOOLS = "(other)"
UNSHAPED = "unshaped"  # requests that came before their gateway had seen enough of the primary
_ANY = ":any"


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

    def limit(self, config: CanaryConfig) -> float | None:
        if self.outcome:
            return self.outcome.limit
        if self.tool is not None:
            return config.limits.writes_of.get(self.tool, config.limits.writes)
        limit: float | None = getattr(config.limits, base_name(self.name))
        return limit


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
    Measure("latency", "amount", "requests", ("seconds",)),
    Measure("tokens", "amount", "runs_with_tokens", may_go_unreported=True),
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
    return [(each, limit) for each in wanted if (limit := each.limit(config)) is not None]


def check_of(
    measure: Measure,
    limit: float,
    bound: BoundConfig | None,
    stage: str,
    primary: Sample,
    canary: Sample,
    threshold: float,
) -> CanaryCheck:
    means = [mean(primary), mean(canary)]
    if outcome := measure.outcome:
        low, span = outcome.min, outcome.max - outcome.min
        means = [None if share is None else low + share * span for share in means]
        is_gain = outcome.better == "higher"
        worse, better = (_flipped(canary), _flipped(primary)) if is_gain else (canary, primary)
        evidence = log_evidence(worse, better, margin=limit)
        shown = f"{'-' if is_gain else '+'}{limit * span:g}"
    elif measure.kind == "share":
        evidence, shown = log_evidence(canary, primary, margin=limit), f"+{limit:g}"
    else:
        evidence, shown = log_evidence_capped(canary, primary, limit), f"{limit:g}x"
        threshold += LOG_CAPS
        if measure.kind == "rate":  # a canary that stops writing does harm too
            evidence = max(evidence, log_evidence_capped(primary, canary, limit))
            shown += " either way"
    state: Literal["ok", "suspect", "harm", "unknown"] = "ok"
    if None in means:
        state = "unknown"
    elif evidence > 0:
        state = "harm" if evidence >= threshold else "suspect"
    check = CanaryCheck(
        measure.name, stage, state, means[0], means[1], size(primary), size(canary), shown,
        min(1.0, evidence / threshold), may_go_unreported=measure.may_go_unreported,
    )  # fmt: skip
    # Nothing is known of either side only in a stage that an earlier release has counted.
    if bound is None or measure.kind != "share" or not (primary or canary):
        return check
    plus = limit + bound.plus
    under = _evidence_under(
        frozenset(canary.items()), frozenset(primary.items()), bound.times, plus
    )
    return replace(
        check,
        bound=f"{bound.times:g} times the primary's plus {plus:g}",
        is_under_bound=under >= -math.log(1 - CONFIDENCE),
    )


# Earlier stages are judged again at every step, mostly on the same counts.
@functools.lru_cache(maxsize=256)
def _evidence_under(
    canary: frozenset[tuple[float, int]],
    primary: frozenset[tuple[float, int]],
    times: float,
    plus: float,
) -> float:
    return log_evidence_under(dict(canary), dict(primary), times, plus)


def _flipped(sample: Sample) -> Sample:
    return {1 - value: times for value, times in sample.items()}
