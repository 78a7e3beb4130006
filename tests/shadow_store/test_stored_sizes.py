"""Runs, comparisons and queued captures are compressed in Redis, and come out as they went in."""

import json
import random
import time
import zlib

import pytest

from shadow_core.capture import Captured
from shadow_core.errors import RecordError
from shadow_core.run import Run
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store
from shadow_store.archive import Filed
from shadow_store.archive_queue import ArchiveQueue
from shadow_store.backlog import Entry
from shadow_store.compression import compressed, expanded
from shadowlane.config import Config

AGENT = {"url": "http://127.0.0.1:1"}
ROOM = 2**30


@pytest.fixture
async def store(redis_url, agent_name):
    async with Store(Config(name=agent_name, redis_url=redis_url, primary=AGENT)) as opened:
        yield opened


def run(id, seed=0):
    return Run(id, "v1", system_prompt=random.Random(seed).randbytes(20_000).hex())


def filed(run):
    request, response = Request("POST", "/chat", [], b"\xff\n\x00"), Response(200, [], b"\n")
    return Filed.of(Captured(Mirrored(run.id, time.time(), request, response, 0.1), run))


async def test_a_run_is_sent_to_redis_once_on_its_way_to_the_archive(store, monkeypatch):
    queue, sent = ArchiveQueue(store.link), []
    await store.runs.put([run("a")])
    capture = filed(await store.runs.get("a"))
    offer = queue._offer
    monkeypatch.setattr(queue, "_offer", lambda *parts: sent.extend(parts) or offer(*parts))
    await queue.offer(Entry("1-0", {}), capture, ROOM, store.runs.last_read)
    await store.link.redis.delete(store.link.key("runs"))  # as when the entry is settled
    assert (await queue.take(ROOM, 60)).captures == [capture]
    assert sum(len(part) for part in sent if isinstance(part, bytes)) < 1000


@pytest.mark.parametrize("change", ["dropped", "replaced", "another is read"])
async def test_a_capture_is_queued_whole_whatever_has_become_of_its_stored_run(store, change):
    queue = ArchiveQueue(store.link)
    await store.runs.put([run("a"), run("b", seed=1)])
    capture = filed(await store.runs.get("a"))
    if change == "dropped":
        await store.link.redis.delete(store.link.key("runs"))
    elif change == "replaced":
        await store.runs.put([run("a", seed=2)])
    else:
        await store.runs.get("b")
    assert await queue.offer(Entry("1-0", {}), capture, ROOM, store.runs.last_read) is None
    assert (await queue.take(ROOM, 60)).captures == [capture]


async def test_a_file_is_filled_by_the_size_of_its_captures_before_compression(store):
    queue = ArchiveQueue(store.link)
    for number in range(5):
        capture = filed(Run(str(number), system_prompt="x" * 100_000))
        await queue.offer(Entry(f"1-{number}", {}), capture, ROOM)
    assert len((await queue.take(150_000, 60)).captures) == 2


async def test_what_an_earlier_release_left_in_redis_opens(store):
    redis, key, capture = store.link.redis, store.link.key, filed(run("a"))
    blob = json.dumps(capture[:-1]).encode() + b"\n" + capture.packed
    await redis.hset(key("archive", "queue"), "a", blob)
    await redis.zadd(key("archive", "due"), {"a": 0})
    await redis.hset(key("runs"), "a", run("a").to_json())
    await redis.hset(key("comparisons"), "a", zlib.compress(b'{"id": "a"}', 1))
    assert (await ArchiveQueue(store.link).take(ROOM, 60)).captures == [capture]
    assert await store.runs.get("a") == run("a")
    assert await store.comparisons.get(["a"]) == [b'{"id": "a"}']


@pytest.mark.parametrize("blob", [compressed(b"{}" * 99), zlib.compress(b"{}" * 99)])
def test_a_damaged_record_is_an_error_of_its_own_kind(blob):
    with pytest.raises(RecordError, match="damaged"):
        expanded(blob[:-3])
