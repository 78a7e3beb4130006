"""What a run of cases came to. It is also the form of a baseline, and of a report to the hub."""

from dataclasses import dataclass, field

from shadow_core.record import Record


@dataclass(slots=True)
class Spread(Record):
    mean: float
    deviation: float | None = None  # the sample's standard deviation; None for one trial


@dataclass(slots=True)
class Group(Record):
    """The trials of one category, or of all."""

    name: str
    cases: int
    trials: int
    passed: int
    pass_rate: float
    low: float  # of a 95% interval, for these very cases
    high: float
    score: Spread | None = None  # the share of a trial's checks that held
    calls: Spread | None = None
    tokens: Spread | None = None
    seconds: Spread | None = None


@dataclass(slots=True)
class CaseResult(Record):
    name: str
    category: str
    digest: str
    trials: int
    passed: int
    problems: dict[str, int] = field(default_factory=dict)  # with the trials that had each
    example: str | None = None  # the id of a trial that was kept


@dataclass(slots=True)
class DrillRow(Record):
    key: str
    title: str
    trials: int
    cases: list[str]


@dataclass(slots=True)
class CasesSummary(Record):
    version: str
    at: float
    total: Group
    categories: list[Group]
    cases: list[CaseResult] = field(default_factory=list)
    faulted: int = 0  # trials in which a fault fired
    drill: list[DrillRow] = field(default_factory=list)
    passed: bool = False
    reasons: list[str] = field(default_factory=list)  # why it did not pass
    notes: list[str] = field(default_factory=list)
    build: str = ""
    suite: str = ""  # a digest of the cases' names, and of the faults that were added
    faults: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The same for runs of these cases, on this version and build, that ended alike."""
        return f"{self.version}/{self.build}/{self.suite}/{'pass' if self.passed else 'fail'}"


@dataclass(slots=True)
class SmokeResult(Record):
    name: str
    category: str
    at: float
    passed: bool
    problems: list[str] = field(default_factory=list)
    version: str = ""
    seconds: float | None = None
    failures: int = 0  # in a row
    example: str | None = None  # the id of this run
