"""What a person can do to a rollout."""

import time
import uuid

import structlog

from shadow_core.errors import ShadowlaneError
from shadow_core.replay import Handshake
from shadow_store.config import AgentConfig
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.targets import NotReady
from shadow_worker.tool_kinds import write_tools
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Action, Rollout, RolloutStatus
from shadowlane.canary.store import Canary
from shadowlane.config import Config, Store
from shadowlane.verdict.live import Assessment, assess

log = structlog.get_logger()


class WrongMode(NotReady):
    """A process that should be live is in shadow mode."""


def canary_config(config: Config) -> CanaryConfig:
    if config.canary is None:
        raise ShadowlaneError("the config has no canary: add `canary: {url: ...}` for every role")
    return config.canary


async def live_handshake(side: str, agent: AgentConfig | CanaryConfig) -> Handshake:
    """Raises NotReady for anything but a live process with the middleware."""
    async with client_session() as session:
        address = AgentConfig(url=agent.url, ca_file=agent.ca_file)
        try:
            return await AgentTarget(side, address, session, "live").handshake()
        except NotReady as error:
            try:
                await AgentTarget(side, address, session, "shadow").handshake()
            except NotReady:
                raise error from None
            raise WrongMode(str(error)) from None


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
    assessment = await assess(store, candidate=handshake.version)
    objection = _objection(handshake, assessment)
    if objection and not force:
        raise ShadowlaneError(f"{objection}; to start all the same, use --force, which is logged")
    writes = write_tools(store.config, [handshake, *assessment.state.handshakes])
    critical = {name for name, tool in store.config.tools.items() if tool.critical}
    if len(writes) > config.max_write_tools:
        await store.status.add_total("limit|canary_max_write_tools")
    now = time.time()
    rollout = Rollout(
        uuid.uuid4().hex[:8],
        handshake.version,
        handshake.build,
        assessment.state.primary_version or "",
        config.plan(),
        sorted(writes, key=lambda name: name not in critical),
        config.max_write_tools,
        started_at=now,
        stage_started_at=now,
        forced=bool(objection),
        compared_before=assessment.verdict.compared,
    )
    reason = f"forced, although {objection}" if objection else f"pass: {assessment.verdict.reason}"
    started, transition = rollout.after("start", now, by, _with_note(reason, note), [])
    if not await canary.move(earlier, started, transition):
        raise ShadowlaneError("someone else has just started a rollout")
    report = log.warning if objection else log.info
    report("canary_start", version=started.version, by=by, reason=started.reason)


async def pause(store: Store, by: str, note: str = "") -> None:
    await _act(store, "pause", ("running", "awaiting_approval"), by, _with_note("paused", note))


async def resume(store: Store, by: str, note: str = "") -> None:
    await _act(store, "resume", ("paused",), by, _with_note("resumed", note))


async def approve(store: Store, by: str, note: str = "") -> None:
    await _act(store, "approve", ("awaiting_approval",), by, _with_note("approved", note))


async def roll_back(store: Store, by: str, note: str = "") -> None:
    serving: tuple[RolloutStatus, ...] = ("running", "paused", "awaiting_approval", "finished")
    await _act(store, "rollback", serving, by, _with_note("on request", note))


async def _act(
    store: Store, action: Action, allowed: tuple[RolloutStatus, ...], by: str, reason: str
) -> None:
    canary = Canary(store.link)
    while True:
        rollout = await canary.rollout()
        if rollout is None:
            raise ShadowlaneError("there is no rollout: begin one with `shadowlane canary start`")
        progress = await canary.progress(rollout)
        moved, transition = rollout.after(
            action, time.time(), by, reason, progress.checks if progress else []
        )
        if rollout.status not in allowed:
            if action in ("pause", "rollback") and moved.status == rollout.status:
                return  # a repeated emergency command is no mistake
            raise ShadowlaneError(
                f"the rollout of {rollout.version} is {rollout.status.replace('_', ' ')}, not "
                + " or ".join(status.replace("_", " ") for status in allowed)
            )
        if await canary.move(rollout, moved, transition):
            log.info(f"canary_{action}", version=moved.version, stage=moved.current.name, by=by)
            return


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
