"""Records a comparison: one script that settles the entry and adds all that follows from it."""

import json
from dataclasses import dataclass, field

from shadow_store import lua
from shadow_store.backlog import Entry, place_in_stream
from shadow_store.compression import compressed
from shadow_store.link import Link
from shadow_store.status import Pair, Spend

MAX_EXAMPLES = 10
_MAX_SIZES = 100  # of one finding
SIZES = "sizes|"  # before a finding's key, among the examples
# Seconds per point, and points kept, of the two timelines.
TIMELINES = {5: 720, 300: 2016}

# Comparisons are kept in two queues, and the longer one gives way, so that a flood of matches
# does not push out the examples of a rare finding.
EVICT = """
local function evict(queue)
  local oldest = redis.call('ZPOPMIN', queue)[1]
  if not oldest then return false end
  local pair, id = string.match(oldest, '^([^:]*):(.*)$')
  drop_blob('comparisons', id)
  redis.call('ZREM', P .. 'pair:' .. pair .. ':all', id)
  redis.call('ZREM', P .. 'pair:' .. pair .. ':differing', id)
  return true
end
local function fit(max_bytes)
  local same, differing = P .. 'comparisons:same', P .. 'comparisons:differing'
  for _ = 1, 1000 do
    if size_of('comparisons') <= max_bytes then return end
    local longer = redis.call('ZCARD', same) >= redis.call('ZCARD', differing) and same or differing
    if not evict(longer) then return end
    limit_hit('max_bytes')
  end
end
"""

_RECORD = f"""{lua.BLOBS}{lua.SETTLE}{lua.SPEND}{lua.ADD_COUNTS}{lua.QUEUE_ANSWERS}{EVICT}
local r = cjson.decode(ARGV[1])
local first = settle(r.entry, r.size, r.id)
spend(r.spend)
if not first then return 0 end
local pair = P .. 'pair:' .. r.pair
redis.call('HINCRBY', P .. 'ledger', 'compared', 1)
redis.call('HSETNX', pair, 'about', r.about)
redis.call('ZADD', P .. 'pairs', 'GT', r.at, r.pair)
local function widen(first, last, value)
  local span = redis.call('HMGET', pair, first, last)
  if not span[1] or tonumber(value) < tonumber(span[1]) then
    redis.call('HSET', pair, first, value)
  end
  if not span[2] or tonumber(value) > tonumber(span[2]) then
    redis.call('HSET', pair, last, value)
  end
end
widen('first_at', 'last_at', r.at)

if r.request_digest ~= cjson.null then
  local seen = pair .. ':requests'
  if redis.call('SADD', seen, r.request_digest) == 0 then
    r.counts, r.answers, r.is_evidence = r.repeat_counts, {{}}, false
  elseif redis.call('SCARD', seen) > r.max_distinct_requests then
    redis.call('SPOP', seen)
    limit_hit('max_distinct_requests')
  end
end
if r.is_evidence then
  widen('counted_from', 'counted_to', r.at)
  if r.conversation == cjson.null then widen('first_place', 'last_place', r.place) end
end

for name, amount in pairs(r.sums) do redis.call('HINCRBYFLOAT', pair .. ':sums', name, amount) end
for tool, sums in pairs(r.tool_sums) do
  if redis.call('SISMEMBER', pair .. ':tools', tool) == 0 then
    if redis.call('SCARD', pair .. ':tools') < r.max_tools then
      redis.call('SADD', pair .. ':tools', tool)
    else
      tool = '(other)'
      limit_hit('max_tool_labels')
    end
  end
  for name, amount in pairs(sums) do
    redis.call('HINCRBY', pair .. ':sums', name .. '|' .. tool, amount)
  end
end
for step, start in pairs(r.points) do
  for _, series in ipairs(r.series) do
    redis.call('HINCRBY', pair .. ':timeline:' .. step, start .. '|' .. series, 1)
  end
end

for _, finding in ipairs(r.findings) do
  local key, room = finding.key, r.max_findings * (finding.write and 2 or 1)
  if redis.call('HEXISTS', pair .. ':findings', key) == 1
      or redis.call('HLEN', pair .. ':findings') < room then
    redis.call('HSETNX', pair .. ':findings', key, finding.record)
    for _, side in ipairs(finding.sides) do
      redis.call('HINCRBY', pair .. ':shown', side .. '|' .. key, 1)
    end
    local examples = cjson.decode(redis.call('HGET', pair .. ':examples', key) or '[]')
    if finding.sides[1] == 'candidate' or #examples == 0 then
      table.insert(examples, 1, r.id)
      examples[{MAX_EXAMPLES + 1}] = nil
      redis.call('HSET', pair .. ':examples', key, cjson.encode(examples))
    end
    if #finding.sizes > 0 then
      local field = '{SIZES}' .. key
      local sizes, known = cjson.decode(redis.call('HGET', pair .. ':examples', field) or '{{}}'), 0
      for _ in pairs(sizes) do known = known + 1 end
      for _, size in ipairs(finding.sizes) do
        if sizes[size] or known < {_MAX_SIZES} then sizes[size] = r.id end
      end
      redis.call('HSET', pair .. ':examples', field, cjson.encode(sizes))
    end
  else
    limit_hit('max_findings')
    if finding.write then redis.call('HINCRBY', pair, 'unlisted_write_findings', 1) end
  end
end

if r.conversation ~= cjson.null then
  local name = r.pair .. ':' .. r.conversation
  local length = redis.call('RPUSH', P .. 'conversation:' .. name, r.observation)
  redis.call('ZADD', pair .. ':open', 'LT', r.at, name)
  for _, each in ipairs(r.answers) do redis.call('RPUSH', P .. 'answers:open:' .. name, each) end
  r.answers = {{}}
  if length < r.max_requests then
    redis.call('ZADD', P .. 'conversations', 'GT', r.at, name)
  else
    redis.call('ZADD', P .. 'conversations', 0, name)
    if length == r.max_requests then limit_hit('conversation_max_requests') end
  end
end
add_counts(r.pair, r.counts, r.max_count_keys)
queue_answers(r.pair, r.answers)

for _, effect in ipairs(r.effects) do
  redis.call('XADD', P .. 'effects', 'MAXLEN', '~', r.max_effects, '*', 'record', effect,
    'conversation', r.conversation ~= cjson.null and r.conversation or '')
end
put_blob('comparisons', r.id, ARGV[2])
redis.call('ZADD', P .. 'comparisons:' .. (r.differs and 'differing' or 'same'), r.at,
  r.pair .. ':' .. r.id)
redis.call('ZADD', pair .. ':all', r.at, r.id)
if r.differs then redis.call('ZADD', pair .. ':differing', r.at, r.id) end
fit(r.max_bytes)
return 1
"""

CountRow = tuple[str, int, str]  # key, amount, and the key to use when there is no room for it


@dataclass
class ShownFinding:
    key: str
    record: str  # JSON, kept from the first comparison that shows it
    sides: list[str]  # `candidate` first
    write: bool
    sizes: list[str] = field(default_factory=list)  # the candidate's


@dataclass
class Recording:
    """All that one comparison adds to the store. The store does not read the JSON in it."""

    pair: Pair
    at: float
    record: bytes
    differs: bool
    # A request of a conversation leaves an observation; one that stands alone leaves counts.
    conversation: str | None = None
    observation: str = ""
    counts: list[CountRow] = field(default_factory=list)
    # If the pair has met this digest before, it gets `repeat_counts` in place of `counts`.
    request_digest: str | None = None
    repeat_counts: list[CountRow] = field(default_factory=list)
    is_evidence: bool = True  # false for a request that ran no agent
    answers: list[str] = field(default_factory=list)  # JSON, one for each trial
    findings: list[ShownFinding] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)
    tool_sums: dict[str, dict[str, int]] = field(default_factory=dict)
    series: list[str] = field(default_factory=list)  # each gains one in the timelines
    effects: list[str] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)


class Committer:
    def __init__(self, link: Link) -> None:
        self._config = link.config
        self._script = link.script(_RECORD)

    async def __call__(self, entry: Entry, recording: Recording) -> bool:
        """False if the entry was already settled, in which case nothing is counted."""
        config, retention = self._config, self._config.retention
        fields = vars(recording) | {
            "entry": entry.id,
            "size": entry.size,
            "place": str(place_in_stream(entry.id)),
            "max_distinct_requests": retention.max_distinct_requests,
            "id": entry.run_id,
            "at": f"{recording.at:.3f}",
            "pair": recording.pair.id,
            "about": recording.pair.to_json().decode(),
            "record": None,
            "findings": [vars(finding) for finding in recording.findings],
            "spend": recording.spend.for_script(),
            "points": {step: str(int(recording.at // step * step)) for step in TIMELINES},
            "max_tools": config.hub.max_tool_labels,
            "max_requests": config.worker.conversation_max_requests,
            "max_findings": retention.max_findings,
            "max_count_keys": retention.max_count_keys,
            "max_effects": retention.max_effects,
            "max_bytes": retention.max_bytes,
        }
        arguments = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        return bool(await self._script(arguments, compressed(recording.record)))
