"""Judges a canary against the primary, stage by stage, and says whether a stage is done."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from diffing.two_sample import LOG_CAPS, Sample, log_evidence, log_evidence_capped, mean, size
from shadowlane.canary.config import CanaryConfig, OutcomeConfig
from shadowlane.canary.records import CanaryCheck, Counts, Rollout, Stage

ALPHA = 0.04  # of the 5% of false rollbacks; the rest is left to the gateway's burst rule
OTHER_TOOLS = "(other)"
_TRAFFIC = "traffic"
_WITH_RUNS = "with_runs"


@dataclass(frozen=True)
class _Test:
    name: str
    limit: float
    kind: Literal["share", "amount", "rate", "outcome"]
    outcome: OutcomeConfig | None = None


def conversation_values(
    rollout: Rollout, stage: int, sums: Mapping[str, float]
) -> dict[str, float]:
    """One value for each check that this conversation can speak to: a mean over its requests."""
    requests, runs = sums.get("requests", 0), sums.get("runs", 0)
    if not requests:
        return {}
    # The gateway and the agent both see most failures, and each sees some that the other cannot.
    errors = min(1.0, max(sums.get("errors", 0), sums.get("run_errors", 0)) / requests)
    values = {"errors": errors}
    if sums.get("served"):
        values[_TRAFFIC] = 1
    if rollout.stages[stage].kind == "read_only":
        return values
    values["latency"] = sums.get("seconds", 0) / requests
    for name in ("tokens", "turns"):
        if known := sums.get(f"runs_with_{name}"):
            values[name] = sums.get(name, 0) / known
    if runs:
        values[_WITH_RUNS] = 1
        for name in ("rules", *(f"write:{tool}" for tool in (*rollout.judged_tools, OTHER_TOOLS))):
            values[name] = sums.get(name, 0) / runs
    return values


def traffic(rollout: Rollout, counts: Counts, side: str = "canary") -> int:
    """Conversations of the current stage that this side has served."""
    return size(counts.get((rollout.stage, side, _TRAFFIC), {}))


def judge(rollout: Rollout, counts: Counts, config: CanaryConfig) -> list[CanaryCheck]:
    """Every check of every stage so far, since conversations and outcomes arrive late.

    Stages are not pooled: each has its own mix of the two sides and its own hours of the day.
    """
    tests = [_tests(rollout, stage, config) for stage in rollout.stages]
    count = sum(2 if test.kind == "rate" else 1 for each in tests for test in each)
    threshold = math.log(max(count, 1) / ALPHA)
    return [
        _check(
            test,
            rollout.stages[index].name,
            counts.get((index, "primary", test.name), {}),
            counts.get((index, "canary", test.name), {}),
            threshold,
        )
        for index in range(rollout.stage + 1)
        for test in tests[index]
    ]


def harm(checks: list[CanaryCheck]) -> str | None:
    found = [describe(check) for check in checks if check.state == "harm"]
    return "; ".join(found[:3]) or None


def describe(check: CanaryCheck) -> str:
    return (
        f"{check.name} at {check.stage}: {check.canary:.4g} on the canary against "
        f"{check.primary:.4g} on the primary (limit {check.limit})"
    )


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
    for check in checks:
        if check.state == "suspect" and check.stage == stage.name:
            return f"more evidence on {describe(check)}"
        is_counted = check.stage == stage.name and check.name in ("tokens", "turns")
        if is_counted and check.canary_count / served < check.primary_count / baseline / 2:
            return f"the canary's {check.name}, which the primary's runs report and its own do not"
    return None


def _tests(rollout: Rollout, stage: Stage, config: CanaryConfig) -> list[_Test]:
    if not stage.baseline_share:
        return []
    limits = config.limits
    wanted: list[tuple[str, float | None, Literal["share", "amount", "rate"]]]
    wanted = [("errors", limits.errors, "share")]
    if stage.kind == "live":
        wanted += [
            ("rules", limits.rules, "share"),
            ("latency", limits.latency, "amount"),
            ("tokens", limits.tokens, "amount"),
            ("turns", limits.turns, "amount"),
        ]
        for tool in (*rollout.judged_tools, OTHER_TOOLS):
            wanted.append((f"write:{tool}", limits.writes_of.get(tool, limits.writes), "rate"))
    tests = [_Test(name, limit, kind) for name, limit, kind in wanted if limit is not None]
    for name, outcome in config.outcomes.items():
        tests.append(_Test(f"outcome:{name}", outcome.limit, "outcome", outcome))
    return tests


def _check(
    test: _Test, stage: str, primary: Sample, canary: Sample, threshold: float
) -> CanaryCheck:
    means = [mean(primary), mean(canary)]
    if test.outcome:
        low, span = test.outcome.min, test.outcome.max - test.outcome.min
        means = [None if share is None else low + share * span for share in means]
        is_gain = test.outcome.better == "higher"
        worse, better = (_flipped(canary), _flipped(primary)) if is_gain else (canary, primary)
        evidence = log_evidence(worse, better, margin=test.limit)
        limit = f"{'-' if is_gain else '+'}{test.limit * span:g}"
    elif test.kind == "share":
        evidence, limit = log_evidence(canary, primary, margin=test.limit), f"+{test.limit:g}"
    else:
        evidence, limit = log_evidence_capped(canary, primary, test.limit), f"{test.limit:g}x"
        threshold += LOG_CAPS
        if test.kind == "rate":  # a canary that stops writing does harm too
            evidence = max(evidence, log_evidence_capped(primary, canary, test.limit))
            limit += " either way"
    state: Literal["ok", "suspect", "harm", "unknown"] = "ok"
    if None in means:
        state = "unknown"
    elif evidence > 0:
        state = "harm" if evidence >= threshold else "suspect"
    return CanaryCheck(
        test.name, stage, state, means[0], means[1], size(primary), size(canary), limit,
        min(1.0, evidence / threshold),
    )  # fmt: skip


def _flipped(sample: Sample) -> Sample:
    return {1 - value: times for value, times in sample.items()}
