"""A gateway's start and end, beside another or beside a person at the terminal."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.processes import wait_for
from harness.raw_gateway import OK, Gateway, get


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
