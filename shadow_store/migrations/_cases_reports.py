"""Lists the one report of cases that formats 1 and 2 kept among the reports of each version."""

from shadow_store.link import Link

# Deleting comes first because Redis, out of memory, lets a script go on once it has written.
_MOVE = """
local report = redis.call('GET', P .. 'cases:reported')
if not report then return end
redis.call('DEL', P .. 'cases:reported')
redis.call('HSET', P .. 'cases:reports', 'released', report)
"""


async def run(link: Link) -> None:
    await link.script(_MOVE)()
