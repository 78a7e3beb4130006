"""The records of a staged rollout, and the rule that assigns conversations to its two sides."""

import dataclasses
import hashlib
import os
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from shadow_core.record import Record
from shadowlane._money import dollars

StageKind = Literal["shadow", "read_only", "live"]
Advance = Literal["auto", "approval"]
Side = Literal["primary", "canary"]
RolloutStatus = Literal[
    "running",
    "paused",
    "awaiting_approval",
    "rolled_back",
    "finished",  # the canary serves everyone
    "handed_over",  # the primary runs the new version, and serves everyone again
]
Action = Literal[
    "start",
    "advance",
    "await_approval",
    "approve",
    "pause",
    "resume",
    "rollback",
    "finish",
    "hand_over",
]
# By stage, side and check: how many conversations showed each value.
Counts = dict[tuple[int, str, str], dict[float, int]]

# By check, or by `cause_name`: the digests of the canary's conversations that show it most.
Examples = dict[str, list[str]]

MAX_STAGES = 20
ARGUMENT = "argument:"  # before `TOOL:PATH`, it names the check of one argument of a write
MAX_ARGUMENTS = 200  # that a rollout counts
# The primary's side is judged up to this many times the canary's share; more adds only load.
_BASELINE_FACTOR = 10
_RUN_ID = re.compile(r"[0-9a-f]{16}-([0-9a-f]{8})-(\d\d?)([pc])-([0-9a-f]{24})", re.ASCII)


def cause_name(check: str, cause: str) -> str:
    """Under this name, sums and counts keep one reason why a check went up."""
    return f"{check}|{cause}"


@dataclass(slots=True)
class Stage(Record):
    kind: StageKind
    share: float
    min_duration: float
    min_traffic: int
    advance: Advance = "auto"

    @property
    def name(self) -> str:
        share = f"{self.share * 100:g}%"
        return {"shadow": "shadow", "read_only": f"read-only {share}", "live": share}[self.kind]

    @property
    def baseline_share(self) -> float:
        """The share of conversations that the primary serves and the canary is judged against."""
        return min(1 - self.share, _BASELINE_FACTOR * self.share)


@dataclass(slots=True)
class CanaryCheck(Record):
    name: str
    stage: str
    state: Literal["ok", "suspect", "harm", "unknown"]
    primary: float | None  # means over conversations
    canary: float | None
    primary_count: int
    canary_count: int
    limit: str
    evidence: float  # how far it has come towards a rollback, from 0 to 1
    bound: str = ""  # what the canary must be shown to be under, before the stage advances
    is_under_bound: bool = False
    may_go_unreported: bool = False  # it comes from a count that a run can leave out
    # Only where it is `suspect` or shows `harm`:
    cause: str = ""
    shown_by: str = ""  # the name under which `Examples` has that cause's conversations
    examples: list[str] = field(default_factory=list)  # their digests, the worst first

    def written(self, mean: float) -> str:
        return dollars(mean) if self.name == "cost" else f"{mean:.4g}"


@dataclass(slots=True)
class Transition(Record):
    rollout: str
    revision: int
    version: str
    at: float
    action: Action
    stage: str  # the stage that it led to, or ended in
    status: RolloutStatus
    by: str
    reason: str
    checks: list[CanaryCheck] = field(default_factory=list)


@dataclass(slots=True)
class Progress(Record):
    """What the latest step found."""

    rollout: str
    at: float
    stage: int
    traffic: int
    waiting_for: str
    checks: list[CanaryCheck] = field(default_factory=list)
    handover_since: float | None = None  # since when the primary has reported the new version
    problem: str = ""  # how what is running differs from what the status implies
    is_down: bool = False  # the canary takes no connection, so the primary serves its users
    doubt: str = ""  # why the stage may not be approved now, whatever it showed before
    primary: str = ""  # the version that the primary reports, if it is not the one at the start
    is_bypassed: bool = False  # it was redeployed after finishing, so gateways send it nobody


@dataclass(slots=True)
class Rollout(Record):
    id: str
    version: str
    build: str
    primary: str
    stages: list[Stage]  # fixed at the start, so that roles agree while a new config spreads
    write_tools: list[str] = field(default_factory=list)  # of any version; critical ones first
    max_judged_tools: int = 50
    started_at: float = 0.0
    forced: bool = False
    compared_before: int = 0  # a shadow stage's traffic counts from here
    stage: int = 0
    stage_started_at: float = 0.0
    status: RolloutStatus = "running"
    reason: str = ""
    revision: int = 0
    allowed: dict[str, float] = field(default_factory=dict)  # by what was accepted; see _allowing

    @property
    def current(self) -> Stage:
        return self.stages[self.stage]

    @property
    def judged_tools(self) -> list[str]:
        return self.write_tools[: self.max_judged_tools]

    @property
    def is_under_way(self) -> bool:
        return self.status in ("running", "paused", "awaiting_approval")

    @property
    def is_over(self) -> bool:
        return self.status in ("rolled_back", "handed_over")

    def has_left(self, stage: int) -> bool:
        return self.stage > stage or (
            self.stage == stage and self.status in ("finished", "handed_over")
        )

    @property
    def live_share(self) -> float:
        return self.current.share if self.current.kind == "live" and not self.is_over else 0.0

    def side_of(self, conversation: str) -> Side | None:
        """None for a conversation that the primary serves unjudged.

        A conversation has one position for the whole rollout, so a higher share only adds to the
        canary's side. The id is the salt, so each rollout starts with other users.
        """
        digest = hashlib.blake2b(f"{self.id}{conversation}".encode(), digest_size=6).digest()
        position = int.from_bytes(digest) / 2**48
        if position < self.current.share:
            return "canary"
        return "primary" if position >= 1 - self.current.baseline_share else None

    def after(
        self, action: Action, at: float, by: str, reason: str, checks: list[CanaryCheck]
    ) -> tuple[Self, Transition]:
        moved = dataclasses.replace(self, reason=reason, revision=self.revision + 1)
        if action not in ("advance", "approve"):
            moved.status = _STATUS_AFTER[action]
        elif self.stage + 1 < len(self.stages):
            moved.status, moved.stage, moved.stage_started_at = "running", self.stage + 1, at
        else:
            moved.status, action = "finished", "finish"
        return moved, Transition(
            self.id, moved.revision, self.version, at, action, moved.current.name, moved.status,
            by, reason, checks,
        )  # fmt: skip


_STATUS_AFTER: dict[Action, RolloutStatus] = {
    "start": "running",
    "resume": "running",
    "pause": "paused",
    "await_approval": "awaiting_approval",
    "rollback": "rolled_back",
    "hand_over": "handed_over",
}


class Assignment(NamedTuple):
    """One conversation in one stage. It travels in the run id, so a run needs no look-up."""

    rollout: str
    stage: int
    side: Side
    conversation: str

    def new_run_id(self) -> str:
        unique = os.urandom(8).hex()
        return f"{unique}-{self.rollout}-{self.stage}{self.side[0]}-{self.conversation}"

    @classmethod
    def of_run(cls, run_id: str) -> Self | None:
        if not (found := _RUN_ID.fullmatch(run_id)):
            return None
        return cls(found[1], int(found[2]), "canary" if found[3] == "c" else "primary", found[4])


@dataclass(slots=True)
class CanaryObservation:
    """Amounts to add to a conversation, which is counted after `idle` seconds without more."""

    assignment: Assignment
    idle: float
    sums: dict[str, float]
    run_id: str = ""  # a run is added once, however often it is delivered
