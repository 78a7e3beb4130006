"""Chores that any worker may do at any time, since each step counts at most once."""

import structlog

from diffing import RequestCounts, tally
from shadow_core.errors import NewerFormatError, RecordError
from shadow_store import Store
from shadow_worker._archiver import Archiver

log = structlog.get_logger()

_BATCH = 200


async def close_idle_conversations(store: Store) -> None:
    # A conversation only looks idle if its next request may still be waiting in the backlog.
    ledger = await store.backlog.ledger()
    before = max(
        0.0, ledger.now - ledger.oldest_pending_seconds - store.config.worker.conversation_idle
    )
    closed = True
    while closed:
        closed = False
        for name, records in (await store.evidence.idle_conversations(before, _BATCH)).items():
            try:
                counts = tally([RequestCounts.from_json(each) for each in records])
            except NewerFormatError:
                continue
            except RecordError as error:
                log.warning("conversation_unreadable", error=str(error))
                counts = []
            closed |= await store.evidence.close_conversation(name, len(records), counts)


async def expire_backlog(store: Store, archiver: Archiver | None) -> None:
    """Unredacted requests must not wait forever for a candidate that is away."""
    settings = store.config.worker
    while entries := await store.backlog.older_than(settings.max_age + settings.deadline, 20):
        if archiver:
            await archiver.keep(entries)
        for entry in entries:
            await store.backlog.expire(entry)
