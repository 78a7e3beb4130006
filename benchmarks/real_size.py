"""What a run of real size costs: `python -m benchmarks.real_size [--rounds N] [ROW ...]`.

The agent is in `real_size_agent`. Every figure is CPU time or bytes, over the same agent without
`dryrun` in the same round, and is the median of the rounds.
"""

import argparse
import itertools
import json
import re
import signal
import statistics
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import redis

from benchmarks.real_size_text import PROMPT
from harness.processes import Processes, free_port, wait_for
from harness.service import Service

APP = "benchmarks.real_size_agent:app"
REQUESTS = 40  # in a round
AT_ONCE = 8
JOBS = 30
ORDERS = itertools.count(1000)
# With none of them left to pacing, every capture is compared.
SETTINGS = {
    "archive": {"keep": "7d"},
    "mirror": {"sample": 1},
    "worker": {"handshake_every": 5, "conversation_idle": 600, "reclaim_after": 60},
}


def cpu_ms(process):
    """Of all its threads, by the finest clock that the system has."""
    if psutil.LINUX:
        return time.clock_gettime(~process.pid << 3 | 2) * 1000  # as clock_getcpuclockid does
    return sum(psutil.Process(process.pid).cpu_times()[:2]) * 1000


def ask(client, port, count):
    def one(order):
        client.post(f"http://127.0.0.1:{port}/chat", json={"order": order}).raise_for_status()

    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(one, [f"A{next(ORDERS)}" for _ in range(count)]))


def start(processes):
    """The service with its three agents, and the agent without `dryrun` with its port."""
    service, model, port = Service(processes, **SETTINGS), free_port(), free_port()
    service.env["SHADOWLANE_ARCHIVE_KEY"] = "11" * 32
    env = {"MODEL": f"http://127.0.0.1:{model}/v1"}
    scripted = processes.python("-m", "benchmarks.real_size_model", model)
    plain = processes.asgi(APP, port, env | {"PLAIN": "1"})
    service.agents(APP, env, primary={"SHADOWLANE_MIRROR": "1"}).start("hub", "worker")
    scripted.wait_for_port(model)
    return service, plain.wait_for_port(port), port


def service(processes, rounds):
    service, plain, plain_port = start(processes)
    store, client = redis.Redis(port=service.ports["redis"]), httpx.Client(timeout=120)
    watched = service.roles | {"agent": service.agent_processes["primary"], "plain": plain}
    watched["Redis"] = service.valkey
    costs = {name: [] for name in (*watched, "bytes")}
    ports = [plain_port, service.ports["primary"]]

    def used():
        sent = store.info("stats")["total_net_input_bytes"]
        return {name: cpu_ms(process) for name, process in watched.items()} | {"bytes": sent}

    for number in range(1, rounds + 2):  # the first warms up
        before = used()
        for _ in range(REQUESTS // AT_ONCE):  # in turns, so that other load weighs on both alike
            ports.reverse()
            for port in ports:
                ask(client, port, AT_ONCE)
        total = number * REQUESTS
        ledger = service.settle(total)
        assert ledger["compared"] == total, ledger
        wait_for(lambda n=total: service.get("/v1/archive")["written"] == n, every=0.2)
        for name, after in used().items():
            costs[name] += [(after - before[name]) / REQUESTS] * (number > 1)

    cost = {name: statistics.median(each) for name, each in costs.items()}
    ratio = {
        name: statistics.median(a / b for a, b in zip(each, costs["plain"], strict=True))
        for name, each in costs.items()
    }
    shrinks = len(PROMPT) / len(zlib.compress(PROMPT.encode()))
    print(f"The prompt has {len(PROMPT) / 1000:.0f} KB, which zlib shrinks {shrinks:.1f} times")
    print(
        f"A mirroring agent: {cost['agent']:.1f} ms a request, against {cost['plain']:.1f}; "
        f"{ratio['agent']:.2f} times"
    )
    print(
        f"The worker: {cost['worker']:.1f} ms a comparison, {ratio['worker']:.2f} of the agent's "
        f"run; the hub {cost['hub']:.1f} ms, and Redis {cost['Redis']:.1f}"
    )
    print(f"Sent to Redis: {cost['bytes'] / 1000:.1f} KB a capture")


def jobs(processes, rounds):
    """An rq worker forks for each job. The job has two tools and no model, so it hides nothing."""
    service = Service(processes, control=False)
    hub = service.role("hub").wait_for_port(service.ports["hub"])

    def work(env):
        arguments = "-m", "benchmarks.real_size_jobs", service.ports["redis"], JOBS
        worker = processes.python(*arguments, env=env | {"TMPDIR": str(processes.folder)})
        assert worker.popen.wait(200) == 0, worker.output
        return json.loads(re.search(r"{.*}", worker.output)[0])

    live = service.agent_env("primary")
    pairs = [(work({"PLAIN": "1"})["cpu"], work(live)["cpu"]) for _ in range(rounds)]
    wait_for(lambda: service.ledger()["pending"] == rounds * (JOBS + 1))
    plain, entry = (statistics.median(each) for each in zip(*pairs, strict=True))
    ratio = statistics.median(entry / plain for plain, entry in pairs)
    print(f"An rq job: {entry:.1f} ms, against {plain:.1f}; {ratio:.2f} times")

    hub.signal(signal.SIGSTOP)
    try:
        asleep = work(live)["asleep"]
    finally:
        hub.signal(signal.SIGCONT)
    print(f"With the hub frozen, a job spends {asleep:.1f} ms off the CPU")


ROWS = {row.__name__: row for row in (service, jobs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    for name in options.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder, Processes(folder) as processes:
            ROWS[name](processes, options.rounds)


if __name__ == "__main__":
    main()
