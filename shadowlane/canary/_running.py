"""Asks the canary and the primary what they run, which may not be what the rollout planned."""

import asyncio
from urllib.parse import urlsplit

from shadow_core.replay import Handshake
from shadow_store.canary_effects import CanaryEffects
from shadow_store.config import AgentConfig
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.door import why_no_replays
from shadow_worker.targets import NotReady
from shadowlane.canary._deciding import CanaryHealth
from shadowlane.canary._discards import COUNTED, LATE, LATE_ADVICE, writes_late
from shadowlane.canary._judging import as_in
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Rollout
from shadowlane.config import Store
from shadowlane.examples.store import Examples

_CONNECT_SECONDS = 2


class WrongMode(NotReady):
    """A process that should be live is in shadow mode."""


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


async def canary_health(config: CanaryConfig, rollout: Rollout) -> CanaryHealth:
    try:
        running = await live_handshake("canary", config)
    except WrongMode as error:
        return CanaryHealth(str(error), is_replaced=True)
    except NotReady as error:
        if await _takes_connections(config.url):
            return CanaryHealth(f"the canary is unwell, and its users still go to it: {error}")
        problem = f"the canary is down, so the primary serves everyone: {error}"
        return CanaryHealth(problem, is_down=True)
    if (running.version, running.build) != (rollout.version, rollout.build):
        problem = f"the canary was redeployed: it is {running.version}, build {running.build}"
        return CanaryHealth(problem, is_replaced=True)
    return CanaryHealth()


async def stage_health(store: Store, config: CanaryConfig, rollout: Rollout) -> CanaryHealth:
    """Of what serves the current stage, which in a read-only one is the candidate."""
    if rollout.current.kind != "read_only":
        return await canary_health(config, rollout)
    health, canary = await asyncio.gather(
        _candidate_health(store, rollout), canary_health(config, rollout)
    )
    if health.is_replaced or (health.problem and not canary.is_replaced) or not canary.problem:
        return health
    if not canary.is_replaced:
        problem = (
            "the canary fails its handshake. It serves nobody yet, but the next stage needs it"
        )
        return CanaryHealth(problem, is_down=health.is_down)
    return canary


async def _candidate_health(store: Store, rollout: Rollout) -> CanaryHealth:
    agent, awaited = store.config.candidate, "a handshake with the candidate"
    assert agent is not None  # a config with a canary has one
    running, problem = None, ""
    try:
        async with client_session() as session:
            running = await AgentTarget("candidate", agent, session).handshake()
    except NotReady as error:
        problem = f"the candidate is not ready, so the primary serves everyone: {error}"
    if running and (running.version, running.build) != (rollout.version, rollout.build):
        awaited = f"the candidate to run {rollout.version}, build {rollout.build}"
        problem = (
            f"the candidate is now {running.version}, build {running.build}, "
            "so the primary serves everyone"
        )
    counts = await CanaryEffects(store.link).counts(rollout.id, COUNTED)
    is_late = any(name.endswith(LATE) for name in counts)
    if is_late or (running and not problem and writes_late(running)):
        served = sum(count for name, count in counts.items() if name.endswith("served"))
        return CanaryHealth(LATE_ADVICE + await _told(store, rollout, served), is_replaced=True)
    is_halted = bool(await why_no_replays(store, await store.status.read()))
    return CanaryHealth(problem, is_down=bool(problem) or is_halted, awaited=awaited)


async def _told(store: Store, rollout: Rollout, served: int) -> str:
    if not served:
        return ". None of its answers was served"
    latest = (await Examples(store.link).listed("canary", rollout.id, "served"))[:3]
    return (
        f". {served:,} of its answers had been served, and may tell of writes that never happened"
        + as_in([each.conversation for each in latest if each.conversation])
    )


async def primary_handshake(primary: AgentConfig) -> Handshake | None:
    try:
        return await live_handshake("primary", primary)
    except NotReady:
        return None


def still_served(rollout: Rollout) -> str:
    earlier = rollout.primary or "the earlier version"
    return (
        f"the primary already runs {rollout.version}, so users get it with or without the canary: "
        f"deploy {earlier} as the primary to take it back"
    )


async def _takes_connections(url: str) -> bool:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(parts.hostname, port)
    except OSError:
        return False
    writer.close()
    return True
