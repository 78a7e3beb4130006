"""Lua functions that several scripts begin with."""

from diffing import WHOLE

# A hash of blobs with a running total of their bytes, in `sizes`.
BLOBS = """
local function drop_blob(name, id)
  local size = redis.call('HSTRLEN', P .. name, id)
  if size > 0 then
    redis.call('HDEL', P .. name, id)
    redis.call('HINCRBY', P .. 'sizes', name, -size)
  end
end
local function put_blob(name, id, blob)
  drop_blob(name, id)
  redis.call('HSET', P .. name, id, blob)
  return redis.call('HINCRBY', P .. 'sizes', name, #blob)
end
local function size_of(name)
  return tonumber(redis.call('HGET', P .. 'sizes', name) or 0)
end
local function limit_hit(name)
  redis.call('HINCRBYFLOAT', P .. 'totals', 'limit|' .. name, 1)
end
"""

# Adds to what `types.CappedLog` reads.
CAPPED_LOG = """
local function add_to_log(key, record, most)
  redis.call('LPUSH', key, record)
  redis.call('LTRIM', key, 0, most - 1)
end
"""

# XDEL answers 1 exactly once per entry, which is what makes a request count once. It also comes
# first because Redis, out of memory, lets a script go on once it has written something.
SETTLE = """
local function settle(entry, size, run_id)
  local first = redis.call('XDEL', P .. 'backlog', entry) == 1
  redis.pcall('XACK', P .. 'backlog', 'workers', entry)
  if first then
    redis.call('HINCRBY', P .. 'ledger', 'settled', 1)
    redis.call('HINCRBY', P .. 'sizes', 'backlog', -size)
    drop_blob('runs', run_id)
    redis.call('ZREM', P .. 'runs:order', run_id)
    redis.call('ZREM', P .. 'runs:evicted', run_id)
  end
  return first
end
"""

# A skip also counts against the coverage of the pair that is being shadowed. `unpaced` is for
# requests that pacing has not yet chosen among: the pair gets the share that it would have chosen.
SKIP = """
local function count_skip(reason, amount, unpaced)
  redis.call('HINCRBY', P .. 'ledger', 'skipped:' .. reason, amount)
  local pair = redis.call('HGET', P .. 'status', 'pair')
  if not pair then return end
  local pace = P .. 'pair:' .. pair .. ':pace'
  local share = unpaced and redis.call('HGET', pace, 'share')
  if share then
    local before = tonumber(redis.call('HGET', pace, 'skipped:' .. reason) or 0)
    local after = before + amount * share
    redis.call('HSET', pace, 'skipped:' .. reason, after)
    amount = math.ceil(after) - math.ceil(before)
  end
  if amount > 0 then redis.call('HINCRBY', P .. 'pair:' .. pair, 'skipped:' .. reason, amount) end
end
"""

# Tokens were spent whether or not the request counts.
SPEND = """
local function spend(spent)
  for field, amount in pairs(spent.totals) do
    redis.call('HINCRBYFLOAT', P .. 'totals', field, amount)
  end
  if spent.tokens > 0 then
    redis.call('INCRBY', P .. 'spent:' .. spent.day, spent.tokens)
    redis.call('EXPIRE', P .. 'spent:' .. spent.day, 172800)
  end
end
"""

# Queues one conversation's answers for `shadow_store.answers`.
QUEUE_ANSWERS = """
local function queue_answers(pair, answers)
  if #answers == 0 then return end
  redis.call('RPUSH', P .. 'pair:' .. pair .. ':answers:queue', table.concat(answers, '\\n'))
  redis.call('SADD', P .. 'answers:queued', pair)
end
"""

# Keys of whole conversations are the most varied, and must leave room for those of each finding.
ADD_COUNTS = f"""
local function add_counts(pair, counts, most)
  local key = P .. 'pair:' .. pair .. ':counts'
  for _, count in ipairs(counts) do
    local field = count[1]
    local room = string.find(field, '{WHOLE}|', 1, true) and most * 0.75 or most
    if field ~= count[3] and redis.call('HEXISTS', key, field) == 0
        and redis.call('HLEN', key) >= room then
      field = count[3]
      limit_hit('max_count_keys')
    end
    redis.call('HINCRBY', key, field, count[2])
  end
end
"""
