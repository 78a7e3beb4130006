"""One worker's CPU time per comparison, its replays in flight, and Redis's memory.

    python -m benchmarks.worker [--scale 10]

The recorded runs in ../shared/data go through a real stream and a real worker. The agents are a
stand-in that answers each envelope with a recorded run, so that the cores go to the worker.
"""

import argparse
import asyncio
import base64
import dataclasses
import itertools
import json
import random
import tempfile
import time

import psutil
import yaml
from aiohttp import web

from harness.processes import Processes, free_port
from harness.runs import airline_policy, recorded
from shadow_core.replay import MODE_HEADER, Envelope, Handshake, Replayed
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store
from shadowlane.config import Config

FILES = {
    "primary": "tau2.claude-opus-4-6.a",
    "candidate": "tau2.claude-sonnet-4-5",
    "control": "tau2.claude-opus-4-6.b",
}
JSON = [("content-type", "application/json")]
BATCH = 50
TEXT = json.dumps({"message": "a word " * 290}).encode()


class Agents:
    def __init__(self):
        self.runs = {side: recorded(file) for side, file in FILES.items()}
        self.tasks = sorted(set.intersection(*map(set, self.runs.values())))
        self.replies = {
            (side, task): Replayed(self.run(side, task), self.response(side, task)).to_json()
            for side in FILES
            for task in self.tasks
        }
        self.open = asyncio.Event()
        self.open.set()
        self.waiting = 0

    def run(self, side, task, id="replay"):
        run = self.runs[side][task]
        turns = [dataclasses.replace(turn, model="claude-sonnet-4-5") for turn in run.turns]
        return dataclasses.replace(run, id=id, version=version(side), turns=turns, answer=None)

    def response(self, side, task):
        return Response(200, JSON, json.dumps({"answer": self.runs[side][task].answer}).encode())

    async def handle(self, request):
        side = request.match_info["side"]
        mode = "live" if side == "primary" else "shadow"
        body = Handshake(mode, version(side), "").to_json()
        if request.method == "POST":
            task = Envelope.unseal(await request.read()).id.partition("-")[0]
            self.waiting += side == "candidate"
            await self.open.wait()
            body = self.replies[side, task]
        return web.Response(body=body, headers={MODE_HEADER: mode})


def version(side):
    return "v2" if side == "candidate" else "v1"


class Bench:
    def __init__(self, processes, agents, agents_port, workers=1, **settings):
        port = free_port()
        self.valkey = processes.valkey(port)
        settings |= {side: {"url": f"http://127.0.0.1:{agents_port}/{side}"} for side in FILES}
        settings |= {"name": "bench", "redis_url": f"redis://127.0.0.1:{port}/0"}
        path = processes.folder / f"{port}.yaml"
        path.write_text(yaml.safe_dump(settings))
        self.store = Store(Config(**settings))
        self.workers = [processes.shadowlane("worker", "-c", path) for _ in range(workers)]
        self.agents = agents
        self.numbers = itertools.count()

    async def publish(self, count, body=TEXT, batch=BATCH):
        agents = self.agents
        for _ in range(count // batch):
            numbers = list(itertools.islice(self.numbers, batch))
            tasks = {f"{(t := agents.tasks[n % len(agents.tasks)])}-{n}": t for n in numbers}
            await self.store.runs.put([agents.run("primary", t, id) for id, t in tasks.items()])
            request = Request("POST", "/chat", JSON, body)
            entries = [
                Mirrored(id, time.time(), request, agents.response("primary", t), 1, version="v1")
                for id, t in tasks.items()
            ]
            await self.store.backlog.publish("bench", numbers[0], entries, {})

    async def drained(self):
        async with asyncio.timeout(600):
            while (ledger := await self.store.backlog.ledger()).pending:
                await asyncio.sleep(0.05)
        assert not ledger.skipped, ledger

    async def compare(self, count):
        """CPU seconds per comparison: of the workers, and of Valkey."""
        groups = (self.workers, [self.valkey])
        before = [cpu_seconds(group) for group in groups]
        for _ in range(count // 500):
            await self.publish(500)
            await self.drained()
        return [(cpu_seconds(g) - b) / count for g, b in zip(groups, before, strict=True)]

    async def memory(self):
        return (await self.store.server_info())["used_memory"]

    async def close(self):
        await self.store.close()
        for process in (*self.workers, self.valkey):
            process.kill()


def cpu_seconds(processes):
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def codec_seconds(agents):
    """The peer: only reading a comparison's three runs, and writing them again, with `json`."""
    replies = list(agents.replies.values())
    started = time.process_time()
    for reply in replies * 10:
        json.dumps(json.loads(reply))
    return (time.process_time() - started) / (len(agents.tasks) * 10)


async def speed(bench, scale):
    await bench.compare(500)
    for count in sorted({1000, 1000 * scale}):
        memory = await bench.memory()
        worker, valkey = await bench.compare(count)
        grown, peer = (await bench.memory() - memory) / count, codec_seconds(bench.agents)
        print(
            f"{count:>6} comparisons: {1 / worker:.0f} a second of the worker's CPU time "
            f"({worker / peer:.1f} times json's round trip of the runs); Valkey "
            f"{valkey * 1e6:.0f} µs and {grown:,.0f} bytes each"
        )


async def images(bench, count=16):
    """The peer is only reading the request's body, and writing it again, with `json`."""
    url = (
        "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(3 * 10**6)).decode()
    )
    content = [{"type": "text", "text": "What is this?"}, {"image_url": {"url": url}}]
    body = json.dumps({"messages": [{"role": "user", "content": content}]}).encode()
    await bench.publish(BATCH)
    await bench.drained()
    before, peer = cpu_seconds(bench.workers), 0
    for _ in range(count):
        await bench.publish(1, body, batch=1)
        await bench.drained()
        started = time.process_time()
        json.dumps(json.loads(body))
        peer += time.process_time() - started
    worker = cpu_seconds(bench.workers) - before
    print(
        f"{count:>6} requests with a 4 MB image: {worker / count * 1000:.0f} ms of the worker's "
        f"CPU time each ({worker / peer:.1f} times json's round trip of the body)"
    )


async def in_flight(bench, count):
    bench.agents.open.clear()
    bench.agents.waiting = 0
    await bench.publish(count)
    async with asyncio.timeout(120):
        while bench.agents.waiting < count:
            await asyncio.sleep(0.05)
    megabytes = psutil.Process(bench.workers[0].pid).memory_info().rss / 1e6
    bench.agents.open.set()
    await bench.drained()
    print(f"{count:>6} requests in flight, each on two agents: {megabytes:.0f} MB; all compared")


async def retention(bench, scale):
    sizes = []
    for _ in range(5):
        await bench.compare(500 * scale)
        sizes.append(f"{await bench.memory() / 1e6:.1f}")
    print(f"Valkey's MB after every {500 * scale} comparisons, keeping 4 MiB: {', '.join(sizes)}")


async def sharing(bench):
    async with asyncio.timeout(60):
        while (await bench.store.status.read()).workers < len(bench.workers):
            await asyncio.sleep(0.1)
    worker, _ = await bench.compare(1500)
    shares = [each.output.count('"event": "compared"') for each in bench.workers]
    print(f"three workers compared {shares} of 1500, at {1 / worker:.0f} a second of CPU time")


async def main(scale):
    agents, port = Agents(), free_port()
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{side}/.shadowlane/replay", agents.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=16384).start()
    tools = {name: tool.kind for name, tool in airline_policy().tools.items()}
    kept = {"max_bytes": "4MiB", "max_effects": 1000}
    parts = [
        (lambda bench: speed(bench, scale), {}),
        (images, {}),
        *(
            (lambda bench, n=count: in_flight(bench, n), {"worker": {"concurrency": count}})
            for count in sorted({500, 500 * scale})
        ),
        (lambda bench: retention(bench, max(1, scale // 3)), {"retention": kept}),
        (sharing, {"workers": 3}),
    ]
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as processes:
        for measure, settings in parts:
            bench = Bench(processes, agents, port, tools=tools, **settings)
            await measure(bench)
            await bench.close()
    await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=10)
    asyncio.run(main(parser.parse_args().scale))
