"""The examples that the hub shows. Each source has its own room, in which the oldest go first."""

import json
import re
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

_MAX_PINNED = 100
_DIGEST = re.compile("[0-9a-f]{24}")

# `set-apart` takes the examples' bytes out of the comparisons' room.
_SHELF = f"""{lua.BLOBS}
local name = 'examples:' .. ARGV[1]
local heads, order, left_out = P .. name .. ':heads', P .. name .. ':order', P .. name .. ':left'
local pinned = P .. name .. ':pinned'
local before = size_of(name)
local function drop(id)
  drop_blob(name, id)
  redis.call('HDEL', heads, id)
  redis.call('HDEL', left_out, id)
  redis.call('ZREM', pinned, id)
  return redis.call('ZREM', order, id)
end
local function account()
  if size_of(name) ~= before then
    redis.call('HINCRBY', P .. 'sizes', 'set-apart', size_of(name) - before)
  end
end
"""

_KEEP = f"""{_SHELF}
local id, head, blob, extend, now, room, request = unpack(ARGV, 2)
local earlier = extend == '1' and redis.call('HGET', heads, id)
if earlier then
  local _, parts = string.gsub(earlier, '\\n', '')
  -- A request may come in two parts, and counts once: only a new one begins with a line feed.
  local is_known = string.find(earlier, request, 1, true)
  local is_full = parts + 1 >= {MAX_EXCHANGES} and not is_known
  if is_full or redis.call('HSTRLEN', P .. name, id) > {MAX_BYTES} then
    local count, last = string.match(redis.call('HGET', left_out, id) or '0', '^(%d+) ?(.*)')
    if is_known or last == request then return end
    return redis.call('HSET', left_out, id, (count + 1) .. ' ' .. request)
  end
  head = earlier .. (is_known and '\\r' or '\\n') .. head
  blob = redis.call('HGET', P .. name, id) .. blob
else
  redis.call('HDEL', left_out, id)
end
put_blob(name, id, blob)
redis.call('HSET', heads, id, head)
redis.call('ZADD', order, now, id)
while redis.call('ZCARD', order) > {MAX_KEPT} or size_of(name) > tonumber(room) do
  local first = redis.call('ZRANGE', order, 0, redis.call('ZCARD', pinned))
  local oldest = first[1]
  if not oldest then break end
  for _, each in ipairs(first) do
    if not redis.call('ZSCORE', pinned, each) then
      oldest = each
      break
    end
  end
  drop(oldest)
end
account()
"""

_PIN = f"""{_SHELF}
for at = 3, #ARGV do
  if redis.call('ZSCORE', order, ARGV[at]) then redis.call('ZADD', pinned, ARGV[2], ARGV[at]) end
end
redis.call('ZREMRANGEBYRANK', pinned, 0, -{_MAX_PINNED + 1})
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
local left_out = redis.call('HGET', key .. ':left', ARGV[2]) or '0'
return {redis.call('HGET', key, ARGV[2]) or '', string.match(left_out, '^%d+')}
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
            request = json.dumps(example.exchanges[-1].id if example.exchanges else "")
            now = time.time()
            await keep(source, head.id, head.to_json(), blob, int(extend), now, room, request)

    async def pin(self, source: str, ids: Iterable[str]) -> None:
        """These are the last to make room for others. Their age still ends them."""
        await self._link.script(_PIN)(source, time.time(), *ids)

    async def get(self, id: str) -> Example | None:
        """A conversation's digest, as a rollback's reason names it, gives the canary's latest."""
        if _DIGEST.fullmatch(id):
            id = next((h.id for h in await self.listed("canary") if h.conversation == id), id)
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
                head.requests = [*dict.fromkeys(head.requests + part.requests)]
                head.said = head.said or part.said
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
