"""The service under a steady load, and what must hold whatever is done to it."""

import contextlib
import itertools
import os
import threading
import time
from collections import Counter

import httpx
import psutil
import redis

from harness.processes import free_port, wait_for
from harness.service import Service

# CI runs the short form; `make chaos` sets it higher.
SCALE = float(os.environ.get("CHAOS_SCALE", 1))
AGENT = "tests.end_to_end.chaos.agent:app"
CLIENTS, PAUSE = 4, 0.04  # at most 100 requests a second
MAX_REQUESTS_PER_CLIENT = 20_000
MAX_ROLE_MEGABYTES = 250
FIGURES = []


class Rig(Service):
    def __init__(self, processes, **config):
        self.redis_port = free_port()
        worker = {"reclaim_after": 2, "deadline": 10, "max_attempts": 5}
        super().__init__(
            processes,
            redis_url=f"redis://127.0.0.1:{self.redis_port}/0",
            worker=worker | config.pop("worker", {}),
            **config,
        )
        self.writes_path = processes.folder / "ledger"
        self.writes_path.touch()
        self.env["LEDGER"] = str(self.writes_path)
        self.redis = redis.Redis(port=self.redis_port, protocol=2)
        self.stream = f"shadowlane:{{{self.config['name']}}}:backlog"
        self.gateways = [self.url("gateway")]
        self.extra = {}  # added to the body of each request of the load
        self.served = []
        self.failures = []
        self.others = 0  # requests sent beside the load
        self._orders = itertools.count()

    def start_redis(self):
        self.valkey = self.processes.valkey(
            self.redis_port, "--appendonly", "yes", "--appendfsync", "always"
        )

    def start_agent(self, side, app=AGENT, **env):
        if side in self.agent_processes:
            self.agent_processes[side].kill()
        return self.agent(side, app, {"SIDE": side} | env)

    def start_all(self, **agent_env):
        for side in ("primary", "candidate", "control"):
            self.start_agent(side, **agent_env)
        return self.start()

    def hold(self, seconds):
        time.sleep(seconds * SCALE)

    def serve_more(self, count=40):
        target = len(self.served) + count * SCALE
        wait_for(lambda: len(self.served) >= target or self.failures)

    @contextlib.contextmanager
    def load(self):
        stop = threading.Event()
        clients = [threading.Thread(target=self._client, args=(stop,)) for _ in range(CLIENTS)]
        for client in clients:
            client.start()
        try:
            self.serve_more()
            yield
            self.serve_more()
        finally:
            stop.set()
            for client in clients:
                client.join()

    def _client(self, stop):
        with httpx.Client(timeout=60) as client:
            for _ in range(MAX_REQUESTS_PER_CLIENT):
                if stop.wait(PAUSE):
                    return
                number = next(self._orders)
                gateways = self.gateways
                try:
                    url = gateways[number % len(gateways)]
                    client.post(url, json={"order": str(number)} | self.extra).raise_for_status()
                    self.served.append(str(number))
                except httpx.HTTPError as error:
                    self.failures.append(repr(error))

    def verify(self, fault, forgotten=0):
        """The ledger, once all has settled. At most `forgotten` requests may be missing from it."""
        sent = len(self.served) + self.others
        assert self.failures == []
        wait_for(lambda: self.hub.get("/readyz").is_success)
        self.settle(sent - forgotten)
        if forgotten:  # so there is no exact count to wait for
            time.sleep(1)
        ledger = self.settle(0)
        assert sent - forgotten <= ledger["seen"] <= sent
        assert ledger["seen"] == ledger["compared"] + sum(ledger["skipped"].values())
        assert (
            sum(pair["compared"] for pair in self.get("/v1/pairs")["pairs"]) == ledger["compared"]
        )
        written = Counter(self.writes_path.read_text().splitlines())
        assert written == Counter(f"primary {order}" for order in self.served)
        megabytes = {name: peak_megabytes(process) for name, process in self.roles.items()}
        assert max(megabytes.values()) < MAX_ROLE_MEGABYTES, megabytes
        FIGURES.append(
            f"{fault:<34}{sent:>6}{ledger['seen']:>6}{ledger['compared']:>9}"
            f"{max(megabytes.values()):>8.0f}  {ledger['skipped'] or ''}"
        )
        return ledger


def peak_megabytes(process):
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    return psutil.Process(process.pid).memory_info().rss / 2**20
