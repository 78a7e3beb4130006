"""Labels in Redis. They outlast their pair of versions, since the judge's trust rests on them."""

import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from diffing import JudgeOpinion, Opinions
from shadow_core.errors import ShadowlaneError
from shadow_store.stored import StoredComparison
from shadow_store.types import Table, TimedSet
from shadowlane.config import Link, Store
from shadowlane.review.labels.judged import JudgedPairs
from shadowlane.review.labels.pools import PAIR_ID_LENGTH, Pools
from shadowlane.review.labels.records import PICKED, Choice, Label, judges_record, opinions_of

_HELD_SECONDS = 300  # then a pair that someone opened and left goes to the next person
_HELD_DRAWS = 10  # or once this many later ones have been labelled
_RECORD = 500  # labels that are read for the judge's agreement

# The label is written back only if nobody has changed or erased it meanwhile.
_SWAP = """
local key = P .. 'review:labels:' .. ARGV[1]
if (redis.call('HGET', key, ARGV[2]) or '') ~= ARGV[3] then return 0 end
redis.call('HSET', key, ARGV[2], ARGV[4])
if ARGV[5] == '' then
  redis.call('ZREM', P .. 'review:labelled', ARGV[2])
else
  redis.call('ZADD', P .. 'review:labelled', ARGV[5], ARGV[2])
end
redis.call('HSET', P .. 'review:with-labels', ARGV[1], 1)
return 1
"""
_STORED = "return redis.call('HGET', P .. 'review:labels:' .. ARGV[1], ARGV[2])"


async def opinions(store: Store, pair_id: str) -> Opinions:
    return await Labels(store.link).opinions(pair_id)


class NoSuchPair(ShadowlaneError):
    def __init__(self) -> None:
        super().__init__("no pair with this id has been drawn, or it has been erased")


class Labels:
    def __init__(self, link: Link) -> None:
        judge = link.config.judge
        self.judge = judge.digest if judge and judge.compares else ""
        self.pools = Pools(link)
        self.judged = JudgedPairs(link, self.judge)
        self._link = link
        self._labelled = TimedSet(link, "review", "labelled")

    async def of(self, pair_id: str) -> list[Label]:
        """In the order drawn, with the pairs that nobody has labelled yet."""
        labels = await self._table(pair_id).all()
        return sorted(labels.values(), key=lambda label: label.drawn_at)

    async def get(self, id: str) -> Label | None:
        return await self._table(id[:PAIR_ID_LENGTH]).get(id)

    async def every(self) -> AsyncIterator[Label]:
        for pair_id in sorted(await self._link.hash("review", "with-labels")):
            for label in await self.of(pair_id):
                yield label

    async def opinions(self, pair_id: str) -> Opinions:
        opinions = opinions_of(await self.of(pair_id), self.judge)
        if self.judge and (config := self._link.config.judge):
            said, trouble = await self.judged.said(pair_id), await self.judged.trouble()
            record = judges_record(await self._latest(), self.judge)
            opinions.judge = JudgeOpinion(config.model, said, trouble, record)
        return opinions

    async def draw(
        self, pair_id: str, pool: str, reader: str, among: int
    ) -> tuple[Label, StoredComparison] | None:
        """The next pair for a reader, who gets the same one until they have dealt with it."""
        labels, now = await self.of(pair_id), time.time()
        mine, left, held = [], [], []
        later = 0
        for label in reversed(labels):
            later += label.candidate_is is not None
            if label.candidate_is or not label.counts_toward(pool) or reader in label.skipped_by:
                continue
            if reader and label.reader == reader:
                mine.append(label)
            elif now - label.opened_at > _HELD_SECONDS or later >= _HELD_DRAWS:
                left.append(label)
            else:
                held.append(label)
        for label in (*mine, *reversed(left)):
            if opened := await self._open(label, label.to_json(), reader):
                return opened
        for id in await self.pools.ready(pair_id, pool):
            opened = None
            if stored := await self.pools.kept(id):
                label = Label.of(id, pair_id, stored, pool, among)
                label.judge, label.judged = self.judge, await self.judged.of(id)
                if not label.is_repeat_of(labels):
                    opened = await self._open(label, b"", reader)
            await self.pools.take(pair_id, pool, id)
            if opened:
                return opened
        # With nothing else left, two people may as well see the same pair.
        for label in reversed(held):
            if stored := await self.pools.kept(label.id):
                return label, stored
        return None

    async def _open(
        self, label: Label, before: bytes, reader: str
    ) -> tuple[Label, StoredComparison] | None:
        label.reader, label.opened_at = reader, time.time()
        stored = await self.pools.kept(label.id)
        return (label, stored) if stored and await self._swap(label, before) else None

    async def choose(self, id: str, choice: Choice, reader: str, by: str, note: str) -> Label:
        """The first person's label is the evidence, and another's is kept as a note."""

        def choose(label: Label) -> None:
            if label.candidate_is is None or label.reader == reader:
                label.choose(choice, reader, by, note)

        label = await self.change(id, choose)
        if label.reader == reader or choice == "skip":
            return label
        return await self.note(label, choice, by, note)

    async def note(self, about: Label, choice: Choice, by: str, note: str) -> Label:
        about.id, about.drawn_for = about.pair + secrets.token_hex(8), PICKED
        about.choose(choice, "", by, note)
        await self._swap(about, b"")
        return about

    async def change(self, id: str, edit: Callable[[Label], None]) -> Label:
        while before := await self._link.script(_STORED)(id[:PAIR_ID_LENGTH], id):
            edit(label := Label.from_json(before))
            if await self._swap(label, before):
                return label
        raise NoSuchPair

    async def erase(self, conversation: str) -> int:
        """Drop a conversation's labels, notes, pairs and the judge's reasons. It takes the digest
        of the conversation's key, and answers how many labels and pairs there were."""
        ids = await self.pools.of_conversation(conversation)
        await self.pools.drop(ids)
        labels = [label async for label in self.every() if label.conversation == conversation]
        for label in labels:
            await self._labelled.drop(label.id)
            await self._table(label.pair).drop([label.id])
        return len({*ids, *(label.id for label in labels)})

    async def _latest(self) -> list[Label]:
        by_pair = defaultdict(list)
        for id in await self._labelled.newest(_RECORD):
            by_pair[id[:PAIR_ID_LENGTH]].append(id)
        return [each for pair, ids in by_pair.items() for each in await self._table(pair).some(ids)]

    async def _swap(self, label: Label, before: bytes) -> bool:
        at = label.at if label.candidate_is and label.is_evidence else None
        swap = self._link.script(_SWAP)
        return bool(await swap(label.pair, label.id, before, label.to_json(), at or ""))

    def _table(self, pair_id: str) -> Table[Label]:
        return Table(self._link, Label, "review", "labels", pair_id)
