"""Asks the canary and the primary what they run, which may not be what the rollout planned."""

import asyncio
from urllib.parse import urlsplit

from shadow_core.replay import Handshake
from shadow_store.config import AgentConfig
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.targets import NotReady
from shadowlane.canary._deciding import CanaryHealth
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Rollout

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
