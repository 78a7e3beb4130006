import asyncio
import time

import pytest

from harness.processes import free_port
from shadow_core.errors import NewerFormatError
from shadow_core.run import Run
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store, StoreError
from shadow_store.recording import Recording, ShownFinding
from shadow_store.status import Pair
from shadowlane.config import Config

PAIR = Pair("v1", "v2", "build", "rules", 0)
AGENT = {"url": "http://127.0.0.1:1"}


@pytest.fixture
async def open_store(redis_url, agent_name):
    stores = []

    async def opened(**settings):
        settings = {"name": agent_name, "redis_url": redis_url} | settings
        stores.append(Store(Config(primary=AGENT, candidate=AGENT, **settings)))
        await stores[-1].backlog.ensure_group()
        return stores[-1]

    yield opened
    for store in stores:
        await store.close()


def mirrored(number):
    request = Request("POST", "/chat", [("a", "\xff")], b"\xff\x00")
    return Mirrored(f"run-{number}", time.time(), request, Response(200, [], b"ok"), 0.1)


async def taken(store, count):
    await store.backlog.publish(f"g{time.time()}", 1, [mirrored(n) for n in range(count)], {})
    return await store.backlog.take("worker", count, 0.1)


def recording(**fields):
    defaults = {"pair": PAIR, "at": time.time(), "record": b"{}", "differs": False}
    return Recording(**defaults | {"sums": {"compared": 1}} | fields)


async def test_a_request_comes_out_of_the_stream_as_it_went_in(open_store):
    store, sent = await open_store(), mirrored(1)
    await store.backlog.publish("g", 1, [sent], {})
    assert [entry.mirrored() for entry in await store.backlog.take("w", 5, 0.1)] == [sent]


async def test_a_batch_sent_twice_is_counted_once(open_store):
    store = await open_store()
    for _ in range(2):
        await store.backlog.publish("g", 1, [mirrored(1)], {"not_sampled": 3})
    ledger = await store.backlog.ledger()
    assert (ledger.seen, ledger.pending, ledger.skipped) == (4, 1, {"not_sampled": 3})


async def test_a_full_backlog_refuses_and_counts(open_store):
    store = await open_store(retention={"backlog_entries": 2})
    await taken(store, 5)
    ledger = await store.backlog.ledger()
    assert (ledger.seen, ledger.pending, ledger.skipped) == (5, 2, {"backlog_full": 3})


async def test_racing_workers_count_a_request_once_and_delete_its_tape(open_store):
    store = await open_store()
    await store.runs.put([Run("run-0")])
    [entry] = await taken(store, 1)
    once = recording(counts=[("k", 1, "k")])
    outcomes = await asyncio.gather(*(store.record(entry, once) for _ in range(5)))
    await store.backlog.skip(entry, "too_old")
    ledger = await store.backlog.ledger()
    assert sum(outcomes) == 1
    assert (ledger.compared, ledger.pending, ledger.skipped) == (1, 0, {})
    assert (await store.evidence.read(PAIR.id)).counts == {"k": 1}
    assert await store.runs.get("run-0") is None


async def test_entries_trimmed_from_under_a_worker_are_accounted_for(open_store):
    store = await open_store()
    entries = await taken(store, 3)
    await store.link.redis.xtrim(store.link.key("backlog"), 1, approximate=False)
    assert not await store.record(entries[0], recording())
    for _ in range(2):
        ledger = await store.backlog.ledger()
        assert (ledger.seen, ledger.pending, ledger.skipped) == (3, 1, {"trimmed": 2})
        await store.backlog.reconcile()
    assert [entry.id for entry in await store.backlog.reclaim("other", 9, 0)] == [entries[2].id]


async def test_a_released_entry_is_reclaimed_at_once_without_losing_an_attempt(open_store):
    store = await open_store()
    held, released = await taken(store, 2)
    await store.backlog.renew("worker", [held.id])
    await store.backlog.release("worker", released)
    reclaimed = await store.backlog.reclaim("other", 9, 600)
    assert [(entry.id, entry.deliveries) for entry in reclaimed] == [(released.id, 1)]


async def test_a_flood_of_matches_does_not_evict_a_rare_difference(open_store):
    store = await open_store(retention={"max_bytes": 100})
    first, *rest = await taken(store, 50)
    await store.record(first, recording(differs=True, record=b'"rare"'))
    for entry in rest:
        await store.record(entry, recording())
    assert await store.comparisons.get([first.run_id]) == [b'"rare"']
    assert len(await store.comparisons.latest(PAIR.id, 100)) < 10
    assert (await store.status.read()).totals["limit|max_bytes"] > 40


async def test_comparisons_past_their_age_are_dropped_and_their_counts_stay(open_store):
    store = await open_store(retention={"max_age": 60})
    old, new = await taken(store, 2)
    await store.record(old, recording(at=time.time() - 120))
    await store.record(new, recording())
    await store.retention.enforce()
    assert await store.comparisons.latest(PAIR.id, 9) == [new.run_id]
    assert (await store.evidence.read(PAIR.id)).compared == 2


async def test_keys_findings_and_tool_labels_are_bounded(open_store):
    store = await open_store(
        retention={"max_count_keys": 2, "max_findings": 1}, hub={"max_tool_labels": 1}
    )
    for number, entry in enumerate(await taken(store, 4)):
        name = f"tool-{number}"
        await store.record(
            entry,
            recording(
                counts=[(name, 1, "other")],
                findings=[ShownFinding(name, "{}", ["candidate"], write=True)],
                tool_sums={name: {"calls": 1}},
            ),
        )
    evidence = await store.evidence.read(PAIR.id)
    assert evidence.counts == {"tool-0": 1, "tool-1": 1, "other": 2}
    assert (len(evidence.findings), evidence.unlisted_write_findings) == (2, 2)
    assert evidence.sums == {"compared": 4, "calls|tool-0": 1, "calls|(other)": 3}


async def test_a_conversation_that_grew_while_being_closed_stays_open(open_store):
    store = await open_store()
    first, second = await taken(store, 2)
    await store.record(first, recording(conversation="c", observation="1"))
    [name] = await store.evidence.idle_conversations(time.time() + 1, 9)
    await store.record(second, recording(conversation="c", observation="2"))
    closings = [
        await store.evidence.close_conversation(name, n, [("k", 1, "k")]) for n in (1, 2, 2)
    ]
    assert closings == [False, True, False]
    assert (await store.evidence.read(PAIR.id)).counts == {"k": 1}


async def test_unclaimed_runs_are_bounded_in_size(open_store):
    store = await open_store(retention={"runs_bytes": 1000})
    for number in range(20):
        await store.runs.put([Run(f"run-{number}")])
    assert await store.runs.get("run-0") is None
    assert await store.runs.get("run-19") == Run("run-19")


async def test_the_rate_is_shared_between_workers(open_store):
    stores = [await open_store(), await open_store()]
    waits = [await store.status.reserve_replay(0.01) for store in stores * 2]
    assert [round(wait / 100) for wait in waits] == [0, 1, 2, 3]


async def test_data_of_a_later_release_is_refused_by_name(open_store):
    store = await open_store()
    await store.link.redis.hset(store.link.key("status"), "format", 99)
    with pytest.raises(NewerFormatError, match="format 99"):
        await store.status.read()


async def test_an_unreachable_redis_is_named_without_its_password(open_store):
    with pytest.raises(StoreError, match=r"Redis at redis://127\.0\.0\.1:\d+/0") as raised:
        await open_store(redis_url=f"redis://:hunter2@127.0.0.1:{free_port()}/0")
    assert "hunter2" not in str(raised.value)
