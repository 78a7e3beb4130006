"""What mirroring in the middleware costs, beside nginx: `python -m benchmarks.mirror [ROUNDS]`.

Needs nginx and wrk. One agent runs bare and with SHADOWLANE_MIRROR=1, and the difference between
the two processes' CPU, with every thread, is what mirroring adds.
"""

import statistics
import sys
import tempfile
import time

import redis

import dryrun
from benchmarks import gateway_peers as peers
from benchmarks.gateway import cpu_seconds, wrk
from harness.processes import Processes, free_port, wait_for
from harness.service import Service

CONNECTIONS = 64
SECONDS = 4
# A request costs less the faster they come, and at full speed each server gets a rate of its own.
PAUSES = {"at full speed": 0, "all at about 2,000 a second": 30}  # of a connection, in ms


async def bare(scope, receive, send):
    """It asks no model: recording a turn costs the same behind a gateway, and nginx does none."""
    if scope["type"] == "lifespan":
        return
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"x" * 2000})


mirroring = dryrun.Middleware(bare)


def settled_ledger(service):
    while True:
        before = service.ledger()
        time.sleep(1)
        if service.ledger()["seen"] == before["seen"]:
            return before


def main(rounds):
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as processes:
        mirror = {"conversation": "header:X-Conversation-Id"}
        service = Service(processes, mirror=mirror, retention={"backlog_bytes": "1GiB"})
        service.role("hub")
        servers = {}
        for name, env in (
            ("bare", {}),
            ("mirroring", service.agent_env("primary") | {"SHADOWLANE_MIRROR": "1"}),
        ):
            port = free_port()
            servers[name] = processes.asgi(f"benchmarks.mirror:{name}", port, env), port
        _, upstream = peers.nginx_answering(processes, 2000)
        servers["nginx"] = peers.nginx_mirror(processes, upstream, upstream)
        for process, port in (*servers.values(), (service.roles["hub"], service.ports["hub"])):
            process.wait_for_port(port)
        store = redis.Redis(port=service.ports["redis"])
        wait_for(store.dbsize)  # the agent has introduced itself, and has the rules
        for load, pause_ms in PAUSES.items():
            print(f"{load}:")
            measure(service, store, servers, rounds, pause_ms)


def measure(service, store, servers, rounds, pause_ms):
    costs, mirrored = {name: [] for name in (*servers, "hub")}, []
    for _ in range(rounds):
        for name, (process, port) in servers.items():
            before, hub_before = cpu_seconds(process), cpu_seconds(service.roles["hub"])
            load = wrk(service.processes, port, CONNECTIONS, seconds=SECONDS, pause_ms=pause_ms)
            if name == "mirroring":
                ledger = settled_ledger(service)
                mirrored.append(ledger["pending"] / ledger["seen"])
                hub = cpu_seconds(service.roles["hub"]) - hub_before
                costs["hub"].append(hub / load.requests * 1e6)
                store.flushdb()
            costs[name].append((cpu_seconds(process) - before) / load.requests * 1e6)
    cost = {name: statistics.median(each) for name, each in costs.items()}
    added = cost["mirroring"] - cost["bare"]
    print("  µs of CPU a 2 KB request:", ", ".join(f"{k} {v:.0f}" for k, v in cost.items()))
    print(f"  mirroring adds {added:.0f} µs, {added / cost['nginx']:.2f} times nginx with `mirror`")
    print(f"  at least {min(mirrored):.1%} of each round's requests were mirrored")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
