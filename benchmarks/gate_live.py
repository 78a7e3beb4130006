"""A real hub on a real Valkey: the verdict's speed when full, and what a redeploy inherits.

This process stands in for a worker, and records comparisons through the store.
"""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Iterator

import psutil

from harness.gate_traffic import Runs
from harness.live_gate import deploy, record, redeploy
from harness.processes import Processes
from harness.runs import made_up
from harness.service import Service
from shadow_core.run import Call
from shadow_store import Store
from shadowlane.config import load_config

_DISTINCT, _REPEATS = 2500, 400
_POLLS = 30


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
