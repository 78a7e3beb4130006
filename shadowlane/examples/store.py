"""The examples that the hub shows. Each source has its own room, in which the oldest go first."""

import time
from collections.abc import Iterable, Sequence

from shadow_core.errors import RecordError
from shadow_store import lua
from shadow_store.types import TimedSet
from shadowlane.config import Link
from shadowlane.examples.records import (
    MAX_EXCHANGES,
    MAX_KEPT,
    SHARE_OF_BYTES,
    SOURCES,
    Example,
    ExampleHead,
    source_of,
)
from shadowlane.examples.redacting import MAX_BYTES, packed, unpacked

# `set-apart` takes the examples' bytes out of the comparisons' room.
_SHELF = f"""{lua.BLOBS}
local name = 'examples:' .. ARGV[1]
local heads, order, left_out = P .. name .. ':heads', P .. name .. ':order', P .. name .. ':left'
local before = size_of(name)
local function drop(id)
  drop_blob(name, id)
  redis.call('HDEL', heads, id)
  redis.call('HDEL', left_out, id)
  return redis.call('ZREM', order, id)
end
local function account()
  if size_of(name) ~= before then
    redis.call('HINCRBY', P .. 'sizes', 'set-apart', size_of(name) - before)
  end
end
"""

_KEEP = f"""{_SHELF}
local id, head, blob, extend, now, room = unpack(ARGV, 2)
local earlier = extend == '1' and redis.call('HGET', heads, id)
if earlier then
  local _, parts = string.gsub(earlier, '\\n', '')
  if parts + 1 >= {MAX_EXCHANGES} or redis.call('HSTRLEN', P .. name, id) > {MAX_BYTES} then
    return redis.call('HINCRBY', left_out, id, 1)
  end
  head, blob = earlier .. '\\n' .. head, redis.call('HGET', P .. name, id) .. blob
else
  redis.call('HDEL', left_out, id)
end
put_blob(name, id, blob)
redis.call('HSET', heads, id, head)
redis.call('ZADD', order, now, id)
while redis.call('ZCARD', order) > {MAX_KEPT} or size_of(name) > tonumber(room) do
  local oldest = redis.call('ZRANGE', order, 0, 0)[1]
  if not oldest then break end
  drop(oldest)
end
account()
"""

_DROP = f"""{_SHELF}
local dropped = 0
for at = 2, #ARGV do dropped = dropped + drop(ARGV[at]) end
account()
return dropped
"""

_EXPIRE = f"""{_SHELF}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', order, '-inf', ARGV[2])) do drop(id) end
account()
"""

_GET = """
local key = P .. 'examples:' .. ARGV[1]
return {redis.call('HGET', key, ARGV[2]) or '', redis.call('HGET', key .. ':left', ARGV[2]) or 0}
"""


class Examples:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def keep(self, examples: Iterable[Example], extend: bool = False) -> None:
        """Redacts them. One replaces the example of its id, or with `extend` is added to it."""
        config, keep = self._link.config, self._link.script(_KEEP)
        room = config.retention.max_bytes * SHARE_OF_BYTES
        for example in examples:
            head, blob = packed(example, config)
            source = source_of(head.id) or ""
            await keep(source, head.id, head.to_json(), blob, int(extend), time.time(), room)

    async def get(self, id: str) -> Example | None:
        if (source := source_of(id)) is None:
            return None
        blob, left_out = await self._link.script(_GET)(source, id)
        if not blob:
            return None
        example = unpacked(blob)
        example.left_out += int(left_out)
        return example

    async def kept(self, ids: Iterable[str]) -> set[str]:
        """Those of the ids that open."""
        wanted = set(ids)
        found: set[str] = set()
        for source in filter(None, {*map(source_of, wanted)}):
            found.update(await TimedSet(self._link, "examples", source, "order").newest())
        return found & wanted

    async def listed(self, source: str, group: str = "", tag: str = "") -> list[ExampleHead]:
        """The latest conversation first, without any that a later release wrote."""
        heads = []
        for lines in (await self._link.hash("examples", source, "heads")).values():
            try:
                head, *later = map(ExampleHead.from_json, lines.encode().splitlines())
            except RecordError:
                continue
            for part in later:
                head.requests += part.requests
                head.tags = [*dict.fromkeys(head.tags + part.tags)]
                head.notes = [*dict.fromkeys(head.notes + part.notes)]
            if group in ("", head.group) and tag in ("", *head.tags):
                heads.append(head)
        return sorted(heads, key=lambda head: (-head.at, head.id))

    async def drop(self, ids: Sequence[str]) -> int:
        """Returns how many of them were kept."""
        dropped = 0
        for source in filter(None, {*map(source_of, ids)}):
            dropped += await self._link.script(_DROP)(source, *ids)
        return dropped

    async def expire(self) -> None:
        cutoff = time.time() - self._link.config.retention.max_age
        for source in SOURCES:
            await self._link.script(_EXPIRE)(source, cutoff)
