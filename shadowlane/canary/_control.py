"""What a person can do to a rollout."""

import time
import uuid

import structlog

from shadow_core.errors import MovedOn, ShadowlaneError
from shadow_core.replay import Handshake
from shadow_worker.tool_kinds import write_tools
from shadowlane.canary._allowing import allowances, allowed_by
from shadowlane.canary._deciding import runs_new_version
from shadowlane.canary._discards import LATE_ADVICE, writes_late
from shadowlane.canary._running import (
    live_handshake,
    primary_handshake,
    stage_health,
    still_served,
)
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Action, Progress, Rollout, RolloutStatus
from shadowlane.canary.store import Canary
from shadowlane.config import Config, Store
from shadowlane.features import parts
from shadowlane.verdict.live import Assessment, assess

log = structlog.get_logger()


def canary_config(config: Config) -> CanaryConfig:
    if config.canary is None:
        raise ShadowlaneError("the config has no canary: add `canary: {url: ...}` for every role")
    return config.canary


async def start(store: Store, by: str, note: str = "", force: bool = False) -> None:
    config, canary = canary_config(store.config), Canary(store.link)
    if store.config.kind != "agent":
        raise ShadowlaneError("a canary needs an agent with dryrun.Middleware, not a bare model")
    earlier = await canary.rollout()
    if earlier and earlier.status == "finished":
        raise ShadowlaneError(
            f"{earlier.version} still serves everyone from the canary: deploy it as the primary, "
            "which then takes over, or run `shadowlane canary rollback`"
        )
    if earlier and not earlier.is_over:
        raise ShadowlaneError(
            f"{earlier.version} is already being rolled out: see `shadowlane canary status`"
        )
    handshake = await live_handshake("canary", config)
    assessment = await assess(store, candidate=handshake.version, shadow_only=True)
    objection = _objection(handshake, assessment)
    running = assessment.state.agents.get("primary")
    primary = assessment.state.primary_version or ""
    primary = primary or (running.handshake.version if running and running.handshake else "")
    if not primary and (asked := await primary_handshake(store.config.primary)):
        primary = asked.version  # or a canary of the same name would be handed over at once
    passed = f"pass: {assessment.verdict.reason}"
    allowed: dict[str, float] = {}
    may_stand_in = objection and assessment.verdict.verdict != "fail"
    for part in parts(lambda feature: feature.hub()) if may_stand_in else ():
        if part.passing and (found := await part.passing(store, handshake, primary)):
            place, meant = found
            allowed = allowances(meant.accepts, meant.written, meant.compared, meant.answers)
            objection, passed = None, f"pass in {place}"
    objections = [objection] if objection else []
    if (why := await canary.why_rolled_back(handshake.version, handshake.build)) is not None:
        objections.append(f"this build of {handshake.version} was rolled back ({why})")
    shadow = assessment.state.agents.get("candidate")
    has_read_only = any(stage.kind == "read_only" for stage in config.stages)
    if has_read_only and shadow and shadow.handshake and writes_late(shadow.handshake):
        objections.append(LATE_ADVICE)
    against = ", and ".join(objections)
    if against and not force:
        raise ShadowlaneError(f"{against}; to start all the same, use --force, which is logged")
    writes = write_tools(store.config, [handshake, *assessment.state.handshakes])
    critical = {name for name, tool in store.config.tools.items() if tool.critical}
    if len(writes) > config.max_write_tools:
        await store.status.add_total("limit|canary_max_write_tools")
    now = time.time()
    rollout = Rollout(
        uuid.uuid4().hex[:8],
        handshake.version,
        handshake.build,
        primary,
        config.plan(),
        sorted(writes, key=lambda name: name not in critical),
        config.max_write_tools,
        started_at=now,
        stage_started_at=now,
        forced=bool(objection),
        compared_before=assessment.verdict.compared,
        allowed=await allowed_by(store, assessment, allowed),
    )
    reason = f"forced, although {against}" if against else passed
    started, transition = rollout.after("start", now, by, _with_note(reason, note), [])
    if not await canary.move(earlier, started, transition):
        raise ShadowlaneError("someone else has just started a rollout")
    report = log.warning if against else log.info
    report("canary_start", version=started.version, by=by, reason=started.reason)


async def pause(store: Store, by: str, note: str = "", seen: str = "") -> None:
    allowed: tuple[RolloutStatus, ...] = ("running", "awaiting_approval")
    await _act(store, "pause", allowed, by, _with_note("paused", note), seen)


async def resume(store: Store, by: str, note: str = "", seen: str = "") -> None:
    await _act(store, "resume", ("paused",), by, _with_note("resumed", note), seen)


async def approve(store: Store, by: str, note: str = "", stage: str | None = None) -> None:
    """`stage` is the one that the person saw, as `ROLLOUT:INDEX`. It can be approved only once."""
    canary = Canary(store.link)
    while True:
        rollout = await _rollout(canary)
        current = f"{rollout.id}:{rollout.stage}"
        passed = [index for index in range(len(rollout.stages)) if rollout.has_left(index)]
        if stage in [f"{rollout.id}:{index}" for index in passed]:
            return
        if stage not in (None, current):
            raise MovedOn("the rollout has moved on")
        _require(rollout, ("awaiting_approval",))
        if problem := (await stage_health(store, canary_config(store.config), rollout)).problem:
            raise ShadowlaneError(f"not approved, since {problem}")
        if (progress := await canary.progress(rollout)) and progress.doubt:
            raise ShadowlaneError(f"not approved, since the stage waits for {progress.doubt}")
        if await _move(canary, rollout, "approve", by, _with_note("approved", note)):
            return
        stage = current  # whoever came first, the next stage must not be approved unseen


async def roll_back(
    store: Store, by: str, note: str = "", force: bool = False, seen: str = ""
) -> None:
    canary = Canary(store.link)
    rollout = await _rollout(canary, seen)
    # An emergency command must not wait for a handshake, unless the primary is due to change.
    changes_nothing = rollout.status == "finished" and runs_new_version(
        await primary_handshake(store.config.primary), rollout
    )
    if changes_nothing and not force:
        raise ShadowlaneError(
            f"not rolled back, since {still_served(rollout)}. To send everyone to the primary "
            "all the same, use `shadowlane canary rollback --force`"
        )
    serving: tuple[RolloutStatus, ...] = ("running", "paused", "awaiting_approval", "finished")
    reason = f"on request, although {still_served(rollout)}" if changes_nothing else "on request"
    await _act(store, "rollback", serving, by, _with_note(reason, note), rollout.id)
    if changes_nothing:
        progress = await canary.progress(rollout)
        progress = progress or Progress(rollout.id, time.time(), rollout.stage, 0, "")
        progress.handover_since = progress.handover_since or time.time()
        await canary.set_progress(progress)


async def _act(
    store: Store,
    action: Action,
    allowed: tuple[RolloutStatus, ...],
    by: str,
    reason: str,
    seen: str,
) -> None:
    """`seen` is the rollout that the person was shown, as `ROLLOUT` or `ROLLOUT:REVISION`.

    What makes users safer names no revision, so that a stage's end does not get in its way.
    """
    canary = Canary(store.link)
    while True:
        rollout = await _rollout(canary, seen)
        if rollout.after(action, 0, by, reason, [])[0].status == rollout.status:
            return  # a repeated command, or a double click, is no mistake
        if seen.partition(":")[2] not in ("", str(rollout.revision)):
            raise MovedOn("the rollout has moved on")
        _require(rollout, allowed)
        if await _move(canary, rollout, action, by, reason):
            return


async def _rollout(canary: Canary, seen: str = "") -> Rollout:
    if (rollout := await canary.rollout()) is None:
        raise ShadowlaneError("there is no rollout: begin one with `shadowlane canary start`")
    if seen.partition(":")[0] not in ("", rollout.id):
        raise MovedOn(f"another rollout, of {rollout.version}, has begun")
    return rollout


def _require(rollout: Rollout, allowed: tuple[RolloutStatus, ...]) -> None:
    if rollout.status not in allowed:
        raise ShadowlaneError(
            f"the rollout of {rollout.version} is {rollout.status.replace('_', ' ')}, not "
            + " or ".join(status.replace("_", " ") for status in allowed)
        )


async def _move(canary: Canary, rollout: Rollout, action: Action, by: str, reason: str) -> bool:
    progress = await canary.progress(rollout)
    checks = progress.checks if progress else []
    moved, transition = rollout.after(action, time.time(), by, reason, checks)
    if not await canary.move(rollout, moved, transition):
        return False
    log.info(f"canary_{action}", version=moved.version, stage=moved.current.name, by=by)
    return True


def _objection(canary: Handshake, assessment: Assessment) -> str | None:
    verdict, shadowed = assessment.verdict, assessment.evidence.pair
    if verdict.verdict != "pass":
        return f"the verdict on {canary.version} is {verdict.verdict}: {verdict.reason}"
    if canary.build != shadowed.build:
        return (
            f"the canary runs other code than the candidate that passed as {canary.version} "
            f"(build {canary.build}, not {shadowed.build})"
        )
    return None


def _with_note(reason: str, note: str) -> str:
    return f"{reason} ({note})" if note else reason
