"""The pace of each pair, and the choice made for each of its conversations."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

from shadow_store import lua
from shadow_store.evidence import PairEvidence
from shadow_store.link import Link
from shadow_store.recording import TIMELINES
from shadow_store.types import Fields, TimedSet
from shadowlane.pacing.plan import Intake, share_to_choose

_REMEMBER_SECONDS = 3600

_REMEMBERED = """
local name, at, remember = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local function remembered(pace)
  for chosen, set in pairs({[1] = pace .. ':in', [0] = pace .. ':out'}) do
    local seen = tonumber(redis.call('ZSCORE', set, name))
    if seen and seen > at - remember then
      redis.call('ZADD', set, 'GT', at, name)
      return chosen
    elseif seen then  -- on light traffic, no new conversation comes to sweep it out
      redis.call('ZREM', set, name)
    end
  end
end
"""

# Returns the earlier choice, or else what a new one is made from. The conversation joins the crowd
# here, so that those which arrive together see each other.
_ARRIVE = f"""{_REMEMBERED}
local pair = redis.call('HGET', P .. 'status', 'pair')
if not pair then return 1 end
local pace = P .. 'pair:' .. pair .. ':pace'
local earlier = remembered(pace)
if earlier then return earlier end
local state = redis.call('HMGET', pace, 'rate', 'crowd', 'at')
redis.call('HINCRBYFLOAT', pace, 'crowd', 1)
redis.call('HSETNX', pace, 'since', at)
return {{pair, redis.call('HINCRBY', pace, 'offered', 1), unpack(state)}}
"""

# The first choice for a conversation stands. Of those who saw the same `last`, one thins the crowd.
_COMMIT = f"""{lua.BLOBS}{_REMEMBERED}
local pair, keyed, most, share, chosen, last, forgotten = unpack(ARGV, 4)
local pace = P .. 'pair:' .. pair .. ':pace'
local earlier = remembered(pace)
if earlier then
  forgotten = 1
  redis.call('HINCRBY', pace, 'offered', -1)
elseif (redis.call('HGET', pace, 'at') or '') == last then
  redis.call('HSET', pace, 'at', math.max(at, tonumber(last) or at))
else
  forgotten = 0
end
redis.call('HSET', pace, 'crowd', math.max(0, (redis.call('HGET', pace, 'crowd') or 0) - forgotten))
if earlier then return earlier end
redis.call('HSET', pace, 'share', share)
redis.call('HINCRBY', pace, 'chosen', chosen)
-- A chosen request that stands alone is kept too, or a slow one could be dropped on its second try.
if keyed == '1' or chosen == '1' then
  local set = pace .. (chosen == '1' and ':in' or ':out')
  redis.call('ZADD', set, at, name)
  local old = redis.call('ZCOUNT', set, '-inf', at - remember)
  if old > 0 then redis.call('ZREMRANGEBYRANK', set, 0, math.min(old, 100) - 1) end
  if redis.call('ZCARD', set) > tonumber(most) then
    redis.call('ZPOPMIN', set)
    limit_hit('max_paced_conversations')
  end
  redis.call('EXPIRE', set, 7 * 86400)
end
return tonumber(chosen)
"""


@dataclass
class Pace:
    progress: Intake
    rate: float | None  # as planned
    share: float  # of the newest conversations
    offered: int
    since: float | None


def _name(conversation: str) -> str:
    return hashlib.blake2b(conversation.encode(errors="replace"), digest_size=8).hexdigest()


class Paces:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._arrive = link.script(_ARRIVE)
        self._commit = link.script(_COMMIT)

    async def choose(self, conversation: str | None, run_id: str, at: float) -> bool:
        """Whether to replay a request. It is told nothing of how the request went."""
        config = self._link.config
        name = _name(conversation or run_id)
        request = name, at, max(config.worker.conversation_idle, _REMEMBER_SECONDS)
        if isinstance(found := await self._arrive(*request), int):
            return bool(found)
        pair, offered, rate, crowd, last = found
        before, gap = float(crowd or 0), at - float(last or at)
        share, after = share_to_choose(float(rate) if rate else None, before, gap, offered)
        draw = int.from_bytes(hashlib.sha1(pair + name.encode()).digest()[:6]) / 2**48
        keyed, most = int(bool(conversation)), config.retention.max_paced_conversations
        choice = share, int(draw < share), last or "", before + 1 - after
        return bool(await self._commit(*request, pair, keyed, most, *choice))

    async def left_out(self, pair_ids: list[str], conversations: Collection[str]) -> list[str]:
        """Those of `conversations` that one of these pairs is remembered to have paced."""
        names = [*map(_name, conversations)]
        paced = (TimedSet(self._link, "pair", pair_id, "pace", "out") for pair_id in pair_ids)
        found = [await each.has_each(names) for each in paced]
        return [each for at, each in enumerate(conversations) if any(row[at] for row in found)]

    async def set_rate(self, pair_id: str, rate: float) -> None:
        await Fields(self._link, "pair", pair_id, "pace").put("rate", rate)

    async def compared_lately(self, pair_id: str, now: float) -> tuple[int, float]:
        """How many requests of about the last hour were compared, and when that hour began."""
        link, step = self._link, max(TIMELINES)
        starts = range(int(now - 3600) // step * step, int(now) + 1, step)
        timeline = Fields(link, "pair", pair_id, "timeline", str(step))
        amounts = await timeline.get(*(f"{at}|compared" for at in starts))
        return sum(int(amount or 0) for amount in amounts), starts[0]

    async def read(self, evidence: PairEvidence) -> Pace:
        link, pair_id = self._link, evidence.pair.id
        seconds_observed = (evidence.counted_to or 0) - (evidence.counted_from or 0)
        state = {k: float(v) for k, v in (await link.hash("pair", pair_id, "pace")).items()}
        still_open = await TimedSet(link, "pair", pair_id, "open").size()
        return Pace(
            Intake(seconds_observed, still_open, int(state.get("chosen", 0))),
            state.get("rate"),
            state.get("share", 1.0),
            int(state.get("offered", 0)),
            state.get("since"),
        )
