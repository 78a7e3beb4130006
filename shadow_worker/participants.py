"""How a feature takes part in the worker's handling of a request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from diffing import CaptureEvidence
from shadow_core.replay import Envelope
from shadow_core.run import Run
from shadow_core.traffic import Mirrored
from shadow_worker.door import Door


@dataclass
class Compared:
    """A request whose comparison has just been recorded."""

    mirrored: Mirrored
    envelope: Envelope
    primary: Run
    candidate: Run
    control: Run | None
    pair_id: str
    door: Door  # for further replays
    evidence: CaptureEvidence | None = None
    stored: bytes = b""  # the redacted comparison, as it was recorded


class Participant(Protocol):
    async def after_comparison(self, compared: Compared) -> None:
        """Never raises: the comparison is recorded, and must not be tried again."""


@runtime_checkable
class InPlaceOfReplays(Protocol):
    """A participant that can take the primary's run by itself."""

    @property
    def replaces_replays(self) -> bool: ...

    async def offer(self, mirrored: Mirrored, primary: Run) -> None: ...


@runtime_checkable
class Chooser(Protocol):
    """A participant that says which requests are replayed."""

    async def chooses(self, mirrored: Mirrored) -> bool: ...


@runtime_checkable
class Tidier(Protocol):
    """A participant that keeps users' data, and drops it when retention is enforced."""

    async def tidy(self) -> None: ...


Participants = Callable[[], Sequence[Participant]]
