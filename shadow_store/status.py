"""What the roles tell each other: who is up, the pause switch, spend, and the log of actions."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from diffing import COUNTS_FORMAT
from shadow_core.errors import MovedOn, NewerFormatError
from shadow_core.record import Record
from shadow_core.replay import Handshake
from shadow_core.run import Run
from shadow_store import lua
from shadow_store.config import ServiceConfig
from shadow_store.link import Link, texts

# Of the keys as a whole; each record in them has a format of its own. Raise it with a migration
# after which an earlier release would misread the data: that release then refuses it.
LAYOUT_FORMAT = 1
MAX_ACTIONS = 10_000

# Reserves the next free slot, and answers how many microseconds away it is.
_RESERVE = """
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local slot = math.max(now, tonumber(redis.call('GET', P .. 'rate') or 0))
local free = slot + ARGV[1]
redis.call('SET', P .. 'rate', string.format('%.0f', free), 'PX', math.ceil((free - now) / 1000))
return slot - now
"""


# Notes when a pair was first and last seen, by Redis's clock.
_NOTE_PAIR = """
local time = redis.call('TIME')
local now = string.format('%d.%03d', time[1], time[2] / 1000)
redis.call('HSETNX', P .. 'pair:' .. ARGV[1], 'about', ARGV[2])
redis.call('HSETNX', P .. 'pair:' .. ARGV[1], 'seen_from', now)
redis.call('ZADD', P .. 'pairs', 'GT', now, ARGV[1])
"""


_END_EPOCH = """
if tonumber(redis.call('HGET', P .. 'status', 'epoch') or 0) ~= tonumber(ARGV[1]) then return 0 end
redis.call('HINCRBY', P .. 'status', 'epoch', 1)
redis.call('XADD', P .. 'actions', 'MAXLEN', '~', ARGV[3], '*', 'record', ARGV[2])
return 1
"""

_SWITCH = """
local paused, seen, action, most = unpack(ARGV)
local key = P .. 'status'
if seen ~= '' and (redis.call('HGET', key, 'switches') or '0') ~= seen then
  return redis.call('HGET', key, 'paused') == paused and 1 or 0
end
redis.call('HSET', key, 'paused', paused)
redis.call('HINCRBY', key, 'switches', 1)
redis.call('XADD', P .. 'actions', 'MAXLEN', '~', most, '*', 'record', action)
return 1
"""


@dataclass(slots=True)
class Pair(Record):
    """What evidence belongs to. Change any part and the count starts from nothing."""

    FORMAT: ClassVar[int] = 2  # an older reader would leave `counting` out of the id

    primary: str
    candidate: str
    build: str
    rules: str
    epoch: int
    counting: int = 1  # the format of its counts; the first was stored without it

    @property
    def id(self) -> str:
        parts = [self.primary, self.candidate, self.build, self.rules, self.epoch]
        parts += [self.counting] if self.counting > 1 else []
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@dataclass(slots=True)
class AgentStatus(Record):
    """The outcome of a worker's latest handshake with one agent."""

    at: float
    handshake: Handshake | None = None  # the last that succeeded
    problem: str | None = None


@dataclass(slots=True)
class Action(Record):
    """Something that a person did: accept, undo, reset, pause or resume."""

    action: str
    at: float
    by: str = ""
    note: str = ""
    pair: str | None = None
    finding: str | None = None
    covers: str = ""  # an accept's bounds, as a `diffing.Scope`; earlier releases set none


@dataclass
class Spend:
    """What one request's replays cost. `totals` are added to `State.totals`."""

    tokens: int = 0
    totals: dict[str, float] = field(default_factory=dict)

    def add(self, total: str, amount: float = 1) -> None:
        self.totals[total] = self.totals.get(total, 0) + amount

    def for_script(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "totals": self.totals, "day": _today()}


@dataclass
class State:
    paused: bool
    epoch: int
    primary_version: str | None
    rules: str | None  # the fingerprint of the workers' config
    agents: dict[str, AgentStatus]  # by side
    day: str  # in UTC, of `tokens_today`
    tokens_today: int
    workers: int
    totals: dict[str, float]  # `shadow_tokens|SIDE`, `shadow_cost|SIDE`, `limit|NAME`
    counting: int = COUNTS_FORMAT  # the format of the counts that workers last reported
    switches: int = 0  # how often it has been paused or resumed

    @property
    def counted(self) -> str:
        """Names the evidence that a reset would end."""
        candidate = self.agents.get("candidate")
        running = candidate and candidate.handshake
        parts = [self.epoch, self.primary_version, running and (running.version, running.build)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    @property
    def handshakes(self) -> list[Handshake]:
        return [status.handshake for status in self.agents.values() if status.handshake]


class Status:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.key("status")
        self._reserve = link.script(_RESERVE)
        self._note_pair = link.script(_NOTE_PAIR)

    async def read(self) -> State:
        link, day = self._link, _today()
        pipeline = link.redis.pipeline(transaction=False)
        pipeline.hgetall(self._key).get(link.key("spent", day)).hgetall(link.key("totals"))
        pipeline.zcount(link.key("workers"), time.time(), "+inf")
        raw, tokens, totals, workers = await link.call(pipeline.execute())
        fields = texts(raw)
        if int(fields.get("format", LAYOUT_FORMAT)) > LAYOUT_FORMAT:
            raise NewerFormatError(
                f"the data in Redis has format {fields['format']} and this release reads up to "
                f"{LAYOUT_FORMAT}: upgrade Shadowlane"
            )
        return State(
            paused=fields.get("paused") == "1",
            epoch=int(fields.get("epoch", 0)),
            primary_version=fields.get("primary"),
            rules=fields.get("rules"),
            agents={
                side: AgentStatus.from_json(fields[f"agent:{side}"])
                for side in link.config.sides
                if f"agent:{side}" in fields
            },
            day=day,
            tokens_today=int(tokens or 0),
            workers=workers,
            totals={key: float(value) for key, value in texts(totals).items()},
            counting=int(fields.get("counting", COUNTS_FORMAT)),
            switches=int(fields.get("switches", 0)),
        )

    async def report(
        self,
        worker: str,
        alive_seconds: float,
        agents: Mapping[str, AgentStatus],
        pair: Pair | None,
    ) -> None:
        """A worker's heartbeat, with what it found out and the pair that it is shadowing."""
        link, now = self._link, time.time()
        fields: dict[str, str | bytes] = {f"agent:{k}": v.to_json() for k, v in agents.items()}
        pipeline = link.redis.pipeline(transaction=False)
        if pair is not None:
            fields |= {"pair": pair.id, "primary": pair.primary, "rules": pair.rules}
            fields["counting"] = str(pair.counting)
            await self._note_pair(pair.id, pair.to_json())
        if fields:
            pipeline.hset(self._key, mapping=fields)
        pipeline.hsetnx(self._key, "format", LAYOUT_FORMAT)
        pipeline.zadd(link.key("workers"), {worker: now + alive_seconds})
        pipeline.zremrangebyscore(link.key("workers"), 0, now)
        await link.call(pipeline.execute())

    async def leave(self, worker: str) -> None:
        await self._link.call(self._link.redis.zrem(self._link.key("workers"), worker))

    async def set_paused(self, paused: bool, by: str, note: str = "", seen: str = "") -> None:
        """`seen` is the `State.switches` that the person was shown."""
        action = Action(_PAUSE[paused], time.time(), by, note)
        if not await self._link.script(_SWITCH)(int(paused), seen, action.to_json(), MAX_ACTIONS):
            raise MovedOn(f"someone has {'resumed' if paused else 'paused'} shadowing")

    async def reset(self, by: str, note: str = "", seen: str = "") -> int:
        """Start a new epoch, and return its number. Earlier evidence stays viewable.

        `seen` is the `State.counted` that the person was shown.
        """
        if seen:
            state = await self.read()
            if state.counted != seen or not await self.end_epoch(state.epoch, note, by):
                raise MovedOn("the evidence has been reset, or a version has changed,")
            return state.epoch + 1
        pipeline = self._link.redis.pipeline().hincrby(self._key, "epoch", 1)
        return int((await logged(self._link, pipeline, Action("reset", time.time(), by, note)))[0])

    async def end_epoch(self, epoch: int, why: str, by: str = "shadowlane") -> bool:
        """Reset, unless that epoch has ended already."""
        action = Action("reset", time.time(), by, why)
        return bool(await self._link.script(_END_EPOCH)(epoch, action.to_json(), MAX_ACTIONS))

    async def actions(self, count: int = 100) -> list[Action]:
        read = self._link.redis.xrevrange(self._link.key("actions"), count=count)
        return [Action.from_json(fields[b"record"]) for _, fields in await self._link.call(read)]

    async def add_total(self, total: str, amount: float = 1) -> None:
        await self._link.call(
            self._link.redis.hincrbyfloat(self._link.key("totals"), total, amount)
        )

    async def reserve_replay(self, rate: float) -> float:
        """Seconds to wait so that all workers together keep to `rate` a second."""
        return int(await self._reserve(max(1, round(1e6 / rate)))) / 1e6

    async def lease(self, name: str, seconds: float) -> bool:
        """True for one caller in every `seconds`, however many processes ask."""
        key, millis = self._link.key("lease", name), max(1, int(seconds * 1000))
        return bool(await self._link.call(self._link.redis.set(key, 1, nx=True, px=millis)))


_PAUSE = {True: "pause", False: "resume"}


async def logged(link: Link, pipeline: Any, action: Action) -> list[Any]:
    """Run a transaction, together with the entry that logs it."""
    pipeline.xadd(link.key("actions"), {"record": action.to_json()}, maxlen=MAX_ACTIONS)
    return list(await link.call(pipeline.execute()))


def _today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


_STALE_HANDSHAKES = 5


def pair_of(config: ServiceConfig, primary: str, candidate: Handshake | Run, epoch: int) -> Pair:
    return Pair(
        primary, candidate.version, candidate.build, config.rules_digest, epoch, COUNTS_FORMAT
    )


def stale_after(config: ServiceConfig) -> float:
    """Seconds without a heartbeat after which a worker counts as gone."""
    return max(10.0, _STALE_HANDSHAKES * config.worker.handshake_every)


_SPEND = f"{lua.SPEND}\nspend(cjson.decode(ARGV[1]))"


async def add_spend_now(link: Link, spend: Spend) -> None:
    """For replays that settle no entry of the stream: drills and smoke runs."""
    await link.script(_SPEND)(json.dumps(spend.for_script()))
