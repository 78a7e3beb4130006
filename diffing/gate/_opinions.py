"""What people and the judge have said of pairs that were drawn at random."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from diffing.stats._assisted import LABEL_BETS
from diffing.stats._betting import Below
from shadow_core.record import Record

# How the candidate's continuation stands to the primary's.
Preference = Literal["better", "same", "worse"]
# `contradictory`: it chose by position. `unknown`: it erred, or its reply could not be read.
Judged = Literal[Preference, "contradictory", "unknown"]
SCORES: dict[str, int] = {"better": -1, "same": 0, "contradictory": 0, "worse": 1}

_TRUSTED_FROM = 1 / 3
_REMEMBERED, _LATEST = 100, 20  # labels that chose a side
_ALPHA = 0.05


@dataclass(slots=True)
class DrawnPair(Record):
    label: int | None = None  # one of SCORES; None until someone labels it
    judged: int | None = None
    skipped: bool = False
    among: int = 0  # how many conversations had been counted when it was drawn


@dataclass(slots=True)
class JudgeOpinion(Record):
    model: str
    said: dict[str, int] = field(default_factory=dict)  # of this candidate's pairs; see Judged
    trouble: str = ""  # why its latest questions got no usable reply
    # A person's score and the judge's, for the agent's latest labels on any candidate, in order.
    record: list[tuple[int, int]] = field(default_factory=list)


@dataclass(slots=True)
class Opinions(Record):
    drawn: list[DrawnPair] = field(default_factory=list)  # in order, among all that differ
    on_findings: dict[str, list[DrawnPair]] = field(default_factory=dict)  # among those with each
    judge: JudgeOpinion | None = None


@dataclass(slots=True)
class Agreement(Record):
    """How the judge did on the latest pairs in which a person chose a side."""

    labels: int = 0
    right: int = 0
    wrong: int = 0
    # The least that the share right, less the share wrong, is shown to be. 0 if it is not trusted.
    trust: float = 0.0

    def __str__(self) -> str:
        return (
            f"chose as people did in {self.right:,} of {self.labels:,} pairs, "
            f"and the other side in {self.wrong:,}"
        )


def agreement_of(record: Iterable[tuple[int, int]]) -> Agreement:
    """Ties earn nothing, or a judge that sees no difference anywhere would be trusted."""
    hits = [label * judged for label, judged in record if label][-_REMEMBERED:]
    agreement = Agreement(len(hits), hits.count(1), hits.count(-1))
    if hits and still_agrees(hits[-_LATEST:]):
        least = -Below(Counter(-hit for hit in hits), 1, _ALPHA, LABEL_BETS).bound()
        agreement.trust = round(least, 3) if least >= _TRUSTED_FROM else 0.0
    return agreement


def still_agrees(hits: Sequence[int]) -> bool:
    return sum(hits) >= _TRUSTED_FROM * len(hits)
