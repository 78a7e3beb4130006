"""Blind review with no hub, for a backtest or `compare`: pools in memory, and labels in a file."""

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from diffing import ANSWERS, CaptureEvidence, JudgeOpinion, Opinions, Verdict
from shadow_core.config.policy import Policy
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_core.text import read_text, write_text
from shadow_store.data_dir import private_file
from shadow_store.stored import StoredComparison
from shadowlane.review.labels.continuations import continuations
from shadowlane.review.labels.records import (
    Choice,
    JudgeReason,
    Label,
    judges_record,
    opinions_of,
)
from shadowlane.review.labels.sampling import (
    MOST_FINDINGS,
    Offer,
    digest_of,
    keys_to_label,
    offers_of,
)
from shadowlane.review.labels.showing import MOST_EARLIER, BlindPair, blind

_FIRST = 500

Redacted = Callable[[], StoredComparison]  # few pairs are ever shown, so it is made on demand


class LabelsFile:
    """JSON Lines, in which a later line replaces an earlier one with its id. With no path, labels
    last as long as the command."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.labels: dict[str, Label] = {}
        lines = read_text(path).split("\n") if path and path.exists() else []
        self._ends_in_line = bool(lines and lines[-1])
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    label = Label.from_json(line)
                    self.labels[label.id] = label
            except RecordError as error:
                raise RecordError(f"{path}, line {number}: {error}") from None

    @classmethod
    def given(cls, path: Path | None, asks: bool) -> Self:
        """Of `--labels`. A misspelt name must not read as a file with no labels."""
        if path and not asks and not path.exists():
            raise ShadowlaneError(f"--labels: {path} does not exist; `--label` would begin it")
        return cls(path)

    def put(self, label: Label) -> None:
        self.labels[label.id] = label
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with private_file(self.path).open("ab") as file:
                file.write(b"\n" * self._ends_in_line + label.to_json() + b"\n")
        except OSError as error:
            raise ShadowlaneError(f"cannot keep labels in {self.path}: {error}") from None
        self._ends_in_line = False

    def erase(self, conversation: str) -> int:
        """It takes the digest of the conversation's key, and answers how many labels went."""
        kept = {id: each for id, each in self.labels.items() if each.conversation != conversation}
        erased, self.labels = len(self.labels) - len(kept), kept
        if erased and self.path:
            write_text(self.path, "".join(f"{each.to_json().decode()}\n" for each in kept.values()))
            private_file(self.path)
        return erased


@dataclass
class Entry:
    offer: Offer
    stored: Redacted
    earlier: Sequence[Redacted]
    reason: JudgeReason | None = None
    is_drawn: bool = False


class Sitting:
    """One candidate's pairs, and what people and the judge say of them."""

    def __init__(self, policy: Policy, file: LabelsFile | None = None, seed: int = 0) -> None:
        self.judge = ""  # its digest, and with `judge_opinion` set by whoever asks it
        self.judge_opinion: JudgeOpinion | None = None
        self.policy = policy
        self.first: list[Redacted] = []  # whether they differ or not, to count themes on
        self._file = file or LabelsFile()
        self._salt = str(seed)
        self._pools: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._earlier: dict[str, deque[Redacted]] = {}
        self._drawn: dict[str, tuple[Label, Entry]] = {}
        self._skipped: set[str] = set()
        self.said: Counter[str] = Counter()

    def offer(self, evidence: CaptureEvidence, stored: Redacted) -> None:
        stored, earlier = functools.cache(stored), deque[Redacted](maxlen=MOST_EARLIER)
        if len(self.first) < _FIRST:
            self.first.append(stored)
        if evidence.conversation:
            earlier = self._earlier.setdefault(evidence.conversation, earlier)
        for offer in offers_of(evidence, self._salt):
            if offer.pool not in self._pools and len(self._pools) > MOST_FINDINGS:
                continue
            pool = self._pools[offer.pool]
            kept = pool.get(offer.digest)
            if kept is None or (offer.place < kept.offer.place and not kept.reason):
                pool[offer.digest] = Entry(offer, stored, [*earlier])
            if len(pool) > offer.room:
                del pool[max(pool)]  # a digest begins with its rank
        earlier.append(stored)

    def end_conversations(self) -> None:
        self._earlier.clear()

    def entries(self, pool: str | None = None) -> Iterator[Entry]:
        """Of one pool or all, in the order in which they are drawn."""
        for name in [pool] if pool else [*self._pools]:
            entries = self._pools.get(name, {})
            yield from (entries[digest] for digest in sorted(entries))

    def note_judged(self, entry: Entry, reason: JudgeReason) -> None:
        if entry.reason:
            self.said[entry.reason.judged] -= 1
        entry.reason = reason
        self.said[reason.judged] += 1
        for label, drawn in self._drawn.values():
            if drawn is entry:
                label.judge, label.judged = self.judge, reason.judged

    def opinions(self) -> Opinions:
        opinions = opinions_of((label for label, _ in self._drawn.values()), self.judge)
        if self.judge_opinion:
            record = judges_record(self._file.labels.values(), self.judge)
            opinions.judge = replace(self.judge_opinion, said={**self.said}, record=record)
        return opinions

    def label(self, verdict: Callable[[], Verdict], asks: bool) -> None:
        """Count the file's labels and, with `asks`, get the rest in the terminal.

        `verdict` must read `opinions` anew each time.
        """
        if self._file.labels:
            self._recall(verdict().conversations)
        if asks:
            from shadowlane.cli.hub_client import user_name
            from shadowlane.review.labels.terminal import ask_for_labels

            ask_for_labels(_InTerminal(self, verdict, user_name()))

    def _recall(self, among: int) -> None:
        """Count the file's labels, in each pool up to the first pair that it lacks. Those that
        happen to match further on would be no random sample."""
        for pool in [ANSWERS, *sorted(self._pools.keys() - {ANSWERS})]:
            for label, entry in self._undrawn(pool, among):
                if label.at is None:
                    break
                self._take(label, entry)

    def draw(self, verdict: Verdict, more: bool = False) -> Label | None:
        """The next pair that has no label. Those skipped in an earlier sitting come first."""
        for pool in keys_to_label(verdict, more):
            for label, _ in self._drawn.values():
                if not (label.candidate_is or label.id in self._skipped) and label.counts_toward(
                    pool
                ):
                    return label
            for label, entry in self._undrawn(pool, verdict.conversations):
                self._take(label, entry)
                if not label.candidate_is:
                    return label
        return None

    def shown(self, label: Label) -> BlindPair:
        entry = self._drawn[label.id][1]
        return blind(label, entry.stored(), self.policy, [each() for each in entry.earlier])

    def worse(self) -> list[StoredComparison]:
        """The pairs in which people found the candidate worse."""
        drawn = self._drawn.values()
        return [entry.stored() for label, entry in drawn if label.candidate_is == "worse"]

    def choose(self, id: str, choice: Choice, by: str = "", note: str = "") -> None:
        label = self._drawn[id][0]
        label.choose(choice, by, by, note)
        self._file.put(label)
        if choice == "skip":
            self._skipped.add(id)

    def undo(self, id: str) -> None:
        label = self._drawn[id][0]
        label.undo()
        self._file.put(label)
        self._skipped.discard(id)

    def _undrawn(self, pool: str, among: int) -> Iterator[tuple[Label, Entry]]:
        """A label belongs to what was shown, so another replay's other words do not inherit it."""
        for entry in (each for each in self.entries(pool) if not each.is_drawn):
            stored = entry.stored()
            sides = [each.to_dict() for each in continuations(stored.comparison, self.policy)]
            id = digest_of(pool, stored.id, stored.request.body, sides)
            label = Label.of(id, "", stored, pool, among)
            if label.is_repeat_of(each for each, _ in self._drawn.values()):
                continue
            if kept := self._file.labels.get(id):
                label = replace(kept, drawn_at=label.drawn_at, among=among)
            if entry.reason:
                label.judge, label.judged = self.judge, entry.reason.judged
            yield label, entry

    def _take(self, label: Label, entry: Entry) -> None:
        entry.is_drawn = True
        self._drawn[label.id] = label, entry


class _InTerminal:
    def __init__(self, sitting: Sitting, verdict: Callable[[], Verdict], by: str) -> None:
        self._sitting = sitting
        self._verdict = verdict
        self._by = by

    def next(self) -> tuple[BlindPair, int | None] | None:
        verdict = self._verdict()
        label = self._sitting.draw(verdict)
        return (self._sitting.shown(label), verdict.labels_needed) if label else None

    def choose(self, id: str, choice: Choice, note: str) -> None:
        self._sitting.choose(id, choice, self._by, note)

    def undo(self, id: str) -> None:
        self._sitting.undo(id)
