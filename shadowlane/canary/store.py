"""The rollout, its transitions, and the conversations that it is judged on."""

import heapq
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from shadow_store import lua
from shadow_store.status import MAX_ACTIONS, Action
from shadow_store.types import CappedLog, Fields, Table
from shadowlane.canary.records import (
    ARGUMENT,
    MAX_ARGUMENTS,
    CanaryObservation,
    Counts,
    Examples,
    Progress,
    Rollout,
    Transition,
)
from shadowlane.config import Link

MAX_TRANSITIONS = 1000
_EXAMPLES = 3
_MAX_EXAMPLE_NAMES = 500
_MAX_HASHED_NAMES = 400  # of those: an argument with many values must leave room for the rest
_CLOSE_BATCH = 500
_MAX_SUMS = 2000  # of a conversation, past which it takes no further trait of an argument
_MAX_OPEN = 2000  # conversations whose writes and answers are judged before they go idle
_MAX_RUN_IDS = 20  # per conversation; an exporter repeats only its latest batch
_MAX_IDLE_PERIODS = 6  # a conversation that never goes idle is counted after this many

OutcomeResult = Literal["counted", "duplicate", "not_judged"]

_KEYS = """
local STATE, COUNTS = P .. 'canary', P .. 'canary:counts'
local CONVERSATIONS = P .. 'canary:conversations'
local OPEN, CLOSED = P .. 'canary:open', P .. 'canary:closed'
local ARGUMENTS = P .. 'canary:arguments'
local function now()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1000000
end
local function is_judging(rollout)
  return redis.call('HGET', STATE, 'judging') == rollout
end
"""

_KEEP_EXAMPLES = f"""
local examples, names = cjson.decode(redis.call('HGET', STATE, 'examples') or '{{}}'), 0
for _ in pairs(examples) do names = names + 1 end
local function keep_example(name, weight, conversation)
  if weight <= 0 then return end
  if not examples[name] then
    local most = string.find(name, '#', 1, true) and {_MAX_HASHED_NAMES} or {_MAX_EXAMPLE_NAMES}
    if names >= most then return end
    examples[name], names = {{}}, names + 1
  end
  local kept, place = examples[name], 1
  for _, each in ipairs(kept) do
    if each[2] == conversation then return end
    if each[1] > weight then place = place + 1 end
  end
  table.insert(kept, place, {{weight, conversation}})
  kept[{_EXAMPLES + 1}] = nil
end
local function save_examples()
  if names > 0 then redis.call('HSET', STATE, 'examples', cjson.encode(examples)) end
end
"""

# Compare and set, so that of two runners that decide the same step only one takes it.
_MOVE = f"""{_KEYS}{lua.CAPPED_LOG}
local expected, id, revision, rollout, transition, action, under_way = unpack(ARGV)
local logged, build, why = unpack(ARGV, 8)
if (redis.call('HGET', STATE, 'revision') or '') ~= expected then return 0 end
redis.call('HSET', STATE, 'revision', id .. ':' .. revision, 'rollout', rollout,
  'judging', under_way == '1' and id or '')
if action == 'start' or under_way ~= '1' then redis.call('UNLINK', CONVERSATIONS, OPEN, CLOSED) end
if action == 'start' then
  redis.call('UNLINK', COUNTS, ARGUMENTS)
  redis.call('HDEL', STATE, 'examples')
end
if build ~= '' then redis.call('HSET', STATE, build, why) end
redis.call('XADD', P .. 'actions', 'MAXLEN', '~', {MAX_ACTIONS}, '*', 'record', logged)
add_to_log(P .. 'canary:transitions', transition, {MAX_TRANSITIONS})
redis.call('HINCRBY', P .. 'canary:actions', action, 1)
return 1
"""

_ALLOW = f"""{_KEYS}
if redis.call('HGET', STATE, 'revision') == ARGV[1] then
  redis.call('HSET', STATE, 'rollout', ARGV[2])
end
"""

_RESTORE = f"""{_KEYS}
if redis.call('HSETNX', STATE, 'rollout', ARGV[2]) == 1 then
  redis.call('HSET', STATE, 'revision', ARGV[1])
end
if ARGV[3] ~= '' then redis.call('HSETNX', STATE, ARGV[3], ARGV[4]) end
"""

_OBSERVE = f"""{_KEYS}
if ARGV[1] ~= '' then
  local sender = P .. 'sender:' .. ARGV[1]
  if tonumber(redis.call('GET', sender) or -1) >= tonumber(ARGV[2]) then return end
  redis.call('SET', sender, ARGV[2], 'EX', 86400)
end
local time, judging = now(), redis.call('HGET', STATE, 'judging')

local function has_room()
  if redis.call('HLEN', CONVERSATIONS) < tonumber(ARGV[3]) then return true end
  redis.call('HINCRBYFLOAT', P .. 'totals', 'limit|canary_max_conversations', 1)
  local oldest = redis.call('ZPOPMIN', CLOSED)[1]
  return oldest and redis.call('HDEL', CONVERSATIONS, oldest)
end

local function observe(member, side, idle, sums, run)
  local stored = redis.call('HGET', CONVERSATIONS, member)
  if not stored and not has_room() then return end
  local it = stored and cjson.decode(stored)
    or {{side = side, since = time, idle = idle, sums = {{}}, runs = {{}}}}
  if not it.sums then return end
  if run ~= '' then
    for _, seen in ipairs(it.runs) do if seen == run then return end end
    table.insert(it.runs, run)
    if #it.runs > {_MAX_RUN_IDS} then table.remove(it.runs, 1) end
  end
  local room = {_MAX_SUMS}
  for _ in pairs(it.sums) do room = room - 1 end
  for name, amount in pairs(sums) do
    if it.sums[name] or room > 0 or not string.find(name, '^{ARGUMENT}') then
      it.sums[name] = (it.sums[name] or 0) + amount
    end
  end
  it.idle = math.max(it.idle, idle)
  redis.call('HSET', CONVERSATIONS, member, cjson.encode(it))
  local latest = it.since + {_MAX_IDLE_PERIODS} * it.idle
  redis.call('ZADD', OPEN, math.min(time + it.idle, latest), member)
end

for _, each in ipairs(cjson.decode(ARGV[4])) do
  if each[1] == judging then observe(unpack(each, 2)) end
end
"""

_IDLE = f"""{_KEYS}
local members = redis.call('ZRANGEBYSCORE', OPEN, 0, now(), 'LIMIT', 0, {_CLOSE_BATCH})
if #members == 0 then return {{{{}}, {{}}}} end
return {{members, redis.call('HMGET', CONVERSATIONS, unpack(members))}}
"""

_OPEN = f"""{_KEYS}
local members = redis.call('ZRANGE', OPEN, 0, {_MAX_OPEN - 1})
if #members == 0 then return {{{{}}, {{}}}} end
return {{members, redis.call('HMGET', CONVERSATIONS, unpack(members))}}
"""

_CLOSE = f"""{_KEYS}{_KEEP_EXAMPLES}
if not is_judging(ARGV[1]) then return end
local time = now()
local function has_room(field)
  local argument = string.match(field, '^%d+|%a+|[^|]+|({ARGUMENT}[^|]*)')
  if not argument or redis.call('SISMEMBER', ARGUMENTS, argument) == 1 then return true end
  if redis.call('SCARD', ARGUMENTS) >= {MAX_ARGUMENTS} then return false end
  return redis.call('SADD', ARGUMENTS, argument)
end
for member, fields in pairs(cjson.decode(ARGV[2])) do
  local stored = redis.call('HGET', CONVERSATIONS, member)
  if redis.call('ZREM', OPEN, member) == 1 and stored then
    local it = cjson.decode(stored)
    local closed = {{side = it.side, outcomes = it.outcomes}}
    redis.call('HSET', CONVERSATIONS, member, cjson.encode(closed))
    redis.call('ZADD', CLOSED, time, member)
    for _, field in ipairs(fields) do
      if has_room(field) then
        redis.call('HINCRBY', COUNTS, field, 1)
        local value, name = string.match(field, '^%d+|canary|([^|]+)|(.*)$')
        if value then keep_example(name, tonumber(value), string.match(member, ':(.*)')) end
      end
    end
  end
end
save_examples()
"""

# A conversation that spans stages owes its outcome to the side that served it last.
_OUTCOME = f"""{_KEYS}{_KEEP_EXAMPLES}
local rollout, conversation, latest, earliest, check, value, badness = unpack(ARGV)
if not is_judging(rollout) then return 'not_judged' end
for stage = tonumber(latest), tonumber(earliest), -1 do
  local member = stage .. ':' .. conversation
  local stored = redis.call('HGET', CONVERSATIONS, member)
  if stored then
    local it = cjson.decode(stored)
    it.outcomes = it.outcomes or {{}}
    if it.outcomes[check] then return 'duplicate' end
    it.outcomes[check] = true
    redis.call('HSET', CONVERSATIONS, member, cjson.encode(it))
    redis.call('HINCRBY', COUNTS, stage .. '|' .. it.side .. '|' .. value .. '|' .. check, 1)
    if it.side == 'canary' then keep_example(check, tonumber(badness), conversation) end
    save_examples()
    return 'counted'
  end
end
return 'not_judged'
"""


class Canary:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._state = Fields(link, "canary")
        self._rollouts = Table(link, Rollout, "canary")
        self._progress = Table(link, Progress, "canary")
        self._move = link.script(_MOVE)
        self._restore = link.script(_RESTORE)
        self._observe = link.script(_OBSERVE)
        self._idle = link.script(_IDLE)
        self._open = link.script(_OPEN)
        self._allow = link.script(_ALLOW)
        self._close = link.script(_CLOSE)
        self._outcome = link.script(_OUTCOME)

    async def rollout(self) -> Rollout | None:
        return await self._rollouts.get("rollout")

    async def move(self, before: Rollout | None, after: Rollout, transition: Transition) -> bool:
        """Replace `before`, unless someone else already has."""
        note = f"{transition.version}, {transition.stage}: {transition.reason}"
        logged = Action(f"canary_{transition.action}", transition.at, transition.by, note)
        moved = await self._move(
            _revision(before) if before else "",
            after.id,
            after.revision,
            after.to_json(),
            transition.to_json(),
            transition.action,
            int(after.is_under_way),
            logged.to_json(),
            _build_field(after.version, after.build) if after.status == "rolled_back" else "",
            after.reason,
        )
        return bool(moved)

    async def allow(self, rollout: Rollout) -> None:
        """Store its `allowed`, unless the rollout has moved since it was read."""
        await self._allow(_revision(rollout), rollout.to_json())

    async def why_rolled_back(self, version: str, build: str) -> str | None:
        """None if that build never was."""
        [why] = await self._state.get(_build_field(version, build))
        return why

    async def examples(self) -> Examples:
        [stored] = await self._state.get("examples")
        return {name: [key for _, key in kept] for name, kept in json.loads(stored or "{}").items()}

    async def restore(self, rollout: Rollout) -> None:
        """Put back a finished rollout that Redis has lost."""
        is_refused = rollout.status == "rolled_back"
        build = _build_field(rollout.version, rollout.build) if is_refused else ""
        await self._restore(_revision(rollout), rollout.to_json(), build, rollout.reason)

    async def progress(self, rollout: Rollout) -> Progress | None:
        progress = await self._progress.get("progress")
        return progress if progress and progress.rollout == rollout.id else None

    async def set_progress(self, progress: Progress) -> None:
        await self._progress.put("progress", progress)

    async def transitions(self, count: int) -> list[Transition]:
        """The newest first."""
        return await CappedLog(self._link, Transition, "canary", "transitions").newest(count)

    async def action_totals(self) -> dict[str, int]:
        return {k: int(v) for k, v in (await self._link.hash("canary", "actions")).items()}

    async def observe(
        self, observations: Sequence[CanaryObservation], sender: str = "", sequence: int = 0
    ) -> None:
        """With a `sender`, sending the same `sequence` again does nothing."""
        rows: list[Any] = []
        for each in observations:
            rollout, stage, side, conversation = each.assignment
            member = f"{stage}:{conversation}"
            rows.append([rollout, member, side, each.idle, each.sums, each.run_id[:16]])
        assert self._link.config.canary
        limit = self._link.config.canary.max_conversations
        await self._observe(sender, sequence, limit, json.dumps(rows, allow_nan=False))

    async def count_idle(
        self, rollout: Rollout, values_of: Callable[[int, Mapping[str, float]], dict[str, float]]
    ) -> bool:
        """Count a batch of idle conversations, each once. True if more may be waiting."""
        members, conversations = await self._idle()
        fields = {}
        for member, stored in zip(members, conversations, strict=True):
            stage = int(member.partition(b":")[0])
            it = json.loads(stored or "{}")
            # Another rollout may have begun meanwhile, in which case nothing is stored below.
            is_known = "sums" in it and stage < len(rollout.stages)
            values = values_of(stage, it["sums"]) if is_known else {}
            fields[member.decode()] = [
                f"{stage}|{it['side']}|{rounded(value)}|{check}" for check, value in values.items()
            ]
        if fields:
            await self._close(rollout.id, json.dumps(fields))
        return len(fields) == _CLOSE_BATCH

    async def add_open(
        self,
        counts: Counts,
        examples: Examples,
        values_of: Callable[[Mapping[str, float]], dict[str, float]],
    ) -> None:
        """Add the conversations that are not yet idle, as they stand. Nothing is stored."""
        members, conversations = await self._open()
        shown: dict[str, list[tuple[float, str]]] = defaultdict(list)
        for member, stored in zip(members, conversations, strict=True):
            stage, _, conversation = member.decode().partition(":")
            it = json.loads(stored or "{}")
            for check, exact in values_of(it.get("sums") or {}).items():
                value = float(rounded(exact))
                sample = counts.setdefault((int(stage), it["side"], check), {})
                sample[value] = sample.get(value, 0) + 1
                if it["side"] == "canary":
                    shown[check].append((value, conversation))
        for check, found in shown.items():
            worst = [conversation for _, conversation in heapq.nlargest(_EXAMPLES, found)]
            examples[check] = [*dict.fromkeys([*examples.get(check, []), *worst])][:_EXAMPLES]

    async def add_outcome(
        self,
        rollout: Rollout,
        conversation: str,
        stage: int | None,
        check: str,
        share: float,
        badness: float,
    ) -> OutcomeResult:
        """`share` is the value's place in its range. Without `stage`, the latest one counts."""
        stages = (rollout.stage, 0) if stage is None else (stage, stage)
        stored = await self._outcome(
            rollout.id, conversation, *stages, check, f"{share:.2f}", badness
        )
        result: OutcomeResult = stored.decode()
        return result

    async def counts(self) -> Counts:
        counts: Counts = defaultdict(dict)
        for field, count in (await self._link.hash("canary", "counts")).items():
            stage, side, value, check = field.split("|", 3)
            counts[int(stage), side, check][float(value)] = int(count)
        return dict(counts)


def _revision(rollout: Rollout) -> str:
    return f"{rollout.id}:{rollout.revision}"


def _build_field(version: str, build: str) -> str:
    return "rolled_back:" + json.dumps([version, build])


def rounded(value: float) -> str:
    """Two significant digits keep a check's counts to 90 fields for each power of ten."""
    return f"{value:.2g}"
