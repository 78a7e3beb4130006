"""The records of alerts and of their delivery."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from shadow_core.record import Record

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
Kind = Literal[
    "verdict",
    "write_finding",
    "blocked_side_effect",
    "uncovered_tool",
    "budget_spent",
    "pipeline_stalled",
    "canary_rollback",
    "canary_approval",
    "canary_problem",
    "canary_suspect",
    "low_quality",
    "smoke_failed",
]


@dataclass(slots=True)
class Alert(Record):
    """Something that holds now. It resolves once its condition no longer returns it."""

    kind: str  # a Kind, or one that a later release has added
    key: str  # tells it from others of its kind, for as long as it lasts
    title: str
    severity: Severity = "warning"
    detail: str = ""
    link: str = "/"  # a path in the console
    facts: dict[str, str] = field(default_factory=dict)
    after: float = 0  # seconds for which it must hold before it fires

    def id(self, agent: str) -> str:
        # With the severity, since that is one of the labels by which Alertmanager knows an alert.
        name = "\n".join([agent, self.kind, self.key, self.severity])
        return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:20]


@dataclass(slots=True)
class Firing(Record):
    id: str
    alert: Alert
    since: float
    condition: str = ""  # the module that returned it
    pending: bool = False  # it has not yet held for `alert.after`
    ended: float | None = None  # when it stopped holding


@dataclass(slots=True)
class Watched(Record):
    """What the latest look at the conditions found."""

    at: float = 0
    alerts: dict[str, Firing] = field(default_factory=dict)

    @property
    def firing(self) -> list[Firing]:
        return [each for each in self.alerts.values() if not each.pending]


@dataclass(slots=True)
class Delivery(Record):
    """One message to one receiver. It stays the same through its retries."""

    id: str
    at: float
    firing: list[Firing] = field(default_factory=list)
    resolved: list[Firing] = field(default_factory=list)


@dataclass(slots=True)
class Failure(Record):
    at: float
    receiver: str
    type: str
    title: str
    error: str
    attempts: int
    gave_up: bool


@dataclass(slots=True)
class Mailbox(Record):
    """One receiver's state. It has one delivery at a time, so no resolution overtakes its alert."""

    told: dict[str, Firing] = field(default_factory=dict)  # the alerts that it takes to be firing
    repeated_at: float = 0  # when it last heard of them all
    unsure: dict[str, Firing] = field(default_factory=dict)  # from deliveries that were given up
    # Critical alerts that fired while it could take no message. They are sent even if they end.
    owed: dict[str, Firing] = field(default_factory=dict)
    delivery: Delivery | None = None
    failure: Failure | None = None  # that delivery's latest
    # With a delivery, when its job counts as lost; without, when the next may start.
    not_before: float = 0
    rests: bool = False  # that time is the end of the rest after a delivery that was given up
