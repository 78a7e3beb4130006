"""The tally of each pair's answers.

The scripts that count a conversation also queue its answers, so each is queued once. Workers fold
the queue into one stored tally, and a reader adds whatever is still queued.
"""

import zlib

import structlog

from diffing import AnswerTally, ComparedAnswers, Theme
from shadow_core.errors import NewerFormatError, RecordError
from shadow_store.link import Link

log = structlog.get_logger()

_BATCH = 200

# Does nothing if another worker has folded since the tally was read, or the pair is gone.
_FOLD = """
local key = P .. 'pair:' .. ARGV[1] .. ':answers'
local queue = key .. ':queue'
if tonumber(redis.call('HGET', key, 'folded') or 0) ~= tonumber(ARGV[2]) then return 0 end
if tonumber(ARGV[3]) > 0 and redis.call('LLEN', queue) >= tonumber(ARGV[3]) then
  redis.call('HSET', key, 'folded', ARGV[2] + ARGV[3], 'tally', ARGV[4])
  redis.call('LTRIM', queue, ARGV[3], -1)
end
if redis.call('LLEN', queue) == 0 then redis.call('SREM', P .. 'answers:queued', ARGV[1]) end
return 1
"""


class StoredAnswers:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._fold = link.script(_FOLD)
        # A verdict is asked for far more often than a quiet pair's tally changes.
        self._latest: tuple[str, int, AnswerTally] | None = None

    async def read(self, pair_id: str) -> AnswerTally:
        """The result is shared, and must not be changed."""
        link, key = self._link, self._link.key("pair", pair_id, "answers")
        pipeline = link.redis.pipeline().hget(key, "folded").llen(f"{key}:queue")
        folded, queued = await link.call(pipeline.execute())
        if not self._latest or self._latest[:2] != (pair_id, int(folded or 0) + queued):
            tally, folded, queued = await self._with_queue(pair_id, -1)
            self._latest = pair_id, folded + queued, tally
        return self._latest[2]

    async def named(self, pair_id: str) -> list[Theme]:
        """The themes that the judge has named, and that other conversations bore out."""
        return [
            Theme.from_json(line) for line in (await self._field(pair_id, "named")).splitlines()
        ]

    async def naming(self, pair_id: str) -> bytes:
        """How far the judge has got with them, in a form of its own."""
        return await self._field(pair_id, "naming")

    async def set_named(self, pair_id: str, themes: list[Theme], naming: bytes) -> None:
        fields = {"named": b"\n".join(each.to_json() for each in themes), "naming": naming}
        key = self._link.key("pair", pair_id, "answers")
        await self._link.call(self._link.redis.hset(key, mapping=fields))

    async def _field(self, pair_id: str, name: str) -> bytes:
        key = self._link.key("pair", pair_id, "answers")
        return bytes(await self._link.call(self._link.redis.hget(key, name)) or b"")

    async def fold(self) -> None:
        link = self._link
        for name in await link.call(link.redis.smembers(link.key("answers", "queued"))):
            pair_id, queued = name.decode(), _BATCH
            while queued == _BATCH:
                tally, folded, queued = await self._with_queue(pair_id, _BATCH - 1)
                await self._fold(pair_id, folded, queued, zlib.compress(tally.to_json(), 1))

    async def _with_queue(self, pair_id: str, last: int) -> tuple[AnswerTally, int, int]:
        """The tally, how many conversations were folded before, and how many were added now."""
        link, key = self._link, self._link.key("pair", pair_id, "answers")
        pipeline = link.redis.pipeline().hmget(key, ["folded", "tally"])
        pipeline.lrange(f"{key}:queue", 0, last)
        (folded, stored), queue = await link.call(pipeline.execute())
        tally = AnswerTally.from_json(zlib.decompress(stored)) if stored else AnswerTally()
        for conversation in queue:
            try:
                tally.add([ComparedAnswers.from_json(line) for line in conversation.split(b"\n")])
            except NewerFormatError:
                raise
            except RecordError as error:
                log.warning("answers_unreadable", error=str(error))
        return tally, int(folded or 0), len(queue)
