"""One step of a rollout: count what has come in, judge it, and roll back, hold or advance."""

import asyncio
import functools
import math
import time

import structlog

from diffing import Verdict
from shadowlane.canary._judging import (
    conversation_values,
    explain,
    failing_alone,
    harm,
    judge,
    suspicion,
    traffic,
    waiting_for,
    what_was_shown,
)
from shadowlane.canary._running import canary_health, other_version, primary_handshake, runs_it
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Action, Progress, Rollout
from shadowlane.canary.store import Canary
from shadowlane.config import Store
from shadowlane.jobs.define import job
from shadowlane.verdict.live import assess

log = structlog.get_logger()

_MAX_BATCHES = 100  # so that a backlog of conversations does not put off judging those counted
_LEAST_TO_ALERT = 20  # conversations, so that a stage's first few wake nobody
_UNCONFIGURED_SECONDS = 10


async def step(store: Store, config: CanaryConfig) -> None:
    canary = Canary(store.link)
    rollout = await canary.rollout()
    if rollout is None or rollout.status == "handed_over":
        return
    decide = {"finished": _hand_over, "rolled_back": _watch_primary}.get(rollout.status, _judge)
    progress, action, reason = await decide(store, config, rollout)
    await canary.set_progress(progress)
    if action:
        moved, transition = rollout.after(action, time.time(), "", reason, progress.checks)
        if await canary.move(rollout, moved, transition):
            log.info(f"canary_{transition.action}", stage=transition.stage, reason=reason)


async def _judge(
    store: Store, config: CanaryConfig, rollout: Rollout
) -> tuple[Progress, Action | None, str]:
    canary, stage = Canary(store.link), rollout.current
    for _ in range(_MAX_BATCHES):
        if not await canary.count_idle(rollout, functools.partial(conversation_values, rollout)):
            break
    counts = await canary.counts()
    checks = judge(rollout, counts, config)
    progress = Progress(
        rollout.id, time.time(), rollout.stage, traffic(rollout, counts), "", checks
    )
    if found := harm(checks):
        examples = await canary.examples()
        reasons = [explain(check, rollout, counts, examples) for check in found]
        return progress, "rollback", "; ".join(reasons)
    assessment = await assess(store, candidate=rollout.version)
    verdict = assessment.verdict
    if verdict.verdict == "fail" and not rollout.forced:
        return progress, "rollback", f"the shadow verdict has turned to fail: {verdict.reason}"
    health, running = await asyncio.gather(
        canary_health(config, rollout), primary_handshake(store.config.primary)
    )
    progress.primary = other_version(running, rollout)
    if health.is_replaced:
        return progress, "rollback", health.problem
    progress.problem, progress.is_down = health.problem, health.is_down
    if stage.kind == "shadow":
        progress.traffic = _compared_since_start(rollout, verdict)
        lacking = _shadow_lacks(rollout, progress.traffic, verdict)
    else:
        failing = failing_alone(rollout, counts, config)
        progress.doubt = f"a person: {failing}" if failing else suspicion(rollout, checks) or ""
        if failing and progress.traffic >= _LEAST_TO_ALERT:
            progress.problem = progress.problem or failing
        lacking = progress.doubt or waiting_for(rollout, counts, checks)
        if (
            lacking
            and stage.kind == "read_only"
            and assessment.evidence.pair.build != rollout.build
        ):
            lacking = (
                f"the candidate to run {rollout.version}, build {rollout.build}, as the canary does"
            )
    left = rollout.stage_started_at + stage.min_duration - progress.at
    if health.problem:
        lacking = "a handshake with the canary"
    lacking = lacking or (f"time: {_spelled(left)} more" if left > 0 else None)
    is_held = health.problem or (progress.doubt and rollout.status == "awaiting_approval")
    if rollout.status != "running" and not is_held:
        command = "resume" if rollout.status == "paused" else "approve"
        progress.waiting_for = f"a person: run `shadowlane canary {command}`"
    else:
        progress.waiting_for = lacking or ""
    if progress.waiting_for:
        return progress, None, ""
    if stage.kind == "shadow":
        reason = f"shadow showed no harm in {progress.traffic} compared requests"
    else:
        reason = what_was_shown(rollout, checks, progress.traffic)
    return progress, "await_approval" if stage.advance == "approval" else "advance", reason


def _compared_since_start(rollout: Rollout, verdict: Verdict) -> int:
    has_been_reset = verdict.compared < rollout.compared_before
    return verdict.compared - (0 if has_been_reset else rollout.compared_before)


def _shadow_lacks(rollout: Rollout, compared: int, verdict: Verdict) -> str | None:
    if compared < rollout.current.min_traffic:
        return f"traffic: {compared} of {rollout.current.min_traffic} compared requests"
    if verdict.verdict != "pass" and not rollout.forced:
        return f"a pass: {verdict.reason}"
    return None


async def _hand_over(
    store: Store, config: CanaryConfig, rollout: Rollout
) -> tuple[Progress, Action | None, str]:
    """The primary takes over once it has run the new version for a while: its deploy may roll."""
    progress = await _latest_progress(store, rollout)
    now, health = progress.at, await canary_health(config, rollout)
    running = await primary_handshake(store.config.primary)
    is_deployed = runs_it(running, rollout)
    progress.problem, progress.is_down = health.problem, health.is_down
    progress.primary = "" if is_deployed else other_version(running, rollout)
    if health.is_replaced and is_deployed:  # waiting would leave everyone on what nobody judged
        return progress, "hand_over", f"the primary now runs {rollout.version}; {health.problem}"
    if health.is_replaced:
        progress.problem += ". Everyone still goes to it"
    if progress.primary and not health.problem:
        progress.problem = (
            f"the primary now runs {progress.primary}, which no user meets: deploy "
            f"{rollout.version} there, or run `shadowlane canary rollback` to send everyone to it"
        )
    if health.is_down and is_deployed is False:
        progress.problem += f". The primary does not run {rollout.version} yet"
    progress.handover_since = (progress.handover_since or now) if is_deployed else None
    if progress.handover_since is None:
        progress.waiting_for = f"{rollout.version} to be deployed as the primary"
    elif (left := progress.handover_since + config.handover - now) > 0:
        progress.waiting_for = f"time: the primary takes over in {_spelled(left)}"
    else:
        return progress, "hand_over", f"the primary now runs {rollout.version}"
    return progress, None, ""


async def _watch_primary(
    store: Store, config: CanaryConfig, rollout: Rollout
) -> tuple[Progress, Action | None, str]:
    """A rollback takes nothing back if the primary has been given the same version."""
    progress = await _latest_progress(store, rollout)
    is_deployed = runs_it(await primary_handshake(store.config.primary), rollout)
    if is_deployed is None:
        is_deployed = progress.handover_since is not None
    progress.handover_since = (progress.handover_since or progress.at) if is_deployed else None
    progress.problem, progress.is_down = "", False
    return progress, None, ""


async def _latest_progress(store: Store, rollout: Rollout) -> Progress:
    progress = await Canary(store.link).progress(rollout)
    progress = progress or Progress(rollout.id, 0, rollout.stage, 0, "")
    progress.at = time.time()
    return progress


def _spelled(seconds: float) -> str:
    return f"{math.ceil(seconds / 60)} min" if seconds > 120 else f"{math.ceil(seconds)} s"


async def step_without_config(store: Store) -> None:
    """Left `finished`, a rollout would send everyone to the next canary that is configured."""
    canary = Canary(store.link)
    rollout = await canary.rollout()
    if rollout is None or rollout.status != "finished":
        return
    if runs_it(await primary_handshake(store.config.primary), rollout):
        reason = f"the primary now runs {rollout.version}, and the config has no canary"
        if await canary.move(rollout, *rollout.after("hand_over", time.time(), "", reason, [])):
            log.info("canary_hand_over", stage=rollout.current.name, reason=reason)


@job(
    "canary_step",
    "steps",
    every=lambda config: config.canary.step_every if config.canary else _UNCONFIGURED_SECONDS,
)
async def canary_step(store: Store) -> None:
    if store.config.canary:
        await step(store, store.config.canary)
    else:
        await step_without_config(store)
