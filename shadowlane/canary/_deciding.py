"""Decides whether a rollout rolls back, holds, advances or hands over. No I/O and no clock."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from diffing import Verdict
from shadow_core.replay import Handshake
from shadowlane.canary import _judging as judging
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Action, Counts, Examples, Progress, Rollout

_LEAST_TO_ALERT = 20  # conversations, so that a stage's first few wake nobody


@dataclass
class CanaryHealth:
    problem: str = ""
    is_replaced: bool = False  # something other than the rollout's build answers
    is_down: bool = False
    awaited: str = "a handshake with the canary"


@dataclass
class Surroundings:
    """What a stage depends on besides its own counts."""

    verdict: Verdict  # of shadowing
    candidate_build: str
    health: CanaryHealth
    primary: Handshake | None
    why_no_replays: str | None = None


class Decision(NamedTuple):
    progress: Progress
    action: Action | None = None
    reason: str = ""


def decide_on_counts(
    config: CanaryConfig, rollout: Rollout, counts: Counts, examples: Examples, now: float
) -> Decision:
    """Rolls back for harm. It needs no handshake, so a canary that hangs cannot delay it."""
    checks = judging.judge(rollout, counts, config)
    progress = Progress(
        rollout.id, now, rollout.stage, judging.traffic(rollout, counts), "", checks
    )
    for check in checks:
        if check.state in ("suspect", "harm"):
            judging.explain(check, rollout, counts, examples)
    harms = [judging.describe(each) + judging.as_in(each.examples) for each in judging.harm(checks)]
    return Decision(progress, "rollback" if harms else None, "; ".join(harms))


def decide_on_stage(
    config: CanaryConfig, rollout: Rollout, counts: Counts, progress: Progress, seen: Surroundings
) -> Decision:
    """Whether the stage is done, after `decide_on_counts` has given `progress` and no action."""
    stage, verdict, health, checks = rollout.current, seen.verdict, seen.health, progress.checks
    if verdict.verdict == "fail" and not rollout.forced:
        reason = f"the shadow verdict has turned to fail: {verdict.reason}"
        return Decision(progress, "rollback", reason)
    progress.primary = _other_version(seen.primary, rollout)
    if health.is_replaced:
        return Decision(progress, "rollback", health.problem)
    progress.problem, progress.is_down = health.problem, health.is_down
    if stage.kind == "shadow":
        has_been_reset = verdict.compared < rollout.compared_before
        progress.traffic = verdict.compared - (0 if has_been_reset else rollout.compared_before)
        lacking = _shadow_lacks(rollout, progress.traffic, verdict)
    else:
        failing = judging.failing_alone(rollout, counts, config)
        doubt = f"a person: {failing}" if failing else judging.suspicion(rollout, checks)
        progress.doubt = doubt or ""
        if failing and progress.traffic >= _LEAST_TO_ALERT:
            progress.problem = progress.problem or failing
        lacking = doubt or judging.waiting_for(rollout, counts, checks)
        if lacking and stage.kind == "read_only" and seen.why_no_replays:
            lacking = f"replays: {seen.why_no_replays}"
        elif lacking and stage.kind == "read_only" and seen.candidate_build != rollout.build:
            lacking = (
                f"the candidate to run {rollout.version}, build {rollout.build}, as the canary does"
            )
    left = rollout.stage_started_at + stage.min_duration - progress.at
    if health.problem:
        lacking = health.awaited
    lacking = lacking or (f"time: {_duration(left)} more" if left > 0 else None)
    is_held = health.problem or (progress.doubt and rollout.status == "awaiting_approval")
    if rollout.status != "running" and not is_held:
        command = "resume" if rollout.status == "paused" else "approve"
        lacking = f"a person: run `shadowlane canary {command}`"
    if lacking:
        progress.waiting_for = lacking
        return Decision(progress)
    if stage.kind == "shadow":
        reason = f"shadow showed no harm in {progress.traffic} compared requests"
    else:
        reason = judging.what_was_shown(rollout, checks, progress.traffic)
    return Decision(progress, "advance" if stage.advance == "auto" else "await_approval", reason)


def _shadow_lacks(rollout: Rollout, compared: int, verdict: Verdict) -> str | None:
    if compared < rollout.current.min_traffic:
        return f"traffic: {compared} of {rollout.current.min_traffic} compared requests"
    if verdict.verdict != "pass" and not rollout.forced:
        return f"a pass: {verdict.reason}"
    return None


def decide_on_handover(
    config: CanaryConfig,
    rollout: Rollout,
    progress: Progress,
    health: CanaryHealth,
    primary: Handshake | None,
) -> Decision:
    """The primary takes over once it has run the new version for a while: its deploy may roll."""
    is_deployed, now = runs_new_version(primary, rollout), progress.at
    progress.problem, progress.is_down = health.problem, health.is_down
    progress.primary = "" if is_deployed else _other_version(primary, rollout)
    # Users leave what nobody judged, if the primary answers, until the rollout's build is back.
    progress.is_bypassed = bool(
        (health.is_replaced and primary) or (health.problem and progress.is_bypassed)
    )
    if (health.is_replaced or progress.is_bypassed) and is_deployed:
        reason = f"the primary now runs {rollout.version}; {health.problem}"
        return Decision(progress, "hand_over", reason)
    if progress.is_bypassed:
        cause = health.problem if health.is_replaced else "the canary was redeployed"
        progress.problem = (
            f"{cause}. The primary serves everyone until it or the canary runs {rollout.version}"
        )
    elif health.is_replaced:
        progress.problem += ". Everyone still goes to it, since the primary does not answer"
    elif health.is_down and is_deployed is False:
        progress.problem += f". The primary does not run {rollout.version} yet"
    elif progress.primary and not health.problem:
        progress.problem = (
            f"the primary now runs {progress.primary}, which no user meets: deploy "
            f"{rollout.version} there, or run `shadowlane canary rollback` to send everyone to it"
        )
    progress.handover_since = (progress.handover_since or now) if is_deployed else None
    if progress.handover_since is None:
        progress.waiting_for = f"{rollout.version} to be deployed as the primary"
    elif (left := progress.handover_since + config.handover - now) > 0:
        progress.waiting_for = f"time: the primary takes over in {_duration(left)}"
    else:
        return Decision(progress, "hand_over", f"the primary now runs {rollout.version}")
    return Decision(progress)


def watch_after_rollback(
    rollout: Rollout, progress: Progress, primary: Handshake | None
) -> Decision:
    """A rollback takes nothing back if the primary has been given the same version."""
    if (is_deployed := runs_new_version(primary, rollout)) is not None:
        progress.handover_since = (progress.handover_since or progress.at) if is_deployed else None
    progress.problem, progress.is_down, progress.is_bypassed = "", False, False
    return Decision(progress)


def _other_version(primary: Handshake | None, rollout: Rollout) -> str:
    """What the primary reports, if that has changed since the start."""
    has_changed = primary and rollout.primary and primary.version != rollout.primary
    return primary.version if primary and has_changed else ""


def runs_new_version(primary: Handshake | None, rollout: Rollout) -> bool | None:
    """Whether the primary reports the new version. None if it does not say."""
    if primary is None:
        return None
    if rollout.version == rollout.primary:  # only the build tells them apart
        return (primary.version, primary.build) == (rollout.version, rollout.build)
    return primary.version == rollout.version


def _duration(seconds: float) -> str:
    return f"{math.ceil(seconds / 60)} min" if seconds > 120 else f"{math.ceil(seconds)} s"
