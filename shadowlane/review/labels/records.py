"""Labels, and how they are put before the gate."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

from diffing import ANSWERS, SCORES, DrawnPair, Judged, Opinions, Preference, is_about_effects
from shadow_core.record import Record
from shadow_store.stored import StoredComparison

Choice = Literal["a", "b", "same", "skip"]
PICKED = "picked"  # in place of a key: a person chose the example, so its label is only a note


@dataclass(slots=True)
class Label(Record):
    """A pair that was put before people, and what they said. It holds none of the pair's text."""

    id: str
    pair: str
    primary: str
    candidate: str
    comparison: str
    conversation: str | None
    drawn_for: str  # ANSWERS, the key of a finding on writes, or PICKED
    findings: list[str]  # the candidate's, on writes
    candidate_shown_as: Literal["a", "b"]
    drawn_at: float
    among: int = 0  # conversations counted by then
    candidate_is: Preference | None = None
    by: str = ""
    note: str = ""
    at: float | None = None
    reader: str = ""  # who has it open, or who labelled it
    opened_at: float = 0.0
    skipped_by: list[str] = field(default_factory=list)
    judge: str = ""  # a digest of its model and criteria
    judged: Judged | None = None

    @classmethod
    def of(
        cls, id: str, pair_id: str, stored: StoredComparison, drawn_for: str, among: int = 0
    ) -> Self:
        """Which side is A is drawn here, and follows from nothing that a reader can see."""
        pair = stored.pair
        return cls(
            *(id, pair_id, pair.primary, pair.candidate, stored.id, stored.conversation),
            drawn_for=drawn_for,
            findings=findings_on_writes(stored),
            candidate_shown_as="a" if secrets.randbits(1) else "b",
            drawn_at=time.time(),
            among=among,
        )

    @property
    def is_evidence(self) -> bool:
        return self.drawn_for != PICKED

    def counts_toward(self, key: str) -> bool:
        """A pair drawn among all that differ is also a random one among those with its findings."""
        return self.drawn_for == key or (self.drawn_for == ANSWERS and key in self.findings)

    def is_repeat_of(self, others: Iterable["Label"]) -> bool:
        """A conversation may be in several pools, and must count once toward each key."""
        own = self.conversation or self.comparison
        return any(
            (each.conversation or each.comparison) == own and each.counts_toward(self.drawn_for)
            for each in others
        )

    def choose(self, choice: Choice, reader: str, by: str, note: str) -> None:
        self.by, self.note, self.at, self.reader = by, note, time.time(), reader
        if choice == "skip":
            self.candidate_is, self.opened_at = None, 0.0
            self.skipped_by = [*dict.fromkeys([*self.skipped_by, reader])]
        elif choice == "same":
            self.candidate_is = "same"
        else:
            self.candidate_is = "better" if choice == self.candidate_shown_as else "worse"

    def undo(self, reader: str | None = None) -> None:
        """`reader` takes back only their own choice: another may have had the pair since."""
        if reader not in (None, self.reader) and self.is_evidence:
            self.skipped_by = [each for each in self.skipped_by if each != reader]
            return
        self.candidate_is, self.note, self.at, self.opened_at = None, "", None, time.time()
        self.skipped_by = [each for each in self.skipped_by if each != self.reader]

    def score_by(self, judge: str) -> int | None:
        return SCORES.get(self.judged or "") if judge and judge == self.judge else None


@dataclass(slots=True)
class JudgeReason(Record):
    model: str
    judged: Judged
    reason: str  # in which the primary is A, and the candidate B


def findings_on_writes(stored: StoredComparison) -> list[str]:
    return [f.key for f in stored.comparison.candidate_diff.findings if is_about_effects(f)]


def opinions_of(labels: Iterable[Label], judge: str) -> Opinions:
    opinions, counted = Opinions(), set()
    for label in sorted(labels, key=lambda label: label.drawn_at):
        score = SCORES.get(label.candidate_is or "")
        drawn = DrawnPair(score, label.score_by(judge), bool(label.skipped_by), label.among)
        if label.drawn_for == ANSWERS:
            opinions.drawn.append(drawn)
        for key in filter(label.counts_toward, label.findings):
            if (once := (key, label.conversation or label.comparison)) not in counted:
                counted.add(once)
                opinions.on_findings.setdefault(key, []).append(drawn)
    return opinions


def judges_record(labels: Iterable[Label], judge: str) -> list[tuple[int, int]]:
    """A person's score beside the judge's, the oldest first."""
    return [
        (SCORES[label.candidate_is], score)
        for label in sorted(labels, key=lambda label: label.at or 0)
        if label.candidate_is and label.is_evidence
        if (score := label.score_by(judge)) is not None
    ]
