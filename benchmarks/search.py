"""Search at full retention, beside reading every stored comparison, on a Valkey of its own.

python -m benchmarks.search [COMPARISONS]
"""

import asyncio
import copy
import json
import random
import statistics
import sys
import tempfile
import time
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
    rng, config = random.Random(1), store.config
    words = ["".join(rng.choices("abcdefghij", k=6)) for _ in range(2000)]
    pair = pair_of(config, "v1", Handshake("shadow", "v2", "build"), 0)
    recordings = Recordings(config)
    await store.backlog.ensure_group()

    def text(length):
        return " ".join(rng.choices(words, k=length))

    def capture(number):
        body = json.dumps({"message": f"About order #{number}, {text(30)}"}).encode()
        made = Mirrored(f"r{number}", time.time(), Request("POST", "/", [], body), Response(200), 1)
        made.conversation = conversation_digest(f"thread-{number // 5}")
        return made

    for start in range(0, count, BATCH):
        captures = [capture(number) for number in range(start, min(start + BATCH, count))]
        await store.backlog.publish("gateway", start + 1, captures, {})
        for entry in await store.backlog.take("worker", BATCH, 0.01):
            call = Call("get_order", {"order": entry.run_id}, "read", result=text(40))
            ours = Run(entry.run_id, "v1", turns=[Turn("scripted")], calls=[call], answer=text(60))
            theirs, mirrored = copy.copy(ours), entry.mirrored()
            theirs.version, theirs.answer = "v2", text(60)
            evidence = evidence_of(ours, theirs, ours, config, mirrored.conversation)
            await store.record(entry, recordings.of(evidence, mirrored, pair, Spend()))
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
