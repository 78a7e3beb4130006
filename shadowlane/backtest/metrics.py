"""The metrics of the archive, and of the backtest that was sent last."""

from shadow_store.archive_queue import ArchiveQueue
from shadowlane.backtest.reports import label
from shadowlane.backtest.store import SentBacktests
from shadowlane.config import Store
from shadowlane.hub.families import Families


async def collect(store: Store, out: Families) -> None:
    if result := await SentBacktests(store.link).last():
        out.gauge("backtest_timestamp_seconds", "When the latest backtest ran.", result.at)
        for each in result.candidates:
            name, verdict = label(each), each.verdict
            help = "1 for each candidate's verdict in it."
            out.gauge("backtest_verdict", help, 1, candidate=name, verdict=verdict.verdict)
            out.gauge("backtest_compared", "Its comparisons.", verdict.compared, candidate=name)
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
