"""Notes in the status by which rules the current pair was counted. Workers now report that."""

from shadow_store.link import Link

# A pair of format 1 has no `counting`. HDEL lets the script write to a Redis that is out of memory.
_NOTE = """
local pair, noted = unpack(redis.call('HMGET', P .. 'status', 'pair', 'counting'))
local about = pair and not noted and redis.call('HGET', P .. 'pair:' .. pair, 'about')
if about then
  redis.call('HDEL', P .. 'status', 'counting')
  redis.call('HSET', P .. 'status', 'counting', cjson.decode(about).counting or 1)
end
"""


async def run(link: Link) -> None:
    await link.script(_NOTE)()
