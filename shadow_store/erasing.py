"""Erases one conversation from the queues, the comparisons and the evidence.

Counts stay, since they hold no user's data and a verdict must not improve by an erasure.
"""

import json
import time
import zlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from shadow_core.record import Json
from shadow_store import Store, lua
from shadow_store.backlog import Entry
from shadow_store.compression import expanded
from shadow_store.link import Link
from shadow_store.recording import SIZES
from shadow_store.status import Pair
from shadow_store.types import TimedSet

_PAGE = 200

_DROP_QUEUED = f"""{lua.BLOBS}
drop_blob(ARGV[1], ARGV[3])
redis.call('ZREM', P .. ARGV[2], ARGV[3])
"""

_DROP_COMPARISON = f"""{lua.BLOBS}
local pair, id = ARGV[1], ARGV[2]
drop_blob('comparisons', id)
for _, part in ipairs({{'all', 'differing'}}) do
  redis.call('ZREM', P .. 'pair:' .. pair .. ':' .. part, id)
end
for _, queue in ipairs({{'same', 'differing'}}) do
  redis.call('ZREM', P .. 'comparisons:' .. queue, pair .. ':' .. id)
end
"""

_SWAP = """
if redis.call('HGET', P .. ARGV[1], ARGV[2]) ~= ARGV[3] then return 0 end
redis.call('HSET', P .. ARGV[1], ARGV[2], ARGV[4])
return 1
"""


@dataclass
class Erasure:
    """One conversation, what is known to be its, and what has become of that."""

    conversation: str  # the digest of its key
    case_paths: list[Path] = field(default_factory=list)  # where exported cases may be
    requests: set[str] = field(default_factory=set)  # ids, which are those of comparisons too
    pairs: set[str] = field(default_factory=set)  # that compared it
    cases: set[str] = field(default_factory=set)  # the names of those that were exported from it
    erased: Counter[str] = field(default_factory=Counter)  # by noun, such as "capture"
    failures: list[str] = field(default_factory=list)  # places that could not be searched

    def without(self, value: Json) -> Json:
        """JSON that names neither the conversation nor its requests as examples of anything."""
        if isinstance(value, list):
            return [self.without(item) for item in value if not self._is_its(item)]
        if not isinstance(value, dict):
            return value
        kept = {key: self.without(item) for key, item in value.items()}
        if "finding" in kept and kept.get("examples") != value.get("examples"):
            kept["finding"] |= {"detail": ""}  # it quotes an example
        return kept

    def _is_its(self, value: Json) -> bool:
        return isinstance(value, str) and (value in self.requests or value == self.conversation)

    async def rewrite(self, link: Link, key: str, name: str, compressed: bool = False) -> None:
        """Apply `without` to a field of a hash, which holds lines of JSON."""
        while before := await link.call(link.redis.hget(link.key(key), name)):
            lines = (zlib.decompress(before) if compressed else before).split(b"\n")
            values = [json.loads(line) for line in lines]
            if (kept := self.without(values)) == values:
                return
            after = "\n".join(map(json.dumps, kept)).encode()
            if await swap(link, key, name, before, zlib.compress(after) if compressed else after):
                return

    async def drop_from_log(self, link: Link, key: str, id_field: str) -> int:
        """Remove the records of a `CappedLog` that are about its requests."""
        records = await link.call(link.redis.lrange(link.key(key), 0, -1))
        own = [each for each in records if self._is_its(json.loads(each).get(id_field))]
        for record in own:
            await link.call(link.redis.lrem(link.key(key), 0, record))
        return len(own)


async def swap(link: Link, key: str, name: str, before: bytes | str, after: bytes | str) -> bool:
    """Set a field of a hash, unless another process has changed it meanwhile."""
    return bool(await link.script(_SWAP)(key, name, before, after))


class StoreEraser:
    """Call `find`, then the features' erasers, then `finish`. The comparisons go last, so that an
    erasure which is cut short can be run again."""

    def __init__(self, store: Store, erasure: Erasure) -> None:
        self._store, self._link, self._erasure = store, store.link, erasure
        self._comparisons: set[tuple[str, str]] = set()  # pair and id

    async def find(self) -> None:
        """The queues are emptied first, so that no worker records anything more."""
        await self._empty_queues()
        erasure = self._erasure
        async for id, blob in self._fields("comparisons"):
            stored = json.loads(expanded(blob))
            if stored.get("conversation") == erasure.conversation:
                pair = Pair.from_json(json.dumps(stored["pair"])).id
                self._comparisons.add((pair, id))
                erasure.requests.add(id)
                erasure.pairs.add(pair)
        async for _, fields in self._entries("effects"):
            if fields.get(b"conversation", b"").decode() == erasure.conversation:
                erasure.requests.add(json.loads(fields[b"record"])["comparison"])

    async def finish(self) -> None:
        link, erasure = self._link, self._erasure
        for pair in await TimedSet(link, "pairs").newest():
            await link.call(link.redis.delete(link.key("answers:open", pair, erasure.conversation)))
            await self._examples(pair)
        await self._store.answers.fold()  # a tally spells only words that many conversations share
        for pair in await TimedSet(link, "pairs").newest():
            for name in ("tally", "named", "naming"):
                await erasure.rewrite(link, f"pair:{pair}:answers", name, name == "tally")
        async for place, fields in self._entries("effects"):
            if json.loads(fields[b"record"])["comparison"] in erasure.requests:
                erasure.erased["effect"] += await link.call(
                    link.redis.xdel(link.key("effects"), place)
                )
        for pair, id in self._comparisons:
            await link.script(_DROP_COMPARISON)(pair, id)
        erasure.erased["comparison"] += len(self._comparisons)

    async def _empty_queues(self) -> None:
        link, erasure = self._link, self._erasure
        digest, waiting = erasure.conversation.encode(), set()
        async for place, fields in self._entries("backlog"):
            entry = Entry(place, fields)
            waiting.add(entry.run_id)
            if digest in fields.get(b"record", b""):
                await self._store.backlog.skip(entry, "erased")
                self._note_queued(entry.run_id)
        async for place, fields in self._entries("set-aside"):
            if digest in fields.get(b"record", b""):
                await link.call(link.redis.xdel(link.key("set-aside"), place))
                self._note_queued(Entry(place, fields).run_id)
        drop = link.script(_DROP_QUEUED)
        for queue, order in (("archive:queue", "archive:due"), ("pauses", "pauses:order")):
            async for id, blob in self._fields(queue):
                if digest in blob.partition(b"\n")[0]:
                    await drop(queue, order, id)
                    self._note_queued(id)
        # A run does not name its conversation. Those whose request has gone serve nobody.
        before = time.time() - self._store.config.worker.run_wait
        for id in await link.call(link.redis.zrangebyscore(link.key("runs:order"), 0, before)):
            if id.decode() not in waiting:
                await drop("runs", "runs:order", id)

    def _note_queued(self, id: str) -> None:
        self._erasure.erased["queued request"] += id not in self._erasure.requests
        self._erasure.requests.add(id)

    async def _examples(self, pair: str) -> None:
        link, erasure = self._link, self._erasure
        for name, text in (await link.hash("pair", pair, "examples")).items():
            if not name.startswith(SIZES) and erasure.requests.intersection(json.loads(text)):
                await erasure.rewrite(link, f"pair:{pair}:examples", name)

    async def _entries(self, stream: str) -> AsyncIterator[tuple[str, dict[bytes, bytes]]]:
        link, after = self._link, "-"
        while page := await link.call(link.redis.xrange(link.key(stream), after, "+", _PAGE)):
            for place, fields in page:
                yield place.decode(), fields
            after = "(" + page[-1][0].decode()

    async def _fields(self, key: str) -> AsyncIterator[tuple[str, bytes]]:
        link, cursor = self._link, None
        while cursor != 0:
            scan = link.redis.hscan(link.key(key), cursor or 0, count=_PAGE)
            cursor, page = await link.call(scan)
            for name, value in page.items():
                yield name.decode(), value
