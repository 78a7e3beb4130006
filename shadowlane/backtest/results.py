"""What a backtest found. It holds no user's data but redacted values of `--by`."""

from dataclasses import dataclass, field

from diffing import FindingTotal, Suggestion, Verdict
from shadow_core.record import Record
from shadowlane.verdict.causes import WhatChanged
from shadowlane.verdict.settled import Settled


@dataclass(slots=True)
class WindowFacts(Record):
    source: str
    first: float = 0.0
    last: float = 0.0
    captures: int = 0
    conversations: int = 0
    versions: dict[str, int] = field(default_factory=dict)  # captures by the primary's version
    missed: int = 0  # captures that never reached the archive
    unreadable: int = 0  # captures in files that did not open
    problems: list[str] = field(default_factory=list)
    earlier_backtests: int = 0  # whose windows overlap this one
    earlier_candidates: int = 0


@dataclass(slots=True)
class RunAverages(Record):
    """Over the compared requests. None is unknown."""

    tokens: float | None = None  # the mean
    cost: float | None = None  # the mean, in dollars
    seconds: float | None = None  # the median
    seconds_p95: float | None = None


@dataclass(slots=True)
class Spent(Record):
    replays: int = 0
    tokens: int = 0
    cost: float = 0.0
    kept: int = 0  # replays that an earlier backtest had paid for


@dataclass(slots=True)
class GroupResult(Record):
    """The requests that have one value of a `--by` field."""

    by: str
    value: str
    compared: int = 0
    differing: int = 0  # requests in which the candidate showed a finding that feeds the gate
    control_differing: int = 0
    findings: list[FindingTotal] = field(default_factory=list)  # the first few, ranked


@dataclass(slots=True)
class CandidateResult(Record):
    name: str
    build: str
    verdict: Verdict
    findings: list[FindingTotal] = field(default_factory=list)  # ranked
    suggestions: list[Suggestion] = field(default_factory=list)
    averages: RunAverages = field(default_factory=RunAverages)
    reference_averages: RunAverages = field(default_factory=RunAverages)  # on the same requests
    spent: Spent = field(default_factory=Spent)
    reads: int = 0
    reads_off_tape: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    groups: list[GroupResult] = field(default_factory=list)
    changed: WhatChanged | None = None
    # The ids of those that were kept, by the key of a finding, a theme or a review item.
    examples: dict[str, list[str]] = field(default_factory=dict)
    settled: Settled = field(default_factory=Settled)  # if it passes

    @property
    def off_tape_share(self) -> float | None:
        return self.reads_off_tape / self.reads if self.reads else None


@dataclass(slots=True)
class BacktestResult(Record):
    id: str
    at: float
    agent: str
    rules: str  # a digest of the diff's rules and the gate's limits
    seed: int
    window: WindowFacts
    candidates: list[CandidateResult]
    reference: str = ""  # the version that the candidates were set against
    control: Spent | None = None
    stopped: str | None = None  # why it ended before the candidates were decided
    notes: list[str] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        verdicts = {each.verdict.verdict for each in self.candidates}
        return 0 if "pass" in verdicts else 3 if "wait" in verdicts else 1
