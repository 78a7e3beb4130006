"""The stream of mirrored requests, and the ledger that accounts for each of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shadow_core.errors import RecordError
from shadow_core.traffic import Mirrored
from shadow_store import lua
from shadow_store.link import Link, StoreError, texts
from shadow_store.status import Spend

GROUP = "workers"
MAX_SET_ASIDE = 100

_PUBLISH = f"""{lua.BLOBS}{lua.SKIP}
local sender = P .. 'sender:' .. ARGV[1]
if tonumber(redis.call('GET', sender) or -1) >= tonumber(ARGV[2]) then return end
redis.call('SET', sender, ARGV[2], 'EX', 86400)
local length = redis.call('XLEN', P .. 'backlog')
local bytes = length > 0 and size_of('backlog') or 0
local seen, queued, full = 0, 0, 0
for reason, amount in pairs(cjson.decode(ARGV[3])) do
  count_skip(reason, amount, PACED)
  seen = seen + amount
end
for i = 6, #ARGV, 4 do
  local size = #ARGV[i + 1] + #ARGV[i + 2] + #ARGV[i + 3]
  if length + queued >= tonumber(ARGV[4]) or bytes + size > tonumber(ARGV[5]) then
    full = full + 1
  else
    redis.call('XADD', P .. 'backlog', '*', 'id', ARGV[i], 'record', ARGV[i + 1],
      'request', ARGV[i + 2], 'response', ARGV[i + 3])
    queued, bytes = queued + 1, bytes + size
  end
end
if full > 0 then count_skip('backlog_full', full, PACED) end
redis.call('HSET', P .. 'sizes', 'backlog', bytes)
redis.call('HINCRBY', P .. 'ledger', 'queued', queued)
redis.call('HINCRBY', P .. 'ledger', 'seen', seen + queued + full)
"""

_SKIP = f"""{lua.BLOBS}{lua.SETTLE}{lua.SKIP}{lua.SPEND}
local first = settle(ARGV[1], ARGV[2], ARGV[3])
spend(cjson.decode(ARGV[5]))
if not first then return end
count_skip(ARGV[4], 1, PACED)
if #ARGV > 5 then
  redis.call('XADD', P .. 'set-aside', 'MAXLEN', {MAX_SET_ASIDE}, '*', unpack(ARGV, 6))
end
"""

# Entries that someone trimmed or deleted leave a gap between the ledger and the stream.
_RECONCILE = f"""{lua.SKIP}
local ledger = redis.call('HMGET', P .. 'ledger', 'queued', 'settled')
local gap = (ledger[1] or 0) - (ledger[2] or 0) - redis.call('XLEN', P .. 'backlog')
if gap > 0 then
  count_skip('trimmed', gap, PACED)
  redis.call('HINCRBY', P .. 'ledger', 'settled', gap)
elseif gap < 0 then
  redis.call('HINCRBY', P .. 'ledger', 'queued', -gap)
  redis.call('HINCRBY', P .. 'ledger', 'seen', -gap)
end
"""

_OLDEST = """
local first = redis.call('XRANGE', P .. 'backlog', '-', '+', 'COUNT', 1)[1]
return {redis.call('HGETALL', P .. 'ledger'), redis.call('XLEN', P .. 'backlog'),
  first and first[1] or '', redis.call('TIME')}
"""

_IN_FLIGHT = """
local ids = {}
local pending = redis.pcall('XPENDING', P .. 'backlog', 'workers', '-', '+', 100000)
for index, entry in ipairs(pending) do ids[index] = entry[1] end
return ids
"""

_RECLAIM = """
local found = {}
for _, pending in ipairs(redis.call('XPENDING', P .. 'backlog', 'workers', 'IDLE', ARGV[2],
    '-', '+', ARGV[3])) do
  local entry = redis.call('XCLAIM', P .. 'backlog', 'workers', ARGV[1], ARGV[2], pending[1])[1]
  if entry then found[#found + 1] = {entry[1], entry[2], pending[4] + 1} end
end
for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', P .. 'backlog', 'workers')) do
  if consumer[4] == 0 and consumer[6] > 3600000 then
    redis.call('XGROUP', 'DELCONSUMER', P .. 'backlog', 'workers', consumer[2])
  end
end
return found
"""


@dataclass
class Ledger:
    """`seen` is always `compared` + `pending` + the sum of `skipped`."""

    seen: int = 0
    compared: int = 0
    pending: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    oldest_pending_seconds: float = 0.0
    now: float = field(default=0.0, compare=False)  # by Redis's clock, which every role shares


@dataclass
class Entry:
    id: str
    fields: dict[bytes, bytes]
    deliveries: int = 1

    @property
    def run_id(self) -> str:
        return self.fields.get(b"id", b"").decode(errors="replace")

    @property
    def at(self) -> float:
        """When it was queued, by Redis's clock. A gateway's own may be hours out."""
        return int(self.id.partition("-")[0]) / 1000

    @property
    def size(self) -> int:
        return sum(len(self.fields.get(name, b"")) for name in (b"record", b"request", b"response"))

    def mirrored(self) -> Mirrored:
        try:
            mirrored = Mirrored.from_json(self.fields[b"record"])
            mirrored.request.body = self.fields[b"request"]
            mirrored.response.body = self.fields[b"response"]
        except KeyError as error:
            raise RecordError(f"the stream entry has no field {error}") from None
        return mirrored


class Backlog:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._stream = link.key("backlog")
        paced = f"local PACED = {str(link.config.mirror.is_paced).lower()}\n"
        self._publish = link.script(paced + _PUBLISH)
        self._skip = link.script(f"local PACED = false\n{_SKIP}")
        self._expire = link.script(paced + _SKIP)
        self._oldest = link.script(_OLDEST)
        self._in_flight = link.script(_IN_FLIGHT)
        self._reclaim = link.script(_RECLAIM)
        self.reconcile = link.script(paced + _RECONCILE)

    async def publish(
        self, sender: str, sequence: int, entries: Sequence[Mirrored], skipped: Mapping[str, int]
    ) -> None:
        """Add a batch. Sending the same `sequence` again does nothing, so a retry is safe."""
        retention = self._link.config.retention
        fields: list[str | bytes] = []
        for entry in entries:
            # Bodies go in fields of their own, to spare them base64.
            request, response = entry.request, entry.response
            bodies, request.body, response.body = (request.body, response.body), b"", b""
            try:
                fields += (entry.id, entry.to_json(), *bodies)
            finally:
                request.body, response.body = bodies
        limits = (retention.backlog_entries, retention.backlog_bytes)
        await self._publish(sender, sequence, json.dumps(dict(skipped)), *limits, *fields)

    async def ledger(self) -> Ledger:
        flat, pending, oldest, (seconds, micros) = await self._oldest()
        counts = {key: int(value) for key, value in texts(_paired(flat)).items()}
        skipped = skips_in(counts)
        gap = counts.get("queued", 0) - counts.get("settled", 0) - pending
        if gap > 0:
            skipped["trimmed"] = skipped.get("trimmed", 0) + gap
        now = int(seconds) + int(micros) / 1e6
        age = max(0.0, now - int(oldest.split(b"-")[0]) / 1000) if oldest else 0.0
        seen = counts.get("seen", 0) + max(0, -gap)
        return Ledger(seen, counts.get("compared", 0), pending, skipped, age, now)

    async def in_flight(self) -> list[int]:
        """The place in the stream of each entry that a worker has taken and not settled."""
        return [place_in_stream(entry_id.decode()) for entry_id in await self._in_flight()]

    async def ensure_group(self) -> None:
        create = self._link.redis.xgroup_create(self._stream, GROUP, id="0", mkstream=True)
        try:
            await self._link.call(create)
        except StoreError as error:
            if "BUSYGROUP" not in str(error):
                raise

    async def take(self, consumer: str, count: int, block_seconds: float) -> list[Entry]:
        read = self._link.redis.xreadgroup(
            GROUP, consumer, {self._stream: ">"}, count=count, block=int(block_seconds * 1000) or 1
        )
        streams = await self._link.call(read)
        return [Entry(id.decode(), fields) for _, found in streams or [] for id, fields in found]

    async def reclaim(self, consumer: str, count: int, idle_seconds: float) -> list[Entry]:
        """Take over entries whose worker has stopped renewing them."""
        found = await self._reclaim(consumer, int(idle_seconds * 1000), count)
        return [Entry(id.decode(), _paired(flat), deliveries) for id, flat, deliveries in found]

    async def renew(self, consumer: str, ids: Sequence[str]) -> None:
        if ids:
            claim = self._link.redis.xclaim(self._stream, GROUP, consumer, 0, ids, justid=True)
            await self._link.call(claim)

    async def release(self, consumer: str, entry: Entry) -> None:
        """Hand an entry to the next worker at once, without using up one of its attempts."""
        claim = self._link.redis.xclaim(
            self._stream, GROUP, consumer, 0, [entry.id],
            time=1, retrycount=entry.deliveries - 1, justid=True,
        )  # fmt: skip
        await self._link.call(claim)

    async def older_than(self, seconds: float, count: int) -> list[Entry]:
        newest = max(0, int(((await self.ledger()).now - seconds) * 1000))
        found = await self._link.call(self._link.redis.xrange(self._stream, "-", newest, count))
        return [Entry(id.decode(), fields) for id, fields in found]

    async def skip(
        self, entry: Entry, reason: str, spend: Spend | None = None, set_aside: str | None = None
    ) -> None:
        """Settle an entry uncompared. With `set_aside`, keep it and that cause for a person."""
        kept = [part for pair in entry.fields.items() for part in pair] if set_aside else []
        cause = ["reason", reason, "cause", set_aside] if set_aside else []
        spent = json.dumps((spend or Spend()).for_script())
        await self._skip(entry.id, entry.size, entry.run_id, reason, spent, *cause, *kept)

    async def expire(self, entry: Entry) -> None:
        """Settle an entry that no worker took in time."""
        spent = json.dumps(Spend().for_script())
        await self._expire(entry.id, entry.size, entry.run_id, "too_old", spent)

    async def set_aside(self) -> list[dict[str, str]]:
        found = await self._link.call(self._link.redis.xrevrange(self._link.key("set-aside")))
        return [
            {
                name: fields.get(name.encode(), b"").decode(errors="replace")
                for name in ("id", "reason", "cause")
            }
            for _, fields in found
        ]


def place_in_stream(entry_id: str) -> int:
    """One number that sorts as ids do, and is small enough for Lua to hold exactly."""
    millis, _, sequence = entry_id.partition("-")
    return int(millis) * 4000 + min(int(sequence), 3999)


def skips_in(fields: Mapping[str, int | str]) -> dict[str, int]:
    return {
        key.removeprefix("skipped:"): int(value)
        for key, value in fields.items()
        if key.startswith("skipped:")
    }


def _paired(flat: list[Any]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
