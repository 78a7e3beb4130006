"""What the worker needs from whatever it shadows: an agent, or a bare model API."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from shadow_core.errors import ShadowlaneError
from shadow_core.record import Json
from shadow_core.replay import Envelope, Handshake, Replayed
from shadow_core.run import Run
from shadow_core.traffic import Mirrored

HasRoom = Callable[[int], bool]  # asked before that many more bytes of a reply are held


class NotReady(ShadowlaneError):
    """Nothing may be replayed here until a handshake succeeds. The message says how to fix it."""


class Unreachable(NotReady):
    """No connection could be made."""


class Interrupted(ShadowlaneError):
    """A replay began and gave no run: the process died, or answered with garbage."""


class Skip(Exception):
    """This request cannot be compared, for a reason that the ledger counts."""

    def __init__(self, reason: str, set_aside: str | None = None, said: Json = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.set_aside = set_aside  # the cause, if a person should look at the entry
        self.said = said  # what a shadow answered, not yet redacted


class Primary(Protocol):
    async def handshake(self) -> Handshake:
        """Raises NotReady."""

    async def run_of(self, mirrored: Mirrored) -> Run:
        """Raises Skip."""


class Target(Protocol):
    """A candidate or a control. Only a `Door` calls `replay`."""

    async def handshake(self) -> Handshake:
        """Raises NotReady."""

    async def replay(self, envelope: Envelope, has_room: HasRoom | None = None) -> Replayed:
        """Raises NotReady, Interrupted or Skip. A run that failed is a result, with its error."""


@runtime_checkable
class HasSource(Protocol):
    async def sources(self) -> dict[str, str]:
        """The code behind each fingerprint. Empty if the agent does not give it."""


@dataclass
class Targets:
    primary: Primary
    candidate: Target | None  # None: traffic is only captured
    control: Target | None
