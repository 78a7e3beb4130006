"""Judges a canary against the primary, stage by stage, and says whether a stage is done."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from diffing.stats.two_sample import mean, size
from shadowlane.canary._checks import CONFIDENCE, UNSHAPED, base_name, check_of, limited, measures
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import CanaryCheck, Counts, Examples, Rollout, cause_name

ALPHA = 0.04  # of the 5% of false rollbacks; the rest is left to the gateway's burst rule
_TRAFFIC = "traffic"
_WITH_RUNS = "with_runs"


def conversation_values(
    rollout: Rollout, stage: int, sums: Mapping[str, float]
) -> dict[str, float]:
    """One value for each check that this conversation can speak to, and 1 for each cause in it."""
    if not sums.get("requests"):
        return {}
    values: dict[str, float] = {}
    for measure in measures(rollout, rollout.stages[stage]):
        if (value := measure.value(sums)) is not None:
            values[measure.name] = value
        if value and measure.kind == "share":
            prefix = cause_name(measure.name, "")
            values |= {name: 1 for name in sums if name.startswith(prefix)}
    if sums.get("served"):
        values[_TRAFFIC] = 1
    if sums.get(UNSHAPED):
        values[UNSHAPED] = 1
    if sums.get("runs"):
        values[_WITH_RUNS] = 1
    return values


def traffic(rollout: Rollout, counts: Counts, side: str = "canary") -> int:
    """Conversations of the current stage that this side has served."""
    return size(counts.get((rollout.stage, side, _TRAFFIC), {}))


def judge(rollout: Rollout, counts: Counts, config: CanaryConfig) -> list[CanaryCheck]:
    """Every check of every stage so far, since conversations and outcomes arrive late.

    Stages are not pooled: each has its own mix of the two sides and its own hours of the day.
    """
    tests = [limited(rollout, stage, config) for stage in rollout.stages]
    count = sum(2 if measure.kind == "rate" else 1 for each in tests for measure, _ in each)
    threshold = math.log(max(count, 1) / ALPHA)
    return [
        check_of(
            measure,
            limit,
            config.bound,
            rollout.stages[index].name,
            counts.get((index, "primary", measure.name), {}),
            counts.get((index, "canary", measure.name), {}),
            threshold,
        )
        for index in range(rollout.stage + 1)
        for measure, limit in tests[index]
    ]


def harm(checks: list[CanaryCheck]) -> list[CanaryCheck]:
    found: dict[tuple[str, str], CanaryCheck] = {}
    for check in checks:
        if check.state == "harm":
            found.setdefault((check.stage, base_name(check.name)), check)
    return list(found.values())[:3]


def describe(check: CanaryCheck) -> str:
    return (
        f"{check.name} at {check.stage}: {check.canary:.4g} on the canary against "
        f"{check.primary:.4g} on the primary (limit {check.limit})"
    )


def explain(check: CanaryCheck, rollout: Rollout, counts: Counts, examples: Examples) -> str:
    """With the cause that the canary shows most in excess of the primary, and where to see it."""
    index = [stage.name for stage in rollout.stages].index(check.stage)
    prefix = cause_name(base_name(check.name), "")
    weights = {"canary": 1 / check.canary_count, "primary": -1 / check.primary_count}
    excess: defaultdict[str, float] = defaultdict(float)
    for (stage, side, name), sample in counts.items():
        if stage == index and name.startswith(prefix):
            excess[name] += weights[side] * size(sample)
    name = max(excess, key=excess.__getitem__, default=check.name)
    cause = f"; the commonest cause is {name.removeprefix(prefix)}" if excess else ""
    text = describe(check) + cause
    # No single conversation shows a write that has become too rare.
    is_lack = check.name.startswith("write:") and (check.canary or 0) < (check.primary or 0)
    return text if is_lack else text + as_in(examples.get(name, []))


def as_in(conversations: list[str]) -> str:
    return f", as in conversations {', '.join(conversations)}" if conversations else ""


def waiting_for(rollout: Rollout, counts: Counts, checks: list[CanaryCheck]) -> str | None:
    """What the evidence of a read-only or live stage still lacks."""
    stage = rollout.current
    served, baseline = traffic(rollout, counts), traffic(rollout, counts, "primary")
    if served < stage.min_traffic:
        tried = size(counts.get((rollout.stage, "canary", "errors"), {}))
        rest = f" (the primary had to serve {tried - served} more)" if tried > served else ""
        return f"traffic: {served} of {stage.min_traffic} conversations{rest}"
    wanted = math.ceil(stage.min_traffic * min(1, stage.baseline_share / stage.share) / 2)
    if baseline < wanted:
        return f"the primary's traffic: {baseline} of {wanted} conversations"
    if stage.kind == "live":
        for side, total in (("canary", served), ("primary", baseline)):
            if size(counts.get((rollout.stage, side, _WITH_RUNS), {})) < total / 2:
                return f"the {side}'s runs, most of which do not reach the hub: see SHADOWLANE_HUB"
    if doubt := suspicion(rollout, checks):
        return doubt
    current = [check for check in checks if check.stage == stage.name]
    for check in current:
        is_scarce = check.canary_count / served < check.primary_count / baseline / 2
        if check.may_go_unreported and is_scarce:
            return f"the canary's {check.name}, which the primary's runs report and its own do not"
    is_unshaped = any(check.name == "shapes" and not check.canary_count for check in current)
    is_bounded = any(check.bound for check in current)
    if is_unshaped and is_bounded and (rollout.stage, "canary", UNSHAPED) in counts:
        return "more traffic, for gateways to learn the shapes of the primary's responses"
    for check in current:
        if check.bound and not check.is_under_bound:
            return (
                f"more traffic, to show that the canary's {check.name} are under {check.bound} "
                f"(so far {check.canary or 0:.3g} in {check.canary_count} conversations, "
                f"against {check.primary or 0:.3g})"
            )
    return None


def suspicion(rollout: Rollout, checks: list[CanaryCheck]) -> str | None:
    for check in checks:
        if check.stage == rollout.current.name and check.state == "suspect":
            return f"more evidence on {describe(check)}"
    return None


def failing_alone(rollout: Rollout, counts: Counts, config: CanaryConfig) -> str | None:
    """Holds a stage with no primary beside it, while most users get what the primary's did not."""
    if rollout.current.baseline_share:
        return None
    for measure in measures(rollout, rollout.current):
        if measure.kind != "share" or (limit := measure.limit(config)) is None:
            continue
        earlier: Counter[float] = Counter()
        for index in range(rollout.stage):
            earlier.update(counts.get((index, "primary", measure.name), {}))
        if measure.is_any and not earlier:
            continue  # many healthy agents give each conversation one 404
        share = mean(counts.get((rollout.stage, "canary", measure.name), {})) or 0
        if share > max(0.5, 2 * (mean(earlier) or 0) + limit):
            name, unit = base_name(measure.name), "conversations" if measure.is_any else "requests"
            return (
                f"{share:.0%} of the canary's {unit} count against `{name}`. "
                f"Roll back, or if that is usual, set canary.limits.{name} to off"
            )
    return None


def what_was_shown(rollout: Rollout, checks: list[CanaryCheck], served: int) -> str:
    """Why a read-only or live stage may end."""
    stage = rollout.current
    if not stage.baseline_share:
        return (
            f"{stage.name} served {served} conversations without a burst of failures, "
            "and with no primary to compare with"
        )
    by_bound = defaultdict(list)
    unbounded: dict[str, None] = {}
    unknown: dict[str, None] = {}
    for check in checks:
        if check.stage == stage.name and check.is_under_bound:
            by_bound[check.bound].append(check.name)
        elif check.stage == stage.name:
            name = "writes" if check.name.startswith("write:") else check.name
            (unknown if check.state == "unknown" else unbounded)[name] = None
    no_data = f". No data on {', '.join(unknown)}" if unknown else ""
    if not by_bound:
        shown = f"{stage.name} showed no harm in {served} conversations, but no bound on it either"
        return shown + no_data
    no_bound = f". No harm shown, but no bound either, on {', '.join(unbounded)}"
    bounds = "; ".join(f"{', '.join(names)} under {bound}" for bound, names in by_bound.items())
    return (
        f"{stage.name} showed in {served} conversations, each with {CONFIDENCE:.0%} confidence: "
        f"{bounds}{no_bound if unbounded else ''}{no_data}"
    )
