"""Changes and explanations as people see them. All text here is redacted."""

from dataclasses import dataclass, field
from typing import Literal

from shadow_core.changes import Change
from shadow_core.record import Record

Outcome = Literal["changes", "code", "noise", "undecided"]


@dataclass(slots=True)
class ShownChange(Record):
    change: Change
    text: str  # names it in a sentence


@dataclass(slots=True)
class Sighting(Record):
    """The changes that one comparison showed."""

    changes: list[ShownChange] = field(default_factory=list)
    left_out: int = 0
    too_large: bool = False  # a setup was past the recording limit


@dataclass(slots=True)
class WhatChanged(Record):
    changes: list[ShownChange] = field(default_factory=list)
    note: str = ""


@dataclass(slots=True)
class Frequency(Record):
    shown: int = 0
    replays: int = 0

    @property
    def rate(self) -> float:
        return self.shown / self.replays if self.replays else 0.0

    def __str__(self) -> str:
        return f"{self.shown} of {self.replays}"


@dataclass(slots=True)
class Suspect(Record):
    """A change, with what the replays showed of it."""

    text: str
    part: str
    name: str = ""
    before: str | None = None
    after: str | None = None
    with_it: Frequency | None = None  # these are only for a cause
    without_it: Frequency | None = None
    together_with: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Explanation(Record):
    key: str
    outcome: Outcome
    summary: list[str]  # sentences
    causes: list[Suspect] = field(default_factory=list)
    cleared: list[Suspect] = field(default_factory=list)
    untested: list[Suspect] = field(default_factory=list)
    candidate: str = ""
    at: float = 0.0
    examples: int = 0
    replays: int = 0
    tokens: int = 0
    cost: float = 0.0
