"""The primary's runs, from their arrival at the hub until they are compared."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from shadow_core.replay import Handshake
from shadow_core.run import Run
from shadow_store import lua
from shadow_store.compression import compressed, expanded
from shadow_store.link import Link
from shadow_store.types import Latest

_SENDER_SECONDS = 60

# A write comes before any delete, so that Redis refuses the whole script when it is out of memory.
_PUT = f"""{lua.BLOBS}
for i = 5, #ARGV, 2 do
  redis.call('ZADD', P .. 'runs:order', ARGV[1], ARGV[i])
  put_blob('runs', ARGV[i], ARGV[i + 1])
end
for _ = 1, 1000 do
  local oldest = redis.call('ZRANGE', P .. 'runs:order', 0, 0, 'WITHSCORES')
  if #oldest == 0 then break end
  if tonumber(oldest[2]) >= tonumber(ARGV[2]) then
    if size_of('runs') <= tonumber(ARGV[3]) then break end
    limit_hit('runs_bytes')
    redis.call('ZADD', P .. 'runs:evicted', ARGV[1], oldest[1])
  end
  drop_blob('runs', oldest[1])
  redis.call('ZREM', P .. 'runs:order', oldest[1])
end
redis.call('ZREMRANGEBYSCORE', P .. 'runs:evicted', 0, ARGV[2])
-- As many as the backlog holds, and the oldest, since a full backlog refuses the newest.
redis.call('ZREMRANGEBYRANK', P .. 'runs:evicted', ARGV[4], -1)
"""


class StoredRun(NamedTuple):
    id: str
    blob: bytes  # as Redis has it
    json: bytes


class Runs:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._put = link.script(_PUT)
        self.last_read: StoredRun | None = None  # for the archive's queue, which builds on it

    async def put(self, runs: Sequence[Run]) -> None:
        """Keep `runs`, and drop those that waited too long for a request that never came."""
        config, now = self._link.config, time.time()
        fields = [part for run in runs for part in (run.id, compressed(run.to_json()))]
        limits = config.retention.runs_bytes, config.retention.backlog_entries
        await self._put(now, now - config.worker.max_age, *limits, *fields)

    async def was_evicted(self, run_id: str) -> bool:
        """Whether it arrived, and was dropped to stay under `retention.runs_bytes`."""
        key = self._link.key("runs", "evicted")
        return await self._link.call(self._link.redis.zscore(key, run_id)) is not None

    async def note_sender(self, agent: Handshake) -> None:
        key = self._link.key("mirroring")
        await self._link.call(self._link.redis.set(key, agent.to_json(), ex=_SENDER_SECONDS))

    async def last_sender(self) -> Handshake | None:
        """The primary that has lately sent captures of its own, if there is one."""
        return await Latest(self._link, Handshake, "mirroring").get()

    async def get(self, run_id: str) -> Run | None:
        if not (
            blob := await self._link.call(self._link.redis.hget(self._link.key("runs"), run_id))
        ):
            return None
        self.last_read = StoredRun(run_id, blob, expanded(blob))
        return Run.from_json(self.last_read.json)
