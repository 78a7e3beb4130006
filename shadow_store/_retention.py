"""Drops what is past its age or count."""

import contextlib
import time

from shadow_store import lua
from shadow_store.link import Link, StoreError
from shadow_store.recording import EVICT, TIMELINES
from shadow_store.types import TimedSet

_PAIR_KEYS = (
    *("counts", "sums", "tools", "findings", "shown", "examples", "accepted", "all", "differing"),
    *("code", "prompts", "requests", "open", "pace", "pace:in", "pace:out"),
    *("answers", "answers:queue"),
    *(f"timeline:{step}" for step in TIMELINES),
)

# Works in slices, so that Redis serves others in between. Answers 1 if there is more to do.
_EXPIRE = f"""{lua.BLOBS}{EVICT}
local more = 0
for _, queue in ipairs({{P .. 'comparisons:same', P .. 'comparisons:differing'}}) do
  local old = redis.call('ZCOUNT', queue, '-inf', ARGV[1])
  for _ = 1, math.min(old, 1000) do evict(queue) end
  if old > 1000 then more = 1 end
end
-- Copies that are kept for other uses, such as labels, take their room from the comparisons.
fit(ARGV[2] - math.min(size_of('set-apart'), ARGV[2] / 2))
for _, stream in ipairs({{'effects', 'canary:effects', 'set-aside'}}) do
  redis.call('XTRIM', P .. stream, 'MINID', ARGV[3])
end
return more
"""

_TRIM_TIMELINE = """
local key = P .. 'pair:' .. ARGV[1] .. ':timeline:' .. ARGV[2]
local last = redis.call('HGET', P .. 'pair:' .. ARGV[1], 'last_at')
for _, field in ipairs(last and redis.call('HKEYS', key) or {}) do
  if tonumber(string.match(field, '^%d+')) < last - ARGV[2] * ARGV[3] then
    redis.call('HDEL', key, field)
  end
end
"""

# The embedded Valkey's file holds every request until it is rewritten. By itself Valkey does that
# only past 64 MB, which on light traffic may be never.
_REWRITE_SECONDS = 3600
_REWRITE_IS_DUE = """
local last = tonumber(redis.call('GET', P .. 'rewritten'))
if last and last > ARGV[1] - ARGV[2] then return 0 end
redis.call('SET', P .. 'rewritten', ARGV[1])
return last and 1 or 0
"""


class Retention:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._expire = link.script(_EXPIRE)
        self._rewrite_is_due = link.script(_REWRITE_IS_DUE)
        self._trim_timeline = link.script(_TRIM_TIMELINE)

    async def enforce(self) -> None:
        link, retention = self._link, self._link.config.retention
        cutoff = max(0.0, time.time() - retention.max_age)
        while await self._expire(cutoff, retention.max_bytes, int(cutoff * 1000)):
            pass
        if link.config.redis_url is None and await self._rewrite_is_due(
            time.time(), _REWRITE_SECONDS
        ):
            with contextlib.suppress(StoreError):  # one is under way
                await link.call(link.redis.bgrewriteaof())
        pair_ids = await TimedSet(link, "pairs").newest()
        for pair_id in pair_ids[: retention.max_pairs]:
            for step, points in TIMELINES.items():
                await self._trim_timeline(pair_id, step, points)
        for pair_id in pair_ids[retention.max_pairs :]:
            key = link.key("pair", pair_id)
            pipeline = link.redis.pipeline().zrem(link.key("pairs"), pair_id)
            pipeline.unlink(key, *(f"{key}:{part}" for part in _PAIR_KEYS))
            await link.call(
                pipeline.hincrbyfloat(link.key("totals"), "limit|max_pairs", 1).execute()
            )
