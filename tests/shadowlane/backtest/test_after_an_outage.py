"""What Redis held while no worker ran reaches the archive, or is counted under its true cause."""

import asyncio
import time

import pytest

from harness.order_traffic import order_capture
from shadow_store import Store
from shadow_store.archive.keys import KEY_VARIABLE
from shadow_store.archive_queue import ArchiveQueue
from shadow_worker import _housekeeping
from shadow_worker._archiver import Archiver
from shadow_worker.agent_target import AgentPrimary
from shadow_worker.targets import Skip
from shadowlane.config import Config

COUNT = 60


@pytest.fixture
async def outage(redis_url, agent_name, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "a key")
    stores = []

    async def with_backlog(**settings):
        config = Config(
            name=agent_name,
            redis_url=redis_url,
            data_dir=str(tmp_path),
            primary={"url": "http://127.0.0.1:1"},
            archive={"queue_bytes": "8KiB"},
            **settings,
        )
        stores.append(store := Store(config))
        await store.backlog.ensure_group()
        captures = [order_capture(number) for number in range(COUNT)]
        for each in captures:
            each.mirrored.at, each.mirrored.version = time.time(), "v1"
            each.primary.id = each.mirrored.id
        await store.runs.put([each.primary for each in captures])
        await store.backlog.publish("gateway", 1, [each.mirrored for each in captures], {})
        return store, Archiver(store, config.archive, AgentPrimary(store, None))

    yield with_backlog
    for store in stores:
        await store.close()


async def archived(store, archiver):
    await archiver.flush()
    status = await ArchiveQueue(store.link).status()
    return status.written + status.waiting, status.missed


async def test_a_backlog_far_larger_than_the_queue_is_archived_whole(outage):
    store, archiver = await outage()
    entries = await store.backlog.take("worker", COUNT, 0)
    await asyncio.gather(*(archiver.capture(each, each.mirrored()) for each in entries))
    assert await archived(store, archiver) == (COUNT, {})


async def test_requests_too_old_to_replay_are_archived_before_they_expire(outage):
    store, archiver = await outage(worker={"max_age": 0.05, "deadline": 0.05})
    await asyncio.sleep(0.15)
    await _housekeeping.expire_backlog(store, archiver)
    assert (await store.backlog.ledger()).skipped == {"too_old": COUNT}
    assert await archived(store, archiver) == (COUNT, {})


async def test_an_evicted_run_is_not_taken_for_one_that_never_came(outage):
    store, archiver = await outage(retention={"runs_bytes": "10KiB"}, worker={"run_wait": 0})
    await archiver.keep(entries := await store.backlog.take("worker", COUNT, 0))
    kept, missed = await archived(store, archiver)
    assert 0 < kept < COUNT and missed == {"runs_full": COUNT - kept}
    never_sent = entries[0].mirrored()
    never_sent.id = "another"
    with pytest.raises(Skip, match="no_primary_run"):
        await AgentPrimary(store, None).run_of(never_sent)
