"""The pace of each pair, and the choice made for each of its conversations."""

import hashlib
from dataclasses import dataclass

from shadow_store import lua
from shadow_store.evidence import PairEvidence
from shadow_store.link import Link
from shadow_store.recording import TIMELINES
from shadowlane.pacing.plan import BURST, FIRST, Intake

_REMEMBER_SECONDS = 3600

# `crowd` counts new conversations, and forgets them in the time that the plan takes for BURST.
# BURST / crowd is therefore the planned rate over the rate at which they have lately come.
_CHOOSE = f"""{lua.BLOBS}
local pair = redis.call('HGET', P .. 'status', 'pair')
if not pair then return 1 end
local pace = P .. 'pair:' .. pair .. ':pace'
local name, keyed, at, remember = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3]), tonumber(ARGV[4])
for chosen, set in pairs({{[1] = pace .. ':in', [0] = pace .. ':out'}}) do
  local seen = tonumber(redis.call('ZSCORE', set, name))
  if seen and seen > at - remember then
    redis.call('ZADD', set, 'GT', at, name)
    return chosen
  elseif seen then  -- on light traffic, no new conversation comes to sweep it out
    redis.call('ZREM', set, name)
  end
end
local state = redis.call('HMGET', pace, 'rate', 'crowd', 'at', 'chosen')
local rate, last = tonumber(state[1]), tonumber(state[3]) or at
local crowd = (tonumber(state[2]) or 0) * math.exp(-math.max(0, at - last) * (rate or 0) / {BURST})
crowd = crowd + 1
local share = 1
if rate == 0 then
  share, crowd = 0, 0
elseif (tonumber(state[4]) or 0) >= {FIRST} then  -- also in the second before the first plan
  share = math.min(1, {BURST} / crowd)
end
local draw = tonumber(string.sub(redis.sha1hex(pair .. name), 1, 12), 16) / 16 ^ 12
local chosen = draw < share and 1 or 0
redis.call('HSET', pace, 'crowd', crowd, 'at', math.max(at, last), 'share', share)
redis.call('HSETNX', pace, 'since', at)
redis.call('HINCRBY', pace, 'offered', 1)
redis.call('HINCRBY', pace, 'chosen', chosen)
-- A chosen request that stands alone is kept too, or a slow one could be dropped on its second try.
if keyed or chosen == 1 then
  local set = pace .. (chosen == 1 and ':in' or ':out')
  redis.call('ZADD', set, at, name)
  local old = redis.call('ZCOUNT', set, '-inf', at - remember)
  if old > 0 then redis.call('ZREMRANGEBYRANK', set, 0, math.min(old, 100) - 1) end
  if redis.call('ZCARD', set) > tonumber(ARGV[5]) then
    redis.call('ZPOPMIN', set)
    limit_hit('max_paced_conversations')
  end
  redis.call('EXPIRE', set, 7 * 86400)
end
return chosen
"""


@dataclass
class Pace:
    progress: Intake
    rate: float | None  # as planned
    share: float  # of the newest conversations
    offered: int
    since: float | None


class Paces:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._choose = link.script(_CHOOSE)

    async def choose(self, conversation: str | None, run_id: str, at: float) -> bool:
        """Whether to replay a request. It is told nothing of how the request went."""
        config = self._link.config
        name = hashlib.blake2b((conversation or run_id).encode(), digest_size=8).hexdigest()
        remember = max(config.worker.conversation_idle, _REMEMBER_SECONDS)
        most = config.retention.max_paced_conversations
        return bool(await self._choose(name, int(bool(conversation)), at, remember, most))

    async def set_rate(self, pair_id: str, rate: float) -> None:
        link = self._link
        await link.call(link.redis.hset(link.key("pair", pair_id, "pace"), "rate", rate))

    async def compared_lately(self, pair_id: str, now: float) -> tuple[int, float]:
        """How many requests of about the last hour were compared, and when that hour began."""
        link, step = self._link, max(TIMELINES)
        starts = range(int(now - 3600) // step * step, int(now) + 1, step)
        key = link.key("pair", pair_id, "timeline", str(step))
        amounts = await link.call(link.redis.hmget(key, [f"{at}|compared" for at in starts]))
        return sum(int(amount or 0) for amount in amounts), starts[0]

    async def read(self, evidence: PairEvidence) -> Pace:
        link, pair_id = self._link, evidence.pair.id
        seconds_observed = (evidence.counted_to or 0) - (evidence.counted_from or 0)
        state = {k: float(v) for k, v in (await link.hash("pair", pair_id, "pace")).items()}
        still_open = await link.call(link.redis.zcard(link.key("pair", pair_id, "open")))
        return Pace(
            Intake(seconds_observed, still_open, int(state.get("chosen", 0))),
            state.get("rate"),
            state.get("share", 1.0),
            int(state.get("offered", 0)),
            state.get("since"),
        )
