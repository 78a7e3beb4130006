"""A gateway's start and end, beside another or beside a person at the terminal."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processes import wait_for
from harness.raw_gateway import OK, SERVE, Gateway, get


def test_a_new_gateway_takes_over_and_two_interrupts_end_its_drain(processes, redis_url, upstream):
    # By name, so that the real resolver is used too.
    gateway = Gateway(processes, redis_url, upstream.url.replace("127.0.0.1", "localhost"))
    old, release = gateway.process, threading.Event()
    upstream.reply = lambda r: (r.read_body(), release.wait(60), r.send(OK))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.request)
        wait_for(lambda: upstream.received)
        gateway.start()
        wait_for(lambda: "replaced" in old.output)
        assert gateway.admin("/healthz").status == 200
        release.set()
        assert pending.result().body == b"ok"
    assert old.popen.wait(60) == 0

    upstream.reply = lambda received: received.wait_until_closed()
    with gateway.connect() as client:
        client.sendall(get())
        wait_for(lambda: len(upstream.received) == 2)
        gateway.process.signal(signal.SIGINT)
        wait_for(lambda: "draining" in gateway.process.output)
        gateway.process.signal(signal.SIGINT)
        assert gateway.process.popen.wait(60) == 0
    assert gateway.ledger().skipped == {"shutdown": 1}


@pytest.mark.slow
def test_after_a_handover_a_stream_outlasts_the_drain(processes, redis_url, upstream):
    gateway = Gateway(processes, redis_url, upstream.url, {"drain": "10ms"})
    old, release = gateway.process, threading.Event()
    upstream.reply = lambda r: (r.read_body(), release.wait(60), r.send(OK))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.request)
        wait_for(lambda: upstream.received)
        gateway.start()
        wait_for(lambda: "draining" in old.output)
        old.signal(signal.SIGTERM)  # as a deploy script does, once the new one is up
        time.sleep(0.3)
        release.set()
        assert pending.result().body == b"ok"
    assert old.popen.wait(60) == 0


@pytest.mark.slow
def test_without_a_successor_an_endless_stream_keeps_no_restart_waiting(
    processes, redis_url, upstream
):
    gateway = Gateway(processes, redis_url, upstream.url)
    upstream.reply = lambda received: received.wait_until_closed()
    with gateway.connect() as client:
        client.sendall(get())
        wait_for(lambda: upstream.received)
        gateway.process.signal(signal.SIGTERM)
        assert gateway.process.popen.wait(50) == 0
    assert gateway.ledger().skipped == {"shutdown": 1}


LOSES_CANCELLATIONS = """
import asyncio, contextlib
from gateway._mirror import Mirror

async def run(self):
    for _ in range(2):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
    await asyncio.Event().wait()

Mirror.run = run
"""


@pytest.mark.slow
def test_a_job_that_loses_a_cancellation_does_not_keep_the_process(processes, redis_url, upstream):
    gateway = Gateway(processes, redis_url, upstream.url)
    gateway.process.stop()
    process = processes.python("-c", LOSES_CANCELLATIONS + SERVE, gateway.path)
    process.wait_for_port(gateway.port).signal(signal.SIGTERM)
    assert process.popen.wait(30) == 0
