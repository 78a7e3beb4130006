"""What the API and the console share: the next pair for a reader, and how far labels have come."""

import itertools
from dataclasses import dataclass

from fastapi import HTTPException

from diffing import Verdict
from shadow_store.stored import StoredComparison
from shadowlane.config import Store
from shadowlane.hub.comparisons import stored_comparisons
from shadowlane.hub.search import ComparisonIndex
from shadowlane.review.labels.records import PICKED, Choice, Label
from shadowlane.review.labels.sampling import keys_to_label
from shadowlane.review.labels.sent import Sent, pair_id_of
from shadowlane.review.labels.showing import MOST_EARLIER, BlindPair, blind
from shadowlane.review.labels.store import Labels, NoSuchPair
from shadowlane.verdict.api import assess_known


@dataclass
class Subject:
    """A pair of versions, live or in a backtest."""

    pair_id: str
    verdict: Verdict


class Desk:
    def __init__(self, store: Store, index: ComparisonIndex) -> None:
        self.labels = Labels(store.link)
        self._store = store
        self._index = index

    async def subject(self, pair: str | None, backtest: str | None = None) -> Subject:
        """Of a backtest, the first candidate that needs labels."""
        sent, subjects = Sent(self._store.link), []
        if backtest:
            for pair_id in (pair_id_of(backtest, number) for number in itertools.count()):
                if (verdict := await sent.verdict(pair_id)) is None:
                    break
                subjects.append(Subject(pair_id, verdict))
            if not subjects:
                raise HTTPException(404, "no such backtest was sent with `--report --label`")
            return next((each for each in subjects if each.verdict.labels_for), subjects[0])
        if pair and (verdict := await sent.verdict(pair)):
            return Subject(pair, verdict)
        assessment = await assess_known(self._store, pair)
        return Subject(assessment.pair_id or "", assessment.verdict)

    async def next(
        self, subject: Subject, reader: str, key: str = "", more: bool = False
    ) -> BlindPair | None:
        for pool in [key] if key else keys_to_label(subject.verdict, more):
            among = subject.verdict.conversations
            if drawn := await self.labels.draw(subject.pair_id, pool, reader, among):
                return await self._shown(*drawn)
        return None

    async def labelled(self, subject: Subject) -> int:
        labels = await self.labels.of(subject.pair_id)
        return sum(each.is_evidence and each.candidate_is is not None for each in labels)

    async def again(self, id: str) -> BlindPair:
        label, stored = await self.labels.get(id), await self.labels.pools.kept(id)
        if label is None or stored is None:
            raise HTTPException(404, "there is no such pair: it may be past retention")
        return await self._shown(label, stored)

    async def choose(self, id: str, choice: Choice, reader: str, by: str, note: str) -> Label:
        """`id` may be a comparison's, in which A is the primary. That label is only a note."""
        try:
            return await self.labels.choose(id, choice, reader, by, note)
        except NoSuchPair as error:
            if not (found := await stored_comparisons(self._store, [id])):
                raise HTTPException(404, str(error)) from None
        about = Label.of(id, found[0].pair.id, found[0], PICKED)
        about.candidate_shown_as = "b"
        return await self.labels.note(about, choice, by, note)

    async def undo(self, id: str, reader: str | None) -> Label:
        try:
            return await self.labels.change(id, lambda label: label.undo(reader))
        except NoSuchPair as error:
            raise HTTPException(404, str(error)) from None

    async def _shown(self, label: Label, stored: StoredComparison) -> BlindPair:
        key = stored.conversation
        ids = await self._index.conversation(key) if key else []
        ids = ids[: ids.index(stored.id)] if stored.id in ids else []
        earlier = await stored_comparisons(self._store, ids[-MOST_EARLIER:])
        return blind(label, stored, self._store.config, earlier)
