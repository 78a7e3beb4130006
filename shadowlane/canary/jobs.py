"""One step of a rollout: count what has come in, judge it, and roll back, hold or advance."""

import functools
import math
import time

import structlog

from diffing import Verdict
from shadow_worker.targets import NotReady
from shadowlane.canary._control import WrongMode, live_handshake
from shadowlane.canary._judging import conversation_values, harm, judge, traffic, waiting_for
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Action, Progress, Rollout
from shadowlane.canary.store import Canary
from shadowlane.config import Store
from shadowlane.jobs.define import job
from shadowlane.verdict.live import assess

log = structlog.get_logger()

_MAX_BATCHES = 100  # so that a backlog of conversations does not put off judging those counted


async def step(store: Store, config: CanaryConfig) -> None:
    canary = Canary(store.link)
    rollout = await canary.rollout()
    if rollout is None or rollout.is_over:
        return
    decide = _hand_over if rollout.status == "finished" else _judge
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
        return progress, "rollback", found
    assessment = await assess(store, candidate=rollout.version)
    verdict = assessment.verdict
    if verdict.verdict == "fail" and not rollout.forced:
        return progress, "rollback", f"the shadow verdict has turned to fail: {verdict.reason}"
    unreachable = None
    try:
        running = await live_handshake("canary", config)
        if (running.version, running.build) != (rollout.version, rollout.build):
            reason = f"the canary was redeployed: it is {running.version}, build {running.build}"
            return progress, "rollback", reason
    except WrongMode as error:
        return progress, "rollback", str(error)
    except NotReady as error:
        unreachable = f"a handshake: {error}"
    if stage.kind == "shadow":
        progress.traffic = _compared_since_start(rollout, verdict)
        lacking = _shadow_lacks(rollout, progress.traffic, verdict)
    else:
        lacking = waiting_for(rollout, counts, checks)
        if (
            lacking
            and stage.kind == "read_only"
            and assessment.evidence.pair.build != rollout.build
        ):
            lacking = (
                f"the candidate to run {rollout.version}, build {rollout.build}, as the canary does"
            )
    left = rollout.stage_started_at + stage.min_duration - progress.at
    lacking = unreachable or lacking or (f"time: {_spelled(left)} more" if left > 0 else None)
    if rollout.status != "running":
        command = "resume" if rollout.status == "paused" else "approve"
        progress.waiting_for = f"a person: run `shadowlane canary {command}`"
    else:
        progress.waiting_for = lacking or ""
    if progress.waiting_for:
        return progress, None, ""
    unit = "compared requests" if stage.kind == "shadow" else "conversations"
    reason = f"{stage.name} showed no harm in {progress.traffic} {unit}"
    if stage.share == 1:  # with nothing to compare it with
        reason = f"{stage.name} served {progress.traffic} {unit} without a burst of failures"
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
    now = time.time()
    progress = await Canary(store.link).progress(rollout)
    progress = progress or Progress(rollout.id, now, rollout.stage, 0, "")
    try:
        is_deployed = (
            await live_handshake("primary", store.config.primary)
        ).version == rollout.version
    except NotReady:
        is_deployed = False
    progress.at = now
    progress.handover_since = (progress.handover_since or now) if is_deployed else None
    if progress.handover_since is None:
        progress.waiting_for = f"{rollout.version} to be deployed as the primary"
    elif (left := progress.handover_since + config.handover - now) > 0:
        progress.waiting_for = f"time: the primary takes over in {_spelled(left)}"
    else:
        return progress, "hand_over", f"the primary now runs {rollout.version}"
    return progress, None, ""


def _spelled(seconds: float) -> str:
    return f"{math.ceil(seconds / 60)} min" if seconds > 120 else f"{math.ceil(seconds)} s"


@job("canary_step", "steps", every=lambda c: c.canary.step_every if c.canary else None)
async def canary_step(store: Store) -> None:
    if store.config.canary:
        await step(store, store.config.canary)
