"""The pairs that wait to be drawn, in Redis. Each is a copy of its redacted comparison."""

import json
import time
import zlib
from collections.abc import Sequence

from shadow_store.stored import StoredComparison
from shadow_store.types import TimedSet
from shadowlane.config import Link
from shadowlane.review.labels.sampling import MOST_FINDINGS, Offer

PAIR_ID_LENGTH = 16  # an entry's id begins with that of its pair of versions
_WITH_POOLS = 8  # pairs of versions, the latest, that pairs can still be drawn for
_BYTES_SHARE = 16  # a pair of versions may keep this part of retention.max_bytes

_DROP = f"""
local R = P .. 'review:'
local function add_bytes(pair, bytes)
  redis.call('HINCRBY', R .. 'bytes', pair, bytes)
  redis.call('HINCRBY', P .. 'sizes', 'set-apart', bytes)
end
local function drop(id)
  local about = redis.call('HGET', R .. 'about', id)
  if not about then return end
  about = cjson.decode(about)
  local pair = string.sub(id, 1, {PAIR_ID_LENGTH})
  add_bytes(pair, -redis.call('HSTRLEN', R .. 'kept', id))
  redis.call('HDEL', R .. 'kept', id)
  redis.call('HDEL', R .. 'about', id)
  redis.call('ZREM', R .. 'ready', id)
  redis.call('ZREM', R .. 'pool:' .. pair .. ':' .. about.pool, id)
  redis.call('HDEL', R .. 'reasons', about.comparison)
end
"""

# Without a comparison in ARGV[2], it only answers whether the pool would take one.
_OFFER = f"""{_DROP}
local o = cjson.decode(ARGV[1])
local pool, pools = R .. 'pool:' .. o.pair .. ':' .. o.pool, R .. 'pools:' .. o.pair
if redis.call('HEXISTS', R .. 'labels:' .. o.pair, o.id) == 1 then return 0 end
local about = redis.call('HGET', R .. 'about', o.id)
if about then
  if redis.call('HEXISTS', R .. 'judged:' .. o.pair, o.id) == 1 then return 0 end
  redis.call('ZADD', R .. 'ready', 'GT', o.ready, o.id)
  if cjson.decode(about).place <= o.place then return 0 end
elseif redis.call('ZCARD', pool) >= o.room
    or tonumber(redis.call('HGET', R .. 'bytes', o.pair) or 0) >= o.max_bytes * 0.9 then
  local last = redis.call('ZRANGE', pool, -1, -1, 'WITHSCORES')[2]
  if last and tonumber(last) < tonumber(o.rank) then return 0 end
end
if redis.call('SISMEMBER', pools, o.pool) == 0
    and redis.call('SCARD', pools) > {MOST_FINDINGS} then return 0 end
if not ARGV[2] then return 1 end
drop(o.id)
redis.call('SADD', pools, o.pool)
redis.call('ZADD', R .. 'versions', o.ready, o.pair)
redis.call('ZADD', pool, o.rank, o.id)
redis.call('ZADD', R .. 'ready', o.ready, o.id)
redis.call('HSET', R .. 'about', o.id, ARGV[1])
redis.call('HSET', R .. 'kept', o.id, ARGV[2])
add_bytes(o.pair, #ARGV[2])
while redis.call('ZCARD', pool) > o.room or (redis.call('ZCARD', pool) > 1
    and tonumber(redis.call('HGET', R .. 'bytes', o.pair)) > o.max_bytes) do
  drop(redis.call('ZRANGE', pool, -1, -1)[1])
end
return 1
"""

# A conversation is ready once it is idle, as the gate counts it then.
_READY = """
local R, ready = P .. 'review:', {}
for _, id in ipairs(redis.call('ZRANGE', R .. 'pool:' .. ARGV[1], 0, -1)) do
  if tonumber(redis.call('ZSCORE', R .. 'ready', id)) <= tonumber(ARGV[2]) then
    ready[#ready + 1] = id
    if #ready == tonumber(ARGV[3]) then break end
  end
end
return ready
"""

_EXPIRE = f"""{_DROP}
local old = redis.call('ZRANGEBYSCORE', R .. 'ready', '-inf', ARGV[1], 'LIMIT', 0, 500)
for _, id in ipairs(old) do drop(id) end
return #old
"""

_EMPTY = f"""{_DROP}
for _, pool in ipairs(redis.call('SMEMBERS', R .. 'pools:' .. ARGV[1])) do
  for _, id in ipairs(redis.call('ZRANGE', R .. 'pool:' .. ARGV[1] .. ':' .. pool, 0, -1)) do
    drop(id)
  end
end
redis.call('DEL', R .. 'pools:' .. ARGV[1])
"""

_KEPT = "return redis.call('HGET', P .. 'review:kept', ARGV[1])"

_FORGET = """
redis.call('ZREM', P .. 'review:versions', ARGV[1])
redis.call('UNLINK', P .. 'review:judged:' .. ARGV[1], P .. 'review:said:' .. ARGV[1])
"""


class Pools:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._offer = link.script(_OFFER)

    async def would_take(self, pair_id: str, offer: Offer, ready: float) -> bool:
        """It also notes that the conversation is still going on, until `ready`."""
        return bool(await self._offer(json.dumps(self._about(pair_id, offer, ready))))

    async def offer(
        self,
        pair_id: str,
        offer: Offer,
        ready: float,
        comparison: str,
        conversation: str | None,
        stored: bytes,
    ) -> None:
        about = self._about(pair_id, offer, ready)
        about |= {"comparison": comparison, "conversation": conversation}
        await self._offer(json.dumps(about), zlib.compress(stored, 1))

    def _about(self, pair_id: str, offer: Offer, ready: float) -> dict[str, object]:
        return {
            "id": pair_id + offer.digest,
            "pair": pair_id,
            "pool": offer.pool,
            "room": offer.room,
            "place": offer.place,
            "max_bytes": self._link.config.retention.max_bytes // _BYTES_SHARE,
            "rank": str(offer.rank),  # as text, since Lua rounds a number that it passes on
            "ready": f"{ready:.3f}",
        }

    async def ready(self, pair_id: str, pool: str, most: int = 0) -> list[str]:
        """Ids, in the order in which they are drawn."""
        ids = await self._link.script(_READY)(f"{pair_id}:{pool}", time.time(), most)
        return [each.decode() for each in ids]

    async def take(self, pair_id: str, pool: str, id: str) -> None:
        """Its comparison stays until it is past retention.max_age."""
        await TimedSet(self._link, "review", "pool", pair_id, pool).drop(id)

    async def kept(self, id: str) -> StoredComparison | None:
        blob = await self._link.script(_KEPT)(id)
        return StoredComparison.from_json(zlib.decompress(blob)) if blob else None

    async def drop(self, ids: Sequence[str]) -> None:
        await self._link.script(f"{_DROP}for _, id in ipairs(ARGV) do drop(id) end")(*ids)

    async def of_conversation(self, conversation: str) -> list[str]:
        kept = await self._link.hash("review", "about")
        return [id for id, text in kept.items() if json.loads(text)["conversation"] == conversation]

    async def tidy(self) -> None:
        """Drop what is past its age, and what earlier versions no longer need."""
        link, retention = self._link, self._link.config.retention
        while await link.script(_EXPIRE)(time.time() - retention.max_age):
            pass
        pair_ids = await TimedSet(link, "review", "versions").newest()
        for pair_id in pair_ids[_WITH_POOLS:]:
            await link.script(_EMPTY)(pair_id)
        for pair_id in pair_ids[max(_WITH_POOLS, retention.max_pairs) :]:
            await link.script(_FORGET)(pair_id)
