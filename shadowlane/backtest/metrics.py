"""The metrics of the archive."""

from shadow_store.archive_queue import ArchiveQueue
from shadowlane.config import Store
from shadowlane.hub.families import Families


async def collect(store: Store, out: Families) -> None:
    if store.config.archive is None:
        return
    status = await ArchiveQueue(store.link).status()
    out.counter("archive_written", "Captures written to the archive.", status.written)
    for reason, count in ({"queue_full": 0} | status.missed).items():
        out.counter("archive_missed", "Captures that the archive lost.", count, reason=reason)
    out.counter("archive_evicted", "Captures deleted early to make room.", status.evicted)
    out.gauge("archive_waiting", "Captures that wait for their file.", status.waiting)
    out.gauge("archive_bytes", "The size of the archive's files.", status.size)
    out.gauge("archive_failing", "1 if the last write failed.", status.problem is not None)
