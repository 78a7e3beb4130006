"""Captures on their way to the archive's files. They wait in Redis, so a crash loses none.

A capture joins the queue before its entry leaves the backlog, and leaves the queue once its file is
written. The queue is bounded: a capture that finds it full waits in the backlog, or is missed.

A queued capture is mostly its run, which Redis has already. So the worker sends only what the run
lacks, and Redis adds its own copy. A blob is a line, `SIZE LENGTH [ABOUT]`, then LENGTH bytes that
expand to the capture's SIZE with the run as their dictionary, and then the run.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from shadow_store import lua
from shadow_store._runs import StoredRun
from shadow_store.archive.files import Batch, Filed
from shadow_store.backlog import Entry
from shadow_store.compression import compressed, expanded
from shadow_store.link import Link

# After a delete, even of nothing, Redis lets a script go on though it is out of memory.
_ROOM = "redis.call('HDEL', P .. 'archive', '')\n"
_NOW = "local now = tonumber(redis.call('TIME')[1])\n"

_RUN_HAS_GONE = -1

# `archive:offered` holds the backlog's entries that were dealt with, so that each counts once.
_OFFER = f"""{lua.BLOBS}
if redis.call('ZSCORE', P .. 'archive:offered', ARGV[1]) then return end
local missed, queued, blob = ARGV[2], size_of('archive:queue'), ARGV[5]
if ARGV[6] then
  local run = redis.call('HGET', P .. 'runs', ARGV[4])
  if not run or redis.sha1hex(run) ~= ARGV[6] then return {_RUN_HAS_GONE} end
  blob = blob .. run
end
if missed == '' and queued > 0 and queued + #blob > tonumber(ARGV[3]) then
  return tonumber(redis.call('HGET', P .. 'archive', 'written') or 0)
end
redis.call('ZADD', P .. 'archive:offered', string.match(ARGV[1], '^%d+'), ARGV[1])
if missed == '' then
  put_blob('archive:queue', ARGV[4], blob)
  redis.call('ZADD', P .. 'archive:due', 0, ARGV[4])
elseif missed ~= 'unwanted' then
  redis.call('HINCRBY', P .. 'archive', 'missed:' .. missed, 1)
  redis.call('HINCRBY', P .. 'archive', 'unfiled_misses', 1)
end
"""

_TAKE = f"""{_ROOM}{_NOW}
local blobs, size = {{}}, 0
for _, id in ipairs(redis.call('ZRANGEBYSCORE', P .. 'archive:due', 0, now, 'LIMIT', 0, 5000)) do
  if size >= tonumber(ARGV[1]) then break end
  local blob = redis.call('HGET', P .. 'archive:queue', id)
  if blob then
    redis.call('ZADD', P .. 'archive:due', now + ARGV[2], id)
    blobs[#blobs + 1], size = blob, size + (string.match(blob, '^%d+') or #blob)
  else
    redis.call('ZREM', P .. 'archive:due', id)
  end
end
local missed = #blobs > 0 and tonumber(redis.call('HGET', P .. 'archive', 'unfiled_misses')) or 0
if missed > 0 then redis.call('HDEL', P .. 'archive', 'unfiled_misses') end
return {{missed, blobs}}
"""

_DONE = f"""{lua.BLOBS}
redis.call('HDEL', P .. 'archive', 'problem')
local written = 0
for _, id in ipairs(ARGV) do
  written = written + redis.call('ZREM', P .. 'archive:due', id)
  drop_blob('archive:queue', id)
end
redis.call('HINCRBY', P .. 'archive', 'written', written)
"""

_GIVE_BACK = f"""{_ROOM}
redis.call('HSET', P .. 'archive', 'problem', ARGV[1])
redis.call('HINCRBY', P .. 'archive', 'unfiled_misses', ARGV[2])
for i = 3, #ARGV do redis.call('ZADD', P .. 'archive:due', 'XX', 0, ARGV[i]) end
"""

_LINGERING = f"""{_NOW}
local first = redis.call('XRANGE', P .. 'backlog', '-', '+', 'COUNT', 1)[1]
local settled = math.min(first and string.match(first[1], '^%d+') or math.huge, now * 1000)
redis.call('ZREMRANGEBYSCORE', P .. 'archive:offered', 0, string.format('%.0f', settled - 120000))
local after = redis.call('HGET', P .. 'archive', 'swept') or '0-0'
local newest = string.format('%.0f', (now - ARGV[1]) * 1000)
local entries = redis.call('XRANGE', P .. 'backlog', '(' .. after, newest, 'COUNT', ARGV[2])
local found = {{}}
for _, entry in ipairs(entries) do
  if not redis.call('ZSCORE', P .. 'archive:offered', entry[1]) then found[#found + 1] = entry end
end
if #entries > 0 then redis.call('HSET', P .. 'archive', 'swept', entries[#entries][1]) end
return {{#entries, found}}
"""
_SWEPT_AT_ONCE = 50


@dataclass
class ArchiveStatus:
    written: int = 0
    evicted: int = 0  # deleted before their age, to stay under archive.max_bytes
    missed: dict[str, int] = field(default_factory=dict)  # by reason
    waiting: int = 0
    size: int | None = None  # of the files, when they were last tidied
    problem: str | None = None  # why the last write failed


def _blob(capture: Filed, like: bytes = b"") -> bytes:
    own, about = compressed(capture.packed, like), json.dumps(capture[:-1]).encode()
    return b"%d %d %b\n%b" % (len(capture.packed), len(own), about, own)


def queued_capture(blob: bytes) -> Filed:
    about, _, packed = blob.partition(b"\n")
    if not about.startswith(b"["):  # as it does where an earlier release queued it, uncompressed
        _, length, about = about.split(b" ", 2)
        packed = expanded(packed[: int(length)], like=expanded(packed[int(length) :]))
    return Filed._make((*json.loads(about), packed))


class ArchiveQueue:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.key("archive")
        self._offer = link.script(_OFFER)
        self._take = link.script(_TAKE)
        self._done = link.script(_DONE)
        self._give_back = link.script(_GIVE_BACK)
        self._lingering = link.script(_LINGERING)

    async def offer(
        self, entry: Entry, capture: Filed, queue_bytes: int, run: StoredRun | None = None
    ) -> int | None:
        """If there is no room, the number written so far, which shows whether the queue moves."""
        head = entry.id, "", queue_bytes, capture.id
        written: int | None = _RUN_HAS_GONE
        if run and run.id == capture.id:
            digest = hashlib.sha1(run.blob, usedforsecurity=False).hexdigest()
            written = await self._offer(*head, _blob(capture, like=run.json), digest)
        if written == _RUN_HAS_GONE:
            written = await self._offer(*head, _blob(capture))
        return written

    async def pass_over(self, entry: Entry, missed: str | None) -> None:
        """An entry gives no capture. `missed` says why, unless it was never meant to."""
        await self._offer(entry.id, missed or "unwanted")

    async def count_missed(self, reason: str, count: int) -> None:
        pipeline = self._link.redis.pipeline().hincrby(self._key, f"missed:{reason}", count)
        await self._link.call(pipeline.hincrby(self._key, "unfiled_misses", count).execute())

    async def take(self, most_bytes: int, claim_seconds: float) -> Batch:
        """Up to one file of captures, which go to another worker if this one does not finish."""
        missed, blobs = await self._take(most_bytes, claim_seconds)
        return Batch(sorted(map(queued_capture, blobs), key=lambda each: each.at), missed)

    async def done(self, batch: Batch) -> None:
        await self._done(*(each.id for each in batch.captures))

    async def give_back(self, batch: Batch, problem: str) -> None:
        await self._give_back(problem, batch.missed, *(each.id for each in batch.captures))

    async def lingering(self, seconds: float) -> tuple[list[Entry], bool]:
        """Entries that no worker has read after `seconds`, each once; and if there may be more."""
        seen, found = await self._lingering(seconds, _SWEPT_AT_ONCE)
        fields = ((id, zip(flat[::2], flat[1::2], strict=True)) for id, flat in found)
        return [Entry(id.decode(), dict(pairs)) for id, pairs in fields], seen == _SWEPT_AT_ONCE

    async def tidied(self, sizes: Sequence[int], evicted: int) -> None:
        pipeline = self._link.redis.pipeline().hincrby(self._key, "evicted", evicted)
        await self._link.call(pipeline.hset(self._key, "size", sum(sizes)).execute())

    async def status(self) -> ArchiveStatus:
        link = self._link
        fields = await link.hash("archive")
        return ArchiveStatus(
            int(fields.get("written", 0)),
            int(fields.get("evicted", 0)),
            {k.removeprefix("missed:"): int(v) for k, v in fields.items() if "missed:" in k},
            await link.call(link.redis.zcard(link.key("archive", "due"))),
            int(fields["size"]) if "size" in fields else None,
            fields.get("problem"),
        )
