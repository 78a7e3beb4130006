"""What the judge has said of the pairs, in Redis. The judge's own feature asks it."""

import time
from collections.abc import Sequence
from typing import cast

from diffing import Judged
from shadow_store.types import Fields, Table
from shadowlane.config import Link
from shadowlane.review.labels.pools import PAIR_ID_LENGTH
from shadowlane.review.labels.records import JudgeReason

_RETRY_SECONDS = 20  # doubled each time that a pair gets no usable reply

# A pair's entry is the judge's digest, what it said, how often it was tried, and when it is due.
_ENTRY = """
local key = P .. 'review:judged:' .. ARGV[1]
local function entry(id)
  local stored = redis.call('HGET', key, id)
  stored = stored and cjson.decode(stored)
  return stored and stored.judge == ARGV[2] and stored or {judge = ARGV[2], tries = 0, due = 0}
end
"""

# A claim lapses, so a job that dies loses nothing.
_CLAIM = f"""{_ENTRY}
local claimed = {{}}
for i = 6, #ARGV do
  local pair = entry(ARGV[i])
  if (pair.said or 'unknown') == 'unknown' and pair.due <= tonumber(ARGV[3])
      and redis.call('HEXISTS', P .. 'review:kept', ARGV[i]) == 1 then
    pair.due = ARGV[3] + ARGV[4]
    redis.call('HSET', key, ARGV[i], cjson.encode(pair))
    claimed[#claimed + 1] = ARGV[i]
    if #claimed == tonumber(ARGV[5]) then break end
  end
end
return claimed
"""

_FINISH = f"""{_ENTRY}
local id, said, counts = ARGV[3], ARGV[4], P .. 'review:said:' .. ARGV[1]
local pair = entry(id)
if (pair.said or 'unknown') ~= 'unknown' then return 0 end
if pair.said then redis.call('HINCRBY', counts, ARGV[2] .. '|unknown', -1) end
redis.call('HINCRBY', counts, ARGV[2] .. '|' .. said, 1)
pair.said, pair.due = said, ARGV[5] + {_RETRY_SECONDS} * 2 ^ pair.tries
pair.tries = pair.tries + 1
redis.call('HSET', key, id, cjson.encode(pair))
local about = redis.call('HGET', P .. 'review:about', id)
if about then redis.call('HSET', P .. 'review:reasons', cjson.decode(about).comparison, ARGV[6]) end
return 1
"""


class JudgedPairs:
    """`judge` is the digest of the judge's model and criteria. Another's entries do not count."""

    def __init__(self, link: Link, judge: str) -> None:
        self._link = link
        self._judge = judge
        self._trouble = Fields(link, "review", "judge")

    async def claim(self, pair_id: str, ids: Sequence[str], most: int, seconds: float) -> list[str]:
        """The first of `ids` that are due."""
        claim = self._link.script(_CLAIM)
        claimed = await claim(pair_id, self._judge, time.time(), seconds, most, *ids)
        return [each.decode() for each in claimed]

    async def finish(self, id: str, reason: JudgeReason) -> bool:
        """False if the pair has been counted already."""
        about = id[:PAIR_ID_LENGTH], self._judge, id, reason.judged, time.time(), reason.to_json()
        return bool(await self._link.script(_FINISH)(*about))

    async def of(self, id: str) -> Judged | None:
        script = self._link.script(f"{_ENTRY}return entry(ARGV[3]).said")
        said: bytes | None = await script(id[:PAIR_ID_LENGTH], self._judge, id)
        return cast(Judged, said.decode()) if said else None

    async def said(self, pair_id: str) -> dict[str, int]:
        counts, own = await self._link.hash("review", "said", pair_id), f"{self._judge}|"
        return {key.removeprefix(own): int(n) for key, n in counts.items() if key.startswith(own)}

    async def reason_for(self, comparison: str) -> JudgeReason | None:
        return await Table(self._link, JudgeReason, "review", "reasons").get(comparison)

    async def trouble(self) -> str:
        (trouble,) = await self._trouble.get(self._judge)
        return trouble or ""

    async def note_trouble(self, trouble: str) -> None:
        """Empty, once it works again."""
        await self._trouble.put(self._judge, trouble)
