"""What the gateway costs production: `python -m benchmarks.gateway [--rounds N] [ROW ...]`.

Needs nginx and wrk. Peers run in the same rounds, interleaved, and every figure is a median.
"""

import argparse
import asyncio
import json
import random
import re
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil
import uvloop

from benchmarks import gateway_peers as peers
from benchmarks.real_size_text import PASSAGES
from harness.processes import Processes, find_program, free_port, wait_for
from harness.raw_gateway import Gateway
from harness.service import Service
from shadowlane.canary.records import Rollout, Stage
from shadowlane.canary.store import Canary

SECONDS = 2
FILLER = """
wrk.body = string.rep("x", %d)
wrk.headers["X-Conversation-Id"] = "a-conversation"
"""
# Each of 1,000 conversations comes back, or the gateway would learn that this is no key.
CHAT = """
local messages, sent = [====[%s]====], 0
function request()
  sent = sent + 1
  local body = '{"conversation_id": "c-' .. sent %% 1000 .. '", "messages": ' .. messages .. '}'
  return wrk.format(nil, nil, nil, body)
end
"""
SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer 0123456789abcdef"
function done(summary, latency)
  local e = summary.errors
  print("result", summary.requests, summary.duration, latency:percentile(50),
    e.connect + e.read + e.write + e.status)
end
"""


@dataclass
class Load:
    requests: int
    per_second: float
    median_microseconds: float


def wrk(processes, port, connections, size=2000, seconds=SECONDS, pause_ms=0, is_chat=False):
    script = processes.folder / f"load-{port}.lua"
    pause = f"function delay() return {pause_ms} end" if pause_ms else ""
    messages = [{"role": "user", "content": each} for each in PASSAGES[: size // 1000]]
    script.write_text(SCRIPT + (CHAT % json.dumps(messages) if is_chat else FILLER % size) + pause)
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", script]
    command = [find_program("wrk"), *options, f"http://127.0.0.1:{port}/chat"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    requests, micros, median, errors = map(int, re.search(r"result(.*)", output)[1].split())
    if errors or not requests:
        raise SystemExit(f"{errors} of {requests} requests failed on port {port}")
    return Load(requests, requests / micros * 1e6, median)


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def start_gateway(processes, primary_port, **limits):
    redis_port = free_port()
    valkey = processes.valkey(redis_port)
    gateway = Gateway(
        processes,
        f"redis://127.0.0.1:{redis_port}/0",
        f"http://127.0.0.1:{primary_port}",
        limits.pop("gateway", None),
        mirror={"conversation": "header:X-Conversation-Id"} | limits,
        retention={"backlog_bytes": "1GiB"},
    )
    return gateway, valkey


def drained(gateway):
    """Waits for the mirror's work, then empties Redis. Returns the share that was mirrored."""
    wait_for(lambda: gateway.metric("queue_entries") == gateway.metric("in_flight_requests") == 0)
    ledger = gateway.ledger()
    gateway.in_store(lambda store: store.link.redis.flushdb())
    return ledger.pending / (ledger.seen - ledger.skipped.get("client_left", 0))


def cpu(processes, rounds):
    filler = (64, 2000, False), (640, 2000, False), (64, 20_000, False)
    for connections, size, is_chat in (*filler, (64, 2000, True), (64, 20_000, True)):
        _, primary = peers.nginx_answering(processes, size, is_chat)
        finds_key = {"conversation": []} if is_chat else {}
        gateway, valkey = start_gateway(processes, primary, **finds_key)
        proxies = {
            "gateway": (gateway.process, gateway.port),
            "nginx": peers.nginx_mirror(processes, primary, primary),
        }
        if connections == 64:  # httpx's pool finishes next to nothing with ten times as many
            port, env = free_port(), {"PRIMARY": f"http://127.0.0.1:{primary}"}
            process = processes.asgi("benchmarks.gateway_peers:fastapi_proxy", port, env)
            proxies["FastAPI"] = (process.wait_for_port(port), port)
        costs, mirrored, rates = {name: [] for name in (*proxies, "Redis")}, [], []
        for _ in range(rounds):
            for name, (process, port) in proxies.items():
                before, redis_before = cpu_seconds(process), cpu_seconds(valkey)
                load = wrk(processes, port, connections, size, is_chat=is_chat)
                requests = load.requests
                if name == "gateway":
                    rates.append(load.per_second)
                    wait_for(lambda g=gateway: g.metric("queue_entries") == 0)
                    costs["Redis"].append((cpu_seconds(valkey) - redis_before) / requests * 1e6)
                costs[name].append((cpu_seconds(process) - before) / requests * 1e6)
                if name == "gateway":
                    mirrored.append(drained(gateway))
        cost = {name: statistics.median(each) for name, each in costs.items()}
        figures = ", ".join(f"{name} {micros:.0f}" for name, micros in cost.items())
        bodies = f"{size // 1000} KB of {'chat' if is_chat else 'filler'}"
        ratios = {name: cost["gateway"] / cost[name] for name in proxies if name != "gateway"}
        yield (
            f"CPU, {connections} connections, {bodies} (µs a request): {figures}; "
            + ", ".join(f"{ratio:.2f} times {name}" for name, ratio in ratios.items())
            + f"; {min(mirrored):.1%} mirrored, at up to {max(rates):.0f} a second",
            ratios["nginx"] <= 3 and ratios.get("FastAPI", 0) <= 0.1 and min(mirrored) > 0.99,
        )


def latency(processes, rounds):
    for size in (2000, 20_000):
        _, primary = peers.nginx_answering(processes, size)
        gateway, _ = start_gateway(processes, primary)
        ports = {
            "gateway": gateway.port,
            "nginx": peers.nginx_mirror(processes, primary, primary)[1],
        }
        added = {name: [] for name in ports}
        for _ in range(rounds):
            direct = wrk(processes, primary, 1, size, 1).median_microseconds
            for name, port in ports.items():
                added[name].append(wrk(processes, port, 1, size, 1).median_microseconds - direct)
            drained(gateway)
        ours, theirs = (statistics.median(added[name]) / 1000 for name in ports)
        text = f"Added latency, {size // 1000} KB: gateway {ours:.3f} ms, nginx {theirs:.3f} ms"
        yield text, ours < 0.5


def slow_candidate(processes, rounds):
    """The whole service, with real replays, on the cores that also run the load."""
    flag = processes.folder / "slow"
    service = Service(processes, control=False)
    service.agents("benchmarks.gateway_peers:agent", candidate={"SLOW_IF": str(flag)}).start()
    port = free_port()
    env = {"SLOW_IF": str(flag)}
    processes.asgi("benchmarks.gateway_peers:plain_agent", port, env).wait_for_port(port)
    _, nginx = peers.nginx_mirror(processes, service.ports["primary"], port)
    for connections in (64, 640):
        rates = {}
        for _ in range(rounds):
            for is_slow in (False, True):
                flag.touch() if is_slow else flag.unlink(missing_ok=True)
                for name, port in (("gateway", service.ports["gateway"]), ("nginx", nginx)):
                    service.hub.post("/v1/resume")
                    load = wrk(processes, port, connections, seconds=3)
                    rates.setdefault((name, is_slow), []).append(load.per_second)
                    service.hub.post("/v1/pause")  # the backlog must not slow the next round
                    service.settle(0)
        rate = {key: statistics.median(each) for key, each in rates.items()}
        figures = ", ".join(
            f"{name} {rate[name, False]:.0f} -> {rate[name, True]:.0f}"
            for name in ("gateway", "nginx")
        )
        compared = service.ledger()["compared"]
        yield (
            f"Candidate that takes 1 s, {connections} connections (requests a second): {figures}; "
            f"{compared} compared meanwhile",
            rate["gateway", True] >= 0.9 * rate["gateway", False] and compared > 0,
        )


async def read_streams(port, count, process):
    """How many streams arrived whole, and the process's peak memory in MB."""
    opening, memory = asyncio.Semaphore(200), psutil.Process(process.pid)
    head = b"POST /chat HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 2000\r\n\r\n"

    async def read():
        async with opening:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(head + b"x" * 1999 + b"\n")
            first = await reader.readuntil(peers.EVENT)
        rest = await reader.read()
        writer.close()
        return (first + rest).count(peers.EVENT) == peers.EVENTS and rest.endswith(b"0\r\n\r\n")

    peak = 0
    async with asyncio.timeout(300):
        reading = asyncio.gather(*(read() for _ in range(count)), return_exceptions=True)
        while not reading.done():
            peak = max(peak, memory.memory_info().rss)
            await asyncio.sleep(0.05)
    return sum(result is True for result in reading.result()), peak / 1e6


def streams(processes, _):
    most = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 200) // 2
    for count in (2000, min(20_000, most)):
        port = free_port()
        processes.python("-m", "benchmarks.gateway_peers", port, count).wait_for_port(port)
        scale = count / 2000  # the limits grow with the work, so that everything is mirrored
        gateway, _ = start_gateway(
            processes,
            port,
            gateway={"max_connections": count + 100},
            queue_entries=count,
            queue_bytes=int(max(64, 16 * scale) * 2**20),
        )
        before = cpu_seconds(gateway.process)
        whole, peak = uvloop.run(read_streams(gateway.port, count, gateway.process))
        mirrored = drained(gateway)
        cost = (cpu_seconds(gateway.process) - before) / count * 1e6
        text = (
            f"{count} open streams: {count - whole} lost, {mirrored:.1%} mirrored, "
            f"{cost:.0f} µs of CPU each; gateway {peak:.0f} MB"
        )
        if scale == 1:  # at the limit of open files, nginx has none to spare for its mirror
            _, candidate = peers.nginx_answering(processes, 1000)
            nginx, front = peers.nginx_mirror(processes, port, candidate, "proxy_buffering off;")
            text += f", nginx {uvloop.run(read_streams(front, count, nginx))[1]:.0f} MB"
        yield text, whole == count and peak < 200 * scale


def rollback(processes, rounds):
    """Two gateways under load on one Redis: how soon both have left the canary."""
    _, primary = peers.nginx_answering(processes, 2000)
    _, canary = peers.nginx_answering(processes, 1000)
    processes.valkey(redis_port := free_port())
    urls = (f"redis://127.0.0.1:{redis_port}/0", f"http://127.0.0.1:{primary}")
    config = {"name": "agent", "canary": {"url": f"http://127.0.0.1:{canary}"}}
    gateways = [Gateway(processes, *urls, **config) for _ in range(2)]

    def move(before, rollout, action, answer_size):
        after, transition = rollout.after(action, time.time(), "", "", [])
        began = time.monotonic()
        gateways[0].in_store(lambda store: Canary(store.link).move(before, after, transition))
        wait_for(lambda: {len(g.request().body) for g in gateways} == {answer_size}, every=0.005)
        return after, time.monotonic() - began

    rollout, delays = None, []
    for number in range(rounds):
        planned = Rollout(f"{number:08x}", "v2", "", "v1", [Stage("live", 1, 0, 1)])
        rollout, _ = move(rollout, planned, "start", 1000)
        with ThreadPoolExecutor() as pool:
            loads = [pool.submit(wrk, processes, g.port, 64, seconds=3) for g in gateways]
            time.sleep(1 + random.random() / 2)
            rollout, delay = move(rollout, rollout, "rollback", 2000)
            delays.append(delay)
        for load in loads:
            load.result()
    wait_for(lambda: not any(gateway.metric("in_flight_requests") for gateway in gateways))
    served = sum(gateway.metric("requests_total") for gateway in gateways)
    wait_for(lambda: gateways[0].ledger().seen >= served)
    seen = gateways[0].ledger().seen
    yield (
        f"Rollback, two gateways under load: {max(delays):.2f} s at worst; "
        f"{served:.0f} requests served, {seen} in the ledger",
        max(delays) < 2 and seen == served,
    )


ROWS = {row.__name__: row for row in (cpu, latency, slow_candidate, streams, rollback)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    if missing := [name for name in ("nginx", "wrk") if not find_program(name)]:
        raise SystemExit(f"install {' and '.join(missing)} first")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    files = 65_000 if hard == resource.RLIM_INFINITY else min(hard, 65_000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    missed = 0
    for name in options.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder, Processes(folder) as processes:
            for text, holds in ROWS[name](processes, options.rounds):
                print("ok    " if holds else "MISSED", text, flush=True)
                missed += not holds
    raise SystemExit(1 if missed else 0)


if __name__ == "__main__":
    main()
