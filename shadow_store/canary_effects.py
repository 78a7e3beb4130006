"""The writes that canaries really made, and what is known to be missing from them."""

import json
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass

from shadow_store.link import Link
from shadow_store.stored import Effect
from shadow_store.types import Fields, TimedSet

STREAM = "canary:effects"

_PAGE = 500
_MAX_ROLLOUTS = 100
_ERASED = "erased|"  # in a tally, before the number of a write
_REMEMBERED_RUNS = 20_000  # an exporter repeats only its latest batch

_ADD = f"""
local rollout, run, conversation, most, amounts = unpack(ARGV)
local seen, tally = P .. 'canary:effects:runs', P .. 'canary:tally:' .. rollout
local time = redis.call('TIME')
if redis.call('ZADD', seen, 'NX', time[1] + time[2] / 1000000, run) == 0 then return end
redis.call('ZREMRANGEBYRANK', seen, 0, -{_REMEMBERED_RUNS + 1})
redis.call('EXPIRE', seen, 86400)
redis.call('ZADD', P .. 'canary:tallies', time[1], rollout)
for name, amount in pairs(cjson.decode(amounts)) do redis.call('HINCRBY', tally, name, amount) end
for at = 6, #ARGV do
  local place = redis.call('XADD', P .. '{STREAM}', 'MAXLEN', most, '*', 'record', ARGV[at],
    'conversation', conversation, 'rollout', rollout,
    'number', redis.call('HINCRBY', tally, 'writes', 1))
  redis.call('HSETNX', tally, 'first', place)
  redis.call('HSET', tally, 'last', place)
end
"""


@dataclass(slots=True)
class CanaryEffect(Effect):
    """A write that a canary attempted for real. `comparison` is the id of its example."""

    rollout: str = ""
    stage: str = ""
    conversation: str = ""  # the digest of its key


@dataclass
class Tally:
    """One rollout's counts."""

    writes: int = 0
    dropped: int = 0  # the oldest writes, which retention has taken
    erased: int = 0
    cut: int = 0  # writes whose arguments or result were too long
    sent: int = 0  # requests that the canary was asked to record
    runs: int = 0  # that the hub has received
    partial: int = 0  # runs that a recording limit cut short
    unrecorded: int = 0  # excluded requests and WebSockets, which may have written

    def gaps(self) -> list[str]:
        """Each way in which the kept writes may be fewer than those that were made."""
        missing = max(0, self.sent - self.runs)
        reasons = (
            (self.dropped, "oldest writes that are no longer kept"),
            (self.erased, "writes that were erased with their conversations"),
            (self.cut, "writes cut to `retention.max_effect_text`"),
            (missing, "requests whose run has not reached the hub, so their writes are unknown"),
            (self.partial, "runs that were recorded only in part"),
            (self.unrecorded, "excluded requests and WebSockets, which are not recorded"),
        )
        return [f"{what}: {count:,}" for count, what in reasons if count]


class CanaryEffects:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.key(STREAM)
        self._rollouts = TimedSet(link, "canary", "tallies")

    async def add_run(
        self,
        rollout: str,
        conversation: str,
        run_id: str,
        effects: Sequence[CanaryEffect],
        amounts: Mapping[str, int],
    ) -> None:
        """Once, however often the run is delivered. `amounts` are added to the tally."""
        most = self._link.config.retention.max_effects
        records = (each.to_json() for each in effects)
        counted = json.dumps({"runs": 1, **amounts})
        await self._link.script(_ADD)(rollout, run_id[:16], conversation, most, counted, *records)

    async def count(self, rollout: str, amounts: Mapping[str, int]) -> None:
        await self._rollouts.add(rollout, time.time())
        await Fields(self._link, "canary", "tally", rollout).add_all(amounts)

    async def counts(self, rollout: str, prefix: str) -> dict[str, int]:
        """Those whose names begin with `prefix`, without it."""
        stored = await self._link.hash("canary", "tally", rollout)
        return {k.removeprefix(prefix): int(v) for k, v in stored.items() if k.startswith(prefix)}

    async def tally(self, rollout: str) -> Tally:
        stored = await self._link.hash("canary", "tally", rollout)
        tally = Tally(**{name: int(stored.get(name, 0)) for name in vars(Tally())})
        gap = tally.writes  # before the oldest that is kept
        if tally.writes:
            async for _, fields in self._entries(stored["first"], stored["last"], 10):
                if fields[b"rollout"].decode() == rollout:
                    gap = int(fields[b"number"]) - 1
                    break
        tally.dropped = gap
        erased = (int(name.removeprefix(_ERASED)) for name in stored if name.startswith(_ERASED))
        for number in erased:
            tally.erased += 1
            tally.dropped -= number <= gap
        return tally

    async def latest(
        self, since: float | None = None, before: str | None = None
    ) -> AsyncIterator[tuple[str, Effect]]:
        """Each write recorded after `since`, the latest first, with its place in the log."""
        link, newest = self._link, f"({before}" if before else "+"
        oldest = "-" if since is None else str(max(0, int(since * 1000)))
        while page := await link.call(link.redis.xrevrange(self._key, newest, oldest, _PAGE)):
            for place, fields in page:
                yield place.decode(), CanaryEffect.from_json(fields[b"record"])
            newest = "(" + page[-1][0].decode()

    async def rollouts(self) -> list[str]:
        """Those whose canary has served anyone, the latest first."""
        return await self._rollouts.newest(_MAX_ROLLOUTS)

    async def erase(self, conversation: str) -> int:
        link, erased = self._link, 0
        async for place, fields in self._entries("-", "+", _PAGE):
            if fields[b"conversation"].decode() == conversation:
                name = _ERASED + fields[b"number"].decode()
                await self.count(fields[b"rollout"].decode(), {name: 1})
                erased += await link.call(link.redis.xdel(self._key, place))
        return erased

    async def _entries(
        self, start: str, end: str, size: int
    ) -> AsyncIterator[tuple[str, dict[bytes, bytes]]]:
        while page := await self._link.call(self._link.redis.xrange(self._key, start, end, size)):
            for place, fields in page:
                yield place.decode(), fields
            start = "(" + page[-1][0].decode()
