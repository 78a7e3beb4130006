"""Captures in which the primary paused for a person, kept for the request that resumes them."""

import time
from collections.abc import Sequence

from shadow_core.capture import Captured
from shadow_store import lua
from shadow_store.link import Link

_MOST_TO_A_MARK = 20
_SHARE = 0.5  # of retention.runs_bytes, beside what the runs take

_TRIM = f"""{lua.BLOBS}
local function trim(cutoff, most)
  for _ = 1, 1000 do
    local oldest = redis.call('ZRANGE', P .. 'pauses:order', 0, 0, 'WITHSCORES')
    if #oldest == 0 then break end
    if tonumber(oldest[2]) >= tonumber(cutoff) then
      if size_of('pauses') <= tonumber(most) then break end
      limit_hit('runs_bytes')
    end
    drop_blob('pauses', oldest[1])
    redis.call('ZREM', P .. 'pauses:order', oldest[1])
  end
end
"""

_PUT = f"""{_TRIM}
local id, at = ARGV[3], ARGV[4]
redis.call('ZADD', P .. 'pauses:order', at, id)
put_blob('pauses', id, ARGV[5])
for i = 7, #ARGV do
  local key = P .. 'pauses:marked:' .. ARGV[i]
  redis.call('ZADD', key, at, id)
  redis.call('ZREMRANGEBYRANK', key, 0, -{_MOST_TO_A_MARK + 1})
  redis.call('EXPIRE', key, ARGV[6])
end
trim(ARGV[1], ARGV[2])
"""


class StoredPauses:
    """They are unredacted, so they last no longer than a request may wait in the backlog."""

    may_grow = True

    def __init__(self, link: Link) -> None:
        self._link = link
        self._put = link.script(_PUT)
        self._trim = link.script(f"{_TRIM} trim(ARGV[1], ARGV[2])")

    def _limits(self) -> tuple[float, int]:
        config = self._link.config
        return time.time() - config.worker.max_age, int(config.retention.runs_bytes * _SHARE)

    async def put(self, capture: Captured, marks: Sequence[str]) -> None:
        seen, lasts = capture.mirrored, int(self._link.config.worker.max_age) + 1
        blob = f"{seen.conversation or ''}\n".encode() + capture.pack()  # for an erasure to find
        await self._put(*self._limits(), seen.id, seen.at, blob, lasts, *marks)

    async def trim(self) -> None:
        await self._trim(*self._limits())

    async def marked(self, marks: Sequence[str]) -> list[tuple[str, float]]:
        link, pipeline = self._link, self._link.redis.pipeline()
        for mark in marks:
            pipeline.zrange(link.key("pauses", "marked", mark), 0, -1, withscores=True)
        found = await link.call(pipeline.execute())
        return [(each.decode(), at) for marked in found for each, at in marked]

    async def get(self, capture_id: str) -> Captured | None:
        link = self._link
        blob = await link.call(link.redis.hget(link.key("pauses"), capture_id))
        return Captured.unpack(blob.partition(b"\n")[2]) if blob else None
