"""A real hub on a real Valkey: the verdict's speed when full, and what a redeploy inherits.

This process stands in for a worker, and records comparisons through the store.
"""

import asyncio
import random
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator

import psutil

from benchmarks.diff_data import made_up
from benchmarks.gate_traffic import Runs
from diffing._comparison import compare
from shadow_core._config._load import load_config
from shadow_core._replay import Handshake
from shadow_core._run import Call
from shadow_core._store import Store
from shadow_core._store._status import AgentStatus, Pair, Spend
from shadow_core._traffic import Mirrored, Request, Response
from shadow_worker._recordings import Recordings
from shadow_worker._verdict import pair_of
from tests.support.processes import Processes
from tests.support.service import Service

_DISTINCT, _REPEATS = 2500, 400
_POLLS = 30


async def deploy(store: Store, build: str) -> Pair:
    """The candidate keeps its version's name, so only its build tells a redeploy."""
    handshakes = {"candidate": Handshake("shadow", "v2", build)}
    handshakes["control"] = Handshake("shadow", "v1", "first")
    pair = pair_of(store.config, "v1", handshakes["candidate"], 0)
    agents = {side: AgentStatus(time.time(), handshake) for side, handshake in handshakes.items()}
    await store.status.report("benchmark", 3600, agents, pair)
    return pair


async def record(store: Store, pair: Pair, traffic: Iterable[Runs], repeats: int) -> None:
    """Each comparison is recorded once, with the weight of `repeats`."""
    recordings = Recordings(store.config)
    await store.backlog.ensure_group()
    for runs in traffic:
        name = uuid.uuid4().hex
        mirrored = Mirrored(name, time.time(), Request("POST", "/"), Response(200), 1.0)
        await store.backlog.publish(name, 1, [mirrored], {})
        (entry,) = await store.backlog.take("benchmark", 1, 1)
        recording = recordings.of(compare(*runs, store.config), mirrored, pair, Spend())
        recording.counts = [(key, n * repeats, other) for key, n, other in recording.counts]
        recording.sums = {key: amount * repeats for key, amount in recording.sums.items()}
        await store.record(entry, recording)


async def redeploy(service: Service, store: Store) -> tuple[dict, dict]:
    """The verdict before and after."""
    usual = made_up(Call("refund", {"order": 1}))
    await record(store, await deploy(store, "first"), [(usual, usual, usual)], repeats=300)
    before = service.verdict()
    await deploy(store, "second")
    return before, service.verdict()


def varied_traffic() -> Iterator[Runs]:
    rng = random.Random(1)

    def run():
        calls = [Call(f"t{rng.randrange(150)}", {"n": rng.randrange(2)}) for _ in range(3)]
        return made_up(*calls, tokens=rng.randrange(500, 2000))

    return ((run(), run(), run()) for _ in range(_DISTINCT))


async def main(service: Service) -> None:
    async with Store(load_config(service.config_path)) as store:
        for when, verdict in zip(("before", "after"), await redeploy(service, store), strict=True):
            print(f"{when} a redeploy: {verdict['verdict']}, {verdict['compared']} compared")
        pair = await deploy(store, "third")
        await record(store, pair, varied_traffic(), _REPEATS)
        evidence = await store.evidence.read(pair.id)
    servers = [psutil.Process(process.pid) for process in (service.roles["hub"], service.valkey)]
    waits = []
    cpu = -sum(sum(server.cpu_times()[:2]) for server in servers)
    for _ in range(_POLLS):
        start = time.perf_counter()
        compared = service.verdict()["compared"]
        waits.append(time.perf_counter() - start)
    cpu += sum(sum(server.cpu_times()[:2]) for server in servers)
    print(
        f"GET /v1/verdict with {compared:,} compared, {len(evidence.counts):,} count keys and "
        f"{len(evidence.findings)} findings: {cpu / _POLLS * 1000:.0f} ms of CPU in hub and "
        f"Valkey, median wait {statistics.median(waits) * 1000:.0f} ms"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as processes:
        asyncio.run(main(Service(processes).start("hub")))
