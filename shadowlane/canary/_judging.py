"""Judges a canary against the primary, stage by stage, and says whether a stage is done."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from diffing.stats.two_sample import mean, size
from shadowlane.canary._checks import CONFIDENCE, UNSHAPED, base_name, check_of, limited, measures
from shadowlane.canary._distributions import check_of_subject, subjects
from shadowlane.canary._traits import is_subject, trait_values
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import ARGUMENT, CanaryCheck, Counts, Examples, Rollout, cause_name

ALPHA = 0.04  # of the 5% of false rollbacks; the rest is left to the gateway's burst rule
_TRAFFIC = "traffic"
_WITH_RUNS = "with_runs"
_SIDES = ("primary", "canary")
_PRICED = 0.9
_ALARMING = 0.2  # of the evidence for a rollback; an identical canary often shows a little


def conversation_values(
    rollout: Rollout, stage: int, sums: Mapping[str, float]
) -> dict[str, float]:
    """One value for each check that this conversation can speak to, and 1 for each cause in it."""
    if not sums.get("requests"):
        return {}
    values = trait_values(sums)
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
    seen = subjects(rollout, counts, config)
    count = sum(2 if measure.kind == "rate" else 1 for each in tests for measure, _ in each)
    count += len({subject.name for subject in seen}) * sum(map(bool, tests))
    threshold = math.log(max(count, 1) / ALPHA)
    checks = []
    for index, stage in enumerate(rollout.stages[: rollout.stage + 1]):
        is_priced = _is_priced(counts, index) and config.limits.cost is not None
        for measure, limit in tests[index]:
            # As in the gate, more tokens do no harm if they are cheaper ones.
            is_spare = is_priced and "tokens" not in config.limits.model_fields_set
            if measure.name == ("tokens" if is_spare else "" if is_priced else "cost"):
                continue
            bound = config.bound if stage.kind == "live" or measure.kind == "share" else None
            primary, canary = (counts.get((index, side, measure.name), {}) for side in _SIDES)
            checks.append(
                check_of(
                    measure, limit, bound, stage.name, primary, canary, threshold, rollout.allowed
                )
            )
        checks += [check_of_subject(s, rollout, threshold) for s in seen if s.stage == index]
    return checks


def _is_priced(counts: Counts, stage: int) -> bool:
    """Whether nearly all of both sides' tokens have a known cost."""
    return all(
        size(counts.get((stage, side, "cost"), {}))
        > _PRICED * size(counts.get((stage, side, "tokens"), {}))
        for side in _SIDES
    )


def _is_about_writes(check: CanaryCheck) -> bool:
    return check.name.startswith(("write:", ARGUMENT))


def alarming(checks: list[CanaryCheck]) -> list[CanaryCheck]:
    """The suspect checks of writes that a person should hear of, the clearest first."""
    suspect = (each for each in checks if each.state == "suspect" and _is_about_writes(each))
    return sorted((c for c in suspect if c.evidence >= _ALARMING), key=lambda c: -c.evidence)


def harm(checks: list[CanaryCheck]) -> list[CanaryCheck]:
    found: dict[tuple[str, str], CanaryCheck] = {}
    for check in checks:
        if check.state == "harm":
            found.setdefault((check.stage, base_name(check.name)), check)
    return list(found.values())[:3]


def describe(check: CanaryCheck) -> str:
    if is_subject(check.name):
        return f"{check.name} at {check.stage}: {check.cause} (limit {check.limit})"
    cause = f"; the commonest cause is {check.cause}" if check.cause else ""
    return (
        f"{check.name} at {check.stage}: {check.written(check.canary or 0)} on the canary against "
        f"{check.written(check.primary or 0)} on the primary (limit {check.limit}){cause}"
    )


def explain(check: CanaryCheck, rollout: Rollout, counts: Counts, examples: Examples) -> None:
    """Gives it the cause that the canary shows most in excess, and conversations that show it."""
    if is_subject(check.name):
        check.examples = examples.get(check.shown_by) or examples.get(check.name, [])
        return
    index = [stage.name for stage in rollout.stages].index(check.stage)
    prefix = cause_name(base_name(check.name), "")
    weights = {"canary": 1 / check.canary_count, "primary": -1 / check.primary_count}
    excess: defaultdict[str, float] = defaultdict(float)
    for (stage, side, name), sample in counts.items():
        if stage == index and name.startswith(prefix):
            excess[name] += weights[side] * size(sample)
    check.shown_by = max(excess, key=excess.__getitem__, default=check.name)
    check.cause = check.shown_by.removeprefix(prefix) if excess else ""
    # No single conversation shows a write that has become too rare.
    is_lack = check.name.startswith("write:") and (check.canary or 0) < (check.primary or 0)
    check.examples = [] if is_lack else examples.get(check.shown_by, [])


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
    for check in current:
        is_missing = stage.kind == "live" and not (check.canary_count and check.primary_count)
        if is_missing and check.name.startswith("outcome:"):
            side = "the primary's" if check.canary_count else "the canary's"
            return (
                f"the outcome `{check.name.removeprefix('outcome:')}`, which none of {side} "
                "conversations has: post it to /v1/outcomes, or take it out of canary.outcomes"
            )
    is_unshaped = any(check.name == "shapes" and not check.canary_count for check in current)
    is_bounded = any(check.bound for check in current)
    if is_unshaped and is_bounded and (rollout.stage, "canary", UNSHAPED) in counts:
        return "more traffic, for gateways to learn the shapes of the primary's responses"
    for check in current:
        if check.bound and not check.is_under_bound:
            return (
                f"more {'outcomes' if check.name.startswith('outcome:') else 'traffic'}, to show "
                f"that the canary's {check.name} {'are' if check.name.endswith('s') else 'is'} "
                f"under {check.bound} "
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
        if measure.kind != "share" or (limit := measure.limit(config, rollout.allowed)) is None:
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


def _family(check: CanaryCheck) -> str:
    kind = check.name.partition(":")[0]
    return f"{kind}s" if _is_about_writes(check) else check.name


def what_was_shown(rollout: Rollout, checks: list[CanaryCheck], served: int) -> str:
    """Why a read-only or live stage may end."""
    stage = rollout.current
    if not stage.baseline_share:
        return (
            f"{stage.name} served {served} conversations without a burst of failures, "
            "and with no primary to compare with"
        )
    by_bound: dict[str, dict[str, None]] = defaultdict(dict)
    unbounded: dict[str, None] = {}
    unknown: dict[str, None] = {}
    for check in checks:
        if check.stage == stage.name and check.is_under_bound:
            by_bound[check.bound][_family(check)] = None
        elif check.stage == stage.name:
            name = _family(check)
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
