"""What a live agent that mirrors by itself sends to the hub, and what it is told."""

from dataclasses import dataclass, field

from shadow_core.record import Json, Record
from shadow_core.replay import Handshake
from shadow_core.run import Run
from shadow_core.traffic import Mirrored

CAPTURES_PATH = "/v1/captures"


@dataclass(slots=True)
class CaptureBatch(Record):
    """The body of `POST /v1/captures`. Sending the same `sequence` again adds nothing."""

    sender: str  # one process
    sequence: int
    captures: list[Mirrored] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # one for each capture, with its id
    skipped: dict[str, int] = field(default_factory=dict)  # the other requests, by reason
    agent: Handshake | None = None  # now and then, for a primary that has no URL


@dataclass(slots=True)
class MirrorRules(Record):
    """The hub's reply."""

    mirror: dict[str, Json]  # the config's section
