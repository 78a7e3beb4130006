"""Moves an agent's jobs from rq's own keys, `rq:*`, to the same names under the agent's prefix.

Formats 1 and 2 used rq's own keys outside a cluster. Each job keeps its state, its place or its due
time, its retries and its expiry. Its payload is not read.
"""

from shadow_store.link import Link

_MOVE = """
local name = ARGV[1]
local queue, taken = 'rq:queue:' .. name, 'rq:queue:' .. name .. ':intermediate'

-- A cluster, or an ACL that allows only the prefix, refuses these keys. Then no job is in them.
local found = redis.pcall('EXISTS', 'rq:queues', queue)
if type(found) == 'table' then return end
redis.call('SREM', 'rq:queues', queue)
redis.call('DEL', 'rq:workers:' .. name)

local function move_job(id)
  for _, key in ipairs({'rq:job:' .. id, 'rq:results:' .. id}) do
    if redis.call('EXISTS', key) == 1 then redis.call('RENAME', key, P .. key) end
  end
end

for _, list in ipairs({queue, taken}) do
  for _ = 1, redis.call('LLEN', list) do move_job(redis.call('RPOPLPUSH', list, P .. list)) end
end

for _, state in ipairs({'scheduled', 'wip', 'failed'}) do
  local registry = 'rq:' .. state .. ':' .. name
  for _, member in ipairs(redis.call('ZRANGE', registry, 0, -1)) do
    move_job(string.match(member, '^[^:]*'))  -- a job that has begun is listed as JOB:EXECUTION
  end
  redis.call('ZUNIONSTORE', P .. registry, 2, P .. registry, registry, 'AGGREGATE', 'MAX')
  redis.call('DEL', registry)
end
"""


async def run(link: Link) -> None:
    for queue in ("steps", "alerts", "slow"):
        await link.script(_MOVE)(f"shadowlane-{link.config.name}-{queue}")
