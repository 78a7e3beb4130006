"""What the worker needs from whatever it shadows: an agent, or a bare model API."""

from dataclasses import dataclass
from typing import Protocol

from shadow_core.errors import ShadowlaneError
from shadow_core.replay import Envelope, Handshake, Replayed
from shadow_core.run import Run
from shadow_core.traffic import Mirrored
from shadow_store.config import ServiceConfig


class NotReady(ShadowlaneError):
    """Nothing may be replayed here until a handshake succeeds. The message says how to fix it."""


class Interrupted(ShadowlaneError):
    """A replay began and gave no run: the process died, or answered with garbage."""


class Skip(Exception):
    """This request cannot be compared, for a reason that the ledger counts."""

    def __init__(self, reason: str, set_aside: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.set_aside = set_aside  # the cause, if a person should look at the entry


class Primary(Protocol):
    async def handshake(self) -> Handshake:
        """Raises NotReady."""

    async def run_of(self, mirrored: Mirrored) -> Run:
        """Raises Skip."""


class Target(Protocol):
    """A candidate or a control."""

    async def handshake(self) -> Handshake:
        """Raises NotReady, also for anything that is not safe to replay on."""

    async def replay(self, envelope: Envelope) -> Replayed:
        """Raises NotReady, Interrupted or Skip. A run that failed is a result, with its error."""


@dataclass
class Targets:
    primary: Primary
    candidate: Target | None  # None: traffic is only captured
    control: Target | None


def missing_wall(config: ServiceConfig, side: str, handshake: Handshake) -> str | None:
    """Why `wall.required` forbids replays on this agent."""
    wall = handshake.wall
    if not config.wall.required or config.kind != "agent" or (wall and wall.up):
        return None
    cause = wall.absence() if wall else "its dryrun is from before the wall; upgrade it"
    return f"wall.required is set, so nothing is replayed on the {side}: {cause}"
