"""An rq worker sends its jobs' captures, so that no job waits for the hub and none is lost."""

import asyncio
import os
import signal

import pytest
import redis
import rq

from harness.processes import wait_for
from harness.service import Service
from shadow_store import Store
from shadowlane.config import load_config

pytestmark = pytest.mark.slow
WORKER = """
import os, signal, sys, threading, time
import dryrun

@dryrun.entry(conversation="order")
def answer(order, password="", size=0):
    dryrun.turn()
    return "x" * size

def plain(order):
    answer(order, password="hunter2-hunter2")
    return [thread.name for thread in threading.enumerate()]

def killed():
    answer("killed")
    os.kill(os.getpid(), signal.SIGKILL)

def declares():
    dryrun.read(lambda: 1, name="late")()
    answer("declares")

def closes_its_files():
    own = os.open("own", os.O_CREAT | os.O_WRONLY)
    for name in os.listdir("/dev/fd"):
        if "memfd" in os.path.realpath(f"/dev/fd/{name}"):
            os.dup2(own, int(name))
    answer("closes")

def too_large():
    answer("x" * 2**24)

def goes_on():
    answer("early")
    while not os.path.exists("go"):
        time.sleep(0.02)

import redis, rq

class Worker(rq.Worker):
    def subscribe(self):
        pass

connection = redis.Redis(port=int(sys.argv[1]), db=1)
Worker(["default"], connection=connection).work()
"""


def test_jobs_end_while_the_hub_is_away_and_their_captures_arrive_later(processes):
    service = Service(processes)
    queue = rq.Queue(connection=redis.Redis(port=service.ports["redis"], db=1))
    env = service.agent_env("primary") | {"TMPDIR": str(processes.folder)}
    env["SHADOWLANE_MAX_FLUSH_MS"] = "600000"  # a job that sent for itself would never end
    processes.python("-c", WORKER, service.ports["redis"], env=env)

    def stored(read):
        async def call():
            async with Store(load_config(service.config_path)) as store:
                return await read(store)

        return asyncio.run(call())

    def run(name, *arguments):
        job = queue.enqueue(f"__main__.{name}", *arguments)
        wait_for(lambda: job.get_status() in ("finished", "failed"))
        return job.return_value()

    assert [run("plain", order) for order in ("a", "a")] == [["MainThread"]] * 2
    for name in ("killed", "too_large", "declares"):
        run(name)
    hub = service.start("hub").roles["hub"]
    wait_for(lambda: service.ledger()["seen"] == 5)
    assert service.ledger()["skipped"] == {"body_too_large": 1}
    wait_for(lambda: "late" in getattr(stored(lambda s: s.runs.last_sender()), "tools", ()))
    entries = [each.mirrored() for each in stored(lambda s: s.backlog.older_than(-60, 10))]
    first, second, *others = (each.conversation for each in entries)
    assert first == second and len({first, *others}) == 3
    assert b"hunter2" not in entries[0].request.body and b'"a"' in entries[0].request.body
    assert len(stored(lambda s: s.runs.get(entries[0].id)).turns) == 1

    hub.signal(signal.SIGSTOP)
    try:
        assert run("plain", "b") == ["MainThread"]
    finally:
        hub.signal(signal.SIGCONT)
    run("closes_its_files")
    queue.enqueue("__main__.goes_on")
    try:
        wait_for(lambda: service.ledger()["pending"] == 7)
    finally:
        (processes.folder / "go").touch()
    assert os.path.getsize(processes.folder / "own") == 0
