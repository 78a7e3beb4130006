from collections.abc import Set
from dataclasses import dataclass, field
from typing import Literal

from diffing.answers._themes import Theme
from diffing.gate._opinions import Agreement, Opinions
from shadow_core.record import Record

Decision = Literal["pass", "fail", "wait"]
SKIPPED = "skipped:"  # before a reason, it makes the key by which a person accepts those skips


@dataclass(slots=True)
class ReviewItem(Record):
    """One thing that a pass waits on from a person, until they accept its key."""

    key: str  # bounded, and with no space or `|`
    title: str  # names are in `backticks`
    kind: str = "finding"
    detail: str = ""  # what the person must see; may have several lines
    action: str = ""  # with commands in backticks; by default, fix it or accept it
    examples: list[str] = field(default_factory=list)  # comparison ids
    candidate: float | None = None  # the share of conversations in which each side showed it
    control: float | None = None
    # What it consists of, such as a fingerprint or themes. An accept covers only those it saw.
    parts: list[str] = field(default_factory=list)
    covers: str = ""  # the bounds that an accept would now get; the gate fills it in
    may_lift: bool = False  # more traffic may end it, with no person

    @property
    def accept(self) -> str:
        """The accept that covers this item as it now is, and no more."""
        return f"{self.key}@{self.covers}" if self.covers else self.key


@dataclass(slots=True)
class TrafficStatus(Record):
    """What the gate must know besides the counts. A time of None does not apply."""

    primary: str = ""
    candidate: str = ""
    has_control: bool = False
    write_tools: list[str] = field(default_factory=list)
    compared: int = 0
    sampled: int = 0  # requests that should have been compared by now
    tainted: int = 0
    control_errors: int = 0  # comparisons with `control_erred`
    seconds_observed: float | None = None
    oldest_pending_seconds: float | None = None
    seconds_since_compared: float | None = None
    problems: list[str] = field(default_factory=list)  # reasons to wait, which come first
    undecidable: str = ""  # a reason to wait that holds back a fail too
    control_outdated: int = 0  # of `control_errors`: it was only another version than the primary
    has_turns: bool = False  # the primary has asked a model, in some comparison
    skipped: dict[str, int] = field(default_factory=dict)  # by reason; they are among `sampled`
    unknown: dict[str, int] = field(default_factory=dict)  # those that depend on the request
    skip_causes: dict[str, str] = field(default_factory=dict)  # each reason in words
    overtaken: int = 0  # replays still out, though later ones have been counted
    still_open: int = 0  # conversations not yet counted, though later ones have been
    is_live: bool = False  # traffic still arrives, as it does not in files or a backtest
    steps: dict[str, str] = field(default_factory=dict)  # what to do, for some of the `problems`
    candidates: int = 1  # judged together, so that they share the error rates
    review: list[ReviewItem] = field(default_factory=list)  # holds that do not come from counts
    themes: list[Theme] = field(default_factory=list)  # how the answers have changed
    vouched: dict[str, str] = field(default_factory=dict)  # keys shown to be harmless, and how
    signatures: dict[str, tuple[str, str]] = field(default_factory=dict)  # accepts' names and notes
    rests_on: list[str] = field(default_factory=list)  # further evidence, a sentence each
    unseen: list[str] = field(default_factory=list)  # what Shadowlane could not see, likewise
    opinions: Opinions = field(default_factory=Opinions)  # labels, and what the judge has said


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.0995 else f"{share:.1%}".replace(".0%", "%")


def unaccepted(skipped: dict[str, int], accepted: Set[str]) -> dict[str, int]:
    return {why: n for why, n in skipped.items() if n and SKIPPED + why not in accepted}


@dataclass(slots=True)
class Check(Record):
    """The figures are excesses over the control: shares, or for a `ratio`, times as much."""

    name: str
    verdict: Literal["pass", "fail", "wait", "n/a"]  # `n/a` too if it has no limit
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float | None = None
    unit: Literal["share", "ratio"] = "share"
    n: int = 0  # eligible conversations
    candidate: float | None = None  # the share of conversations in which each side showed it
    control: float | None = None
    reason: str = ""
    needed: int | None = None  # more conversations, if they are like those so far
    finding: str | None = None  # the key of what puts it over its limit, which can be accepted
    held: bool = False  # it is below its limit, and waits for the review item of its name


@dataclass(slots=True)
class Verdict(Record):
    verdict: Decision
    reason: str
    primary: str = ""
    candidate: str = ""
    compared: int = 0
    checks: list[Check] = field(default_factory=list)
    conversations: int = 0  # counted, which they are once idle
    needed: int | None = None
    waiting_for: list[str] = field(default_factory=list)  # every reason to wait
    has_control: bool = False
    coverage: float | None = None
    tainted_share: float | None = None
    accepted: list[str] = field(default_factory=list)
    reused_turns: int = 0  # the candidate's, in the conversations counted
    notes: list[str] = field(default_factory=list)  # none holds a pass back
    noise: str = ""  # the note that the agent's noise makes the wait long, if it does
    # What a live `wait` still takes, at the present rate.
    seconds_needed: float | None = None
    tokens_needed: int | None = None
    cost_needed: float | None = None
    next_step: str = ""  # what a person should do about `reason`, with commands in backticks
    held: bool = False  # it waits for a person, and not only for traffic
    stalled: bool = False  # more traffic alone brings no verdict, so no time can be given
    standing: str = ""  # what has become of the version since, such as `rolled_back` or `shipped`
    review: list[ReviewItem] = field(default_factory=list)  # all that it waits on from a person
    rests_on: list[str] = field(default_factory=list)  # the evidence, a sentence each
    unseen: list[str] = field(default_factory=list)  # what Shadowlane could not see, likewise
    better: bool = False  # blind labels have shown the candidate to be better than the primary
    labels_for: list[str] = field(default_factory=list)  # the keys that labels could release
    labels_needed: int | None = None  # more of them, for the first of those keys
    judge_agreement: Agreement | None = None
    themes: list[Theme] = field(default_factory=list)  # how the answers have changed

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "fail": 1, "wait": 3}[self.verdict]
