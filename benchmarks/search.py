"""Search at full retention, beside reading every stored comparison, on a Valkey of its own.

python -m benchmarks.search [COMPARISONS]
"""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
import zlib
from pathlib import Path

from diffing import evidence_of
from harness.processes import Processes
from harness.service import Service
from shadow_core.replay import Handshake
from shadow_core.run import Call, Run, Turn
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest
from shadow_store import Store
from shadow_store.status import Spend, pair_of
from shadow_worker.recordings import Recordings
from shadowlane.config import load_config
from shadowlane.hub.search import ComparisonIndex, Search

BATCH = 200
SEARCHES = {
    "a conversation's key": Search(conversation="thread-7"),
    "text in one request": Search(q="ORDER #7,"),
    "text in none": Search(q="no such words"),
    "a tool in none": Search(tool="cancel"),
    "the first page": Search(),
}


async def fill(store, count):
    """One comparison goes the worker's way. The others are its record with other words."""
    rng, config, link = random.Random(1), store.config, store.link
    words = ["".join(rng.choices("abcdefghij", k=6)) for _ in range(2000)]
    pair = pair_of(config, "v1", Handshake("shadow", "v2", "build"), 0)
    request = Request("POST", "/", [], b'{"message": "SAID"}')
    capture = Mirrored("FIRST", time.time(), request, Response(200), 1)
    capture.conversation = "THREAD"
    await store.backlog.ensure_group()
    await store.backlog.publish("gateway", 1, [capture], {})
    [entry] = await store.backlog.take("worker", 1, 0.01)
    call = Call("get_order", {"order": "FIRST"}, "read", result="RESULT")
    ours, theirs = (
        Run("FIRST", version, turns=[Turn("scripted")], calls=[call], answer=answer)
        for version, answer in (("v1", "OURS"), ("v2", "THEIRS"))
    )
    evidence = evidence_of(ours, theirs, ours, config, capture.conversation)
    await store.record(entry, Recordings(config).of(evidence, capture, pair, Spend()))
    [first] = await store.comparisons.get(["FIRST"])

    def record(number):
        text = first.decode().replace("FIRST", f"r{number}")
        text = text.replace("THREAD", conversation_digest(f"thread-{number // 5}"))
        text = text.replace("SAID", f"About order #{number}, SAID")
        for name, length in (("SAID", 30), ("RESULT", 40), ("OURS", 60), ("THEIRS", 60)):
            text = text.replace(name, " ".join(rng.choices(words, k=length)))
        return zlib.compress(text.encode(), 1)

    for start in range(1, count, BATCH):
        records = {f"r{n}": record(n) for n in range(start, min(start + BATCH, count))}
        await link.redis.hset(link.key("comparisons"), mapping=records)
        await link.redis.zadd(link.key("pair", pair.id, "all"), dict.fromkeys(records, capture.at))
    return pair.id


async def milliseconds(work, rounds=1):
    """Of this process's CPU, the median."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        await work()
        times.append(1000 * (time.process_time() - start))
    return statistics.median(times)


async def measure(config, count):
    async with Store(config) as store:
        pair, index = await fill(store, count), ComparisonIndex(store)
        ids = sorted(await store.comparisons.all_ids(pair))

        async def scan():
            for start in range(0, len(ids), BATCH):
                for record in await store.comparisons.get(ids[start : start + BATCH]):
                    assert "no such words" not in str(json.loads(record)).casefold()

        peer = await milliseconds(scan)
        print(f"{len(ids):,} comparisons; reading them all takes {peer:,.0f} ms of CPU")
        took = await milliseconds(lambda: index.find(pair, Search(), 50))
        print(f"{'building the index':24}{took:8,.0f} ms {took / peer:7.3f}x")
        for name, search in SEARCHES.items():
            took = await milliseconds(lambda search=search: index.find(pair, search, 50), 5)
            found = len(await index.find(pair, search, 50))
            print(f"{name:24}{took:8,.0f} ms {took / peer:7.3f}x {found:3} found")
        index.close()


def main(count=20_000):
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        service = Service(processes)
        asyncio.run(measure(load_config(service.config_path), count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
