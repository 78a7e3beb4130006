"""Samples that wait for the judge, its budget, and what it has said."""

import json
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shadow_core.record import Record
from shadow_store import lua
from shadow_store.types import CappedLog, Fields, TimedSet
from shadowlane.config import Link, Store
from shadowlane.examples.records import Example
from shadowlane.examples.store import Examples
from shadowlane.judge.config import JudgeConfig

_KEEP_SECONDS = 86400  # for samples and recent scores, should the judge be turned off

# Keeps one sample per conversation: its nth request takes the place with a chance of 1 in n.
_OFFER = f"""
local name, sample, due, most, luck = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local waiting, samples, seen = P .. 'judge:waiting', P .. 'judge:samples', P .. 'judge:seen'
if not redis.call('ZSCORE', waiting, name) and redis.call('ZCARD', waiting) >= tonumber(most) then
  redis.call('HINCRBYFLOAT', P .. 'judge:totals', 'samples|queue_full', 1)
  return
end
if luck * redis.call('HINCRBY', seen, name, 1) < 1 then
  redis.call('HSET', samples, name, sample)
end
redis.call('ZADD', waiting, 'GT', due, name)
for _, key in ipairs({{waiting, samples, seen}}) do redis.call('EXPIRE', key, {_KEEP_SECONDS}) end
"""

# A claimed sample stays, and falls due again, so a job that dies loses nothing.
_CLAIM = """
local name = redis.call('ZRANGEBYSCORE', P .. 'judge:waiting', '-inf', ARGV[1], 'LIMIT', 0, 1)[1]
if not name then return nil end
redis.call('ZADD', P .. 'judge:waiting', ARGV[2], name)
return {name, redis.call('HGET', P .. 'judge:samples', name) or ''}
"""

_SPEND = f"""
local key = P .. 'judge:spent:' .. ARGV[1]
if ARGV[3] and (redis.call('GET', key) or 0) + ARGV[2] > tonumber(ARGV[3]) then
  redis.call('SET', key .. ':refused', ARGV[3], 'EX', {_KEEP_SECONDS})
  return 0
end
redis.call('INCRBY', key, ARGV[2])
redis.call('EXPIRE', key, {2 * _KEEP_SECONDS})
return 1
"""

_SPENT = """
local key = P .. 'judge:spent:' .. ARGV[1]
return redis.call('MGET', key, key .. ':refused')
"""

# A sample may be judged twice, and is counted once.
_FINISH = f"""{lua.CAPPED_LOG}
local name = ARGV[1]
if redis.call('ZREM', P .. 'judge:waiting', name) == 0 then return 0 end
redis.call('HDEL', P .. 'judge:samples', name)
redis.call('HDEL', P .. 'judge:seen', name)
for total, amount in pairs(cjson.decode(ARGV[2])) do
  redis.call('HINCRBYFLOAT', P .. 'judge:totals', total, amount)
end
for side, scored in pairs(cjson.decode(ARGV[3])) do
  local key = P .. 'judge:recent:' .. side
  add_to_log(key, scored, ARGV[4])
  redis.call('EXPIRE', key, {_KEEP_SECONDS})
end
return 1
"""


@dataclass(slots=True)
class JudgedScore(Record):
    """One answer's scores, from 1 to 5. A criterion that is absent is unknown."""

    id: str
    at: float
    version: str
    build: str
    scores: dict[str, int]
    example: str | None = None  # the id of the conversation that was scored


@dataclass
class Judgement:
    """All that judging one sample adds to the store."""

    totals: dict[str, float] = field(default_factory=dict)
    scored: dict[str, JudgedScore] = field(default_factory=dict)  # by side
    examples: list[Example] = field(default_factory=list)

    def add(self, *parts: object, amount: float = 1) -> None:
        total = "|".join(map(str, parts))
        self.totals[total] = self.totals.get(total, 0) + amount


@dataclass
class Quality:
    """The recent scores of one side's current build, on one criterion."""

    side: str
    version: str
    criterion: str
    mean: float
    scored: int
    is_low: bool
    worst: list[str]  # ids of examples, or of comparisons where a score has no example
    group: str  # of the examples of all these scores


@dataclass
class JudgeState:
    waiting: int
    tokens_today: int
    budget_spent: bool  # a sample was turned away today, under the present budget
    totals: Mapping[str, float]


class Judgements:
    def __init__(self, link: Link, config: JudgeConfig) -> None:
        self._link = link
        self._config = config
        self._offer = link.script(_OFFER)
        self._claim = link.script(_CLAIM)
        self._spend = link.script(_SPEND)
        self._finish = link.script(_FINISH)

    async def offer(self, name: str, sample: bytes, wait: float) -> None:
        due = time.time() + wait
        await self._offer(name, sample, due, self._config.max_waiting, random.random())

    async def claim(self, seconds: float) -> tuple[str, bytes] | None:
        now = time.time()
        claimed = await self._claim(now, now + seconds)
        return claimed and (claimed[0].decode(), claimed[1])

    async def reserve(self, tokens: int) -> str | None:
        """The day whose budget had room for `tokens`, or None."""
        day = _today()
        return day if await self._spend(day, tokens, self._config.tokens_per_day) else None

    async def settle(self, day: str, difference: int) -> None:
        await self._spend(day, difference)

    async def finish(self, name: str, outcome: Judgement) -> bool:
        scored = {side: each.to_json().decode() for side, each in outcome.scored.items()}
        totals = json.dumps(outcome.totals)
        return bool(await self._finish(name, totals, json.dumps(scored), self._config.window))

    async def add_totals(self, outcome: Judgement) -> None:
        await Fields(self._link, "judge", "totals").add_all(outcome.totals)

    async def state(self) -> JudgeState:
        link = self._link
        waiting = await TimedSet(link, "judge", "waiting").size()
        spent, refused_at = await link.script(_SPENT)(_today())
        totals = {key: float(value) for key, value in (await link.hash("judge", "totals")).items()}
        budget_spent = int(refused_at or 0) >= self._config.tokens_per_day
        return JudgeState(waiting, int(spent or 0), budget_spent, totals)

    async def quality(self) -> list[Quality]:
        config, link = self._config, self._link
        qualities = []
        for side in config.scored_sides:
            stored = await CappedLog(link, JudgedScore, "judge", "recent", side).newest(
                config.window
            )
            recent = [
                each
                for each in stored
                if (each.version, each.build) == (stored[0].version, stored[0].build)
                and each.at > time.time() - _KEEP_SECONDS
            ]
            for name in config.criteria:
                known = sorted(
                    (each.scores[name], each.example or each.id)
                    for each in recent
                    if name in each.scores
                )
                if known:
                    mean = sum(score for score, _ in known) / len(known)
                    enough = len(known) >= min(config.min_scored, config.window)
                    is_low = enough and mean < config.low_score
                    worst, latest = [id for _, id in known[:3]], stored[0]
                    group = group_of(side, latest.version, latest.build)
                    qualities.append(
                        Quality(side, latest.version, name, mean, len(known), is_low, worst, group)
                    )
        return qualities


async def still_kept(store: Store, ids: Sequence[str]) -> list[str]:
    """Those of a quality's `worst` that open."""
    examples = await Examples(store.link).kept(ids)
    return [id for id in ids if id in examples or await store.comparisons.get([id])]


def group_of(side: str, version: str, build: str) -> str:
    return f"{side}/{version}/{build}"


def _today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())
