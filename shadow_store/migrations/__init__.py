"""Brings what earlier releases left in Redis up to date, so that readers know only today's form.

To add a migration, write a module with `async def run(link)` and append it to `MIGRATIONS`. Several
roles may run it at once, and any of them may die half-way, so it must be safe to repeat: make each
change in one script, which first checks that the change is still needed. It spells out its keys
and fields, and imports no reader, because it must go on working when they change.
"""

from collections.abc import Awaitable, Callable

from shadow_store.link import Link
from shadow_store.migrations import _cases_reports, _counts_format, _job_keys, _rolled_back_build

# In the order in which they run. Redis keeps the names of those that have, so never rename one.
MIGRATIONS: dict[str, Callable[[Link], Awaitable[None]]] = {
    "note_counts_format": _counts_format.run,
    "list_rolled_back_build": _rolled_back_build.run,
    "prefix_job_keys": _job_keys.run,
    "list_cases_reports": _cases_reports.run,
}

# Deleting comes first because Redis, out of memory, lets a script go on once it has written.
# Otherwise a full Redis would keep out the workers that could empty it.
_MARK_DONE = """
redis.call('HDEL', P .. 'migrations', ARGV[1])
redis.call('HSET', P .. 'migrations', ARGV[1], redis.call('TIME')[1])
"""


async def migrate(link: Link) -> None:
    """Run each migration that this agent's data has not had."""
    done = await link.hash("migrations")
    for name, run in MIGRATIONS.items():
        if name not in done:
            await run(link)
            await link.script(_MARK_DONE)(name)
