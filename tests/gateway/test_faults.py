import asyncio
import contextlib
import http.client
import random
import signal
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import psutil
import pytest
import trustme
import uvloop
import yaml

from gateway._connection import Connection, report_unless_given_up
from harness.processes import free_port, is_listening, wait_for
from harness.raw_gateway import OK, Gateway, RawUpstream, get, read_head

MIB = 2**20


def memory(gateway):
    return psutil.Process(gateway.process.pid).memory_info().rss


def serve_many(gateway, count, body=b"{}"):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: gateway.request(body=body).body, range(count))) == {b"ok"}


def test_redis_absent_frozen_or_killed_fails_no_request_and_the_ledger_adds_up(processes, upstream):
    port = free_port()
    mirror = {"queue_entries": 20, "queue_bytes": "1MiB"}
    gateway = Gateway(processes, f"redis://127.0.0.1:{port}/0", upstream.url, mirror=mirror)
    serve_many(gateway, 50)
    assert gateway.admin("/healthz").status == 200
    assert (gateway.metric("redis_up"), gateway.metric("queue_entries")) == (0, 20)

    valkey = processes.valkey(port)
    assert len(gateway.mirrored()) == 20
    assert gateway.ledger().skipped == {"queue_full": 30}

    valkey.signal(signal.SIGSTOP)
    serve_many(gateway, 50, bytes(200_000))
    assert 0 < gateway.metric("queue_bytes") <= MIB
    valkey.signal(signal.SIGCONT)
    queued = len(gateway.mirrored())
    assert queued and gateway.ledger().skipped == {"queue_full": 80 - queued}

    wait_for(lambda: gateway.metric("queue_bytes") == 0)
    valkey.kill()
    serve_many(gateway, 10)
    processes.valkey(port)
    wait_for(lambda: gateway.ledger().pending == 10)


@pytest.mark.slow
def test_sigterm_finishes_requests_and_then_empties_the_queue(processes, redis_url, upstream):
    gateway = Gateway(processes, redis_url, upstream.url)
    release = threading.Event()
    upstream.reply = lambda r: (r.read_body(), release.wait(60), r.send(OK))
    with ThreadPoolExecutor() as pool, gateway.connect() as idle:
        pending = pool.submit(gateway.request)
        wait_for(lambda: upstream.received)
        gateway.process.signal(signal.SIGTERM)
        wait_for(lambda: not is_listening(gateway.port))
        assert gateway.admin("/healthz").status == 503
        release.set()
        assert pending.result().body == b"ok"
        assert pending.result().getheader("connection") == "close"
        assert idle.recv(1) == b""
    assert gateway.process.popen.wait(60) == 0
    assert gateway.ledger().pending == 1


def test_a_request_that_outlasts_the_drain_is_cut_off_and_counted(processes, redis_url, upstream):
    gateway = Gateway(processes, redis_url, upstream.url, {"drain": "50ms", "max_connections": 2})
    upstream.reply = lambda received: received.wait_until_closed()
    gateway.admin("/healthz")
    with gateway.connect() as first, gateway.connect() as second:
        for client in (first, second):
            client.sendall(get())
        wait_for(lambda: len(upstream.received) == 2)
        assert gateway.send(b"").startswith(b"HTTP/1.1 503")
        assert gateway.metric("limits_hit_total", limit="gateway.max_connections") == 1
        assert gateway.process.stop() == 0
    assert gateway.ledger().skipped == {"shutdown": 2}


def test_a_dead_primary_gives_502_and_a_slow_one_504(processes, redis_url):
    port = free_port()
    gateway = Gateway(processes, redis_url, f"http://127.0.0.1:{port}", {"timeout": "200ms"})
    assert gateway.request().status == 502
    with RawUpstream(port) as upstream:
        upstream.reply = lambda received: received.wait_until_closed()
        assert gateway.request().status == 504
    assert gateway.mirrored() == []
    assert gateway.ledger().skipped == {"primary_unreachable": 1, "primary_timeout": 1}


def test_an_https_primary_is_verified_and_gets_its_own_host_name(processes, redis_url, tmp_path):
    authority, trusted = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(trusted)

    def signed_by(issuer):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert("127.0.0.1").configure_cert(context)
        return context

    with RawUpstream(tls=signed_by(trustme.CA())) as upstream:
        primary = {"url": upstream.url, "ca_file": str(trusted)}
        gateway = Gateway(processes, redis_url, primary, {"forwarded_headers": True})
        assert gateway.request().status == 502
        upstream.tls = signed_by(authority)
        headers = {"Host": "app", "X-Forwarded-For": "192.0.2.1"}
        assert gateway.request(body=bytes(3 * MIB), headers=headers).body == b"ok"
    [received] = upstream.received
    assert len(received.body) == 3 * MIB
    assert received.header("host") == upstream.url.removeprefix("https://")
    assert received.header("x-forwarded-host") == "app"
    assert received.header("x-forwarded-for") == "192.0.2.1, 127.0.0.1"


def test_a_client_that_stops_reading_or_sending_is_dropped(processes, redis_url, upstream):
    gateway = Gateway(processes, redis_url, upstream.url, {"client_timeout": "500ms"})
    sent, closed = [], threading.Event()

    def stream(received):
        try:
            received.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % 2**30)
            for _ in range(1024):
                sent.append(received.send(bytes(MIB)))
        finally:
            closed.set()

    upstream.reply = stream
    with gateway.connect() as client:
        client.sendall(get())
        assert closed.wait(60)
    assert len(sent) < 64  # what the kernel's buffers hold
    upstream.reply = lambda received: received.wait_until_closed()
    assert gateway.send(get(lines=b"Content-Length: 9\r\n") + b"half").startswith(b"HTTP/1.1 408")
    assert gateway.metric("limits_hit_total", limit="gateway.client_timeout") == 2


@pytest.fixture(scope="module")
def small_gateway(module_processes, redis_url, shared_upstream):
    mirror = {"conversation": "json:id", "queue_bytes": "4MiB"}
    limits = {"max_buffered": "4MiB", "max_captured": "8MiB"}
    return Gateway(module_processes, redis_url, shared_upstream.url, limits, mirror=mirror)


@pytest.mark.parametrize("mebibytes", [128, pytest.param(1024, marks=pytest.mark.slow)])
def test_a_huge_upload_is_served_in_bounded_memory(small_gateway, upstream, mebibytes):
    peaks = []

    def count(received):
        total = 0
        while size := int(received.file.readline(), 16):
            total += len(received.file.read(size + 2)) - 2
            if total // (8 * MIB) > len(peaks):
                peaks.append(memory(small_gateway))
        read_head(received.file)
        received.send(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n%10d" % total)

    upstream.reply = count
    before = memory(small_gateway)
    pieces = (bytes(MIB) for _ in range(mebibytes))
    response = small_gateway.request(body=pieces, headers={"Content-Type": "application/json"})
    assert int(response.body) == mebibytes * MIB
    assert max(peaks) - before < 48 * MIB


def test_open_responses_have_bytes_of_their_own_and_may_all_end_at_once(small_gateway, upstream):
    release = threading.Event()
    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (MIB + 1)
    upstream.reply = lambda r: (r.send(head + bytes(MIB)), release.wait(60), r.send(b"!"))
    responses, skipped = [], small_gateway.metric("skipped_total", reason="too_many_open")
    for _ in range(12):
        with small_gateway.connect() as client:
            client.sendall(get())
            responses.append(http.client.HTTPResponse(client))
        responses[-1].begin()
        responses[-1].read(MIB)
    assert 7 * MIB < small_gateway.metric("captured_bytes") <= 8 * MIB
    release.set()
    assert [response.read() for response in responses] == [b"!"] * 12
    assert len(small_gateway.mirrored()) == 7
    assert small_gateway.metric("skipped_total", reason="too_many_open") == skipped + 5


def test_a_taken_port_is_named_without_a_traceback(processes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        path = tmp_path / "shadowlane.yaml"
        agent = {"url": f"http://127.0.0.1:{free_port()}"}
        listen = {"listen": f"127.0.0.1:{taken.getsockname()[1]}", "admin_listen": "127.0.0.1:0"}
        config = {"name": "a", "primary": agent, "candidate": agent, "gateway": listen}
        path.write_text(yaml.safe_dump(config))
        process = processes.shadowlane("gateway", "-c", path)
        assert process.popen.wait(60) == 2
    assert "gateway.listen: cannot listen" in process.output
    assert "Traceback" not in process.output


@pytest.mark.parametrize("scheme", ["http", pytest.param("https", marks=pytest.mark.slow)])
def test_connections_cut_at_any_byte_leak_nothing(processes, redis_url, tmp_path, scheme):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")

    def message(rng, head):
        body = bytes(rng.choice((10, 300_000)))
        chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        whole = head + rng.choice((chunked, b"Content-Length: %d\r\n\r\n%b" % (len(body), body)))
        return whole[: rng.choice((len(whole), rng.randrange(len(whole))))]

    def reply(received):
        rng = random.Random(received.header("seed"))
        if rng.random() < 0.7:
            received.read_body()
        received.send(message(rng, b"HTTP/1.1 200 OK\r\n"))
        received.hang_up()

    def ask(seed):
        rng = random.Random(seed)
        with gateway.connect() as client, contextlib.suppress(OSError):
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", seed % 2, 0))
            head = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Type: a/json\r\nSeed: %d\r\n" % seed
            client.sendall(message(rng, head if seed % 3 else head.replace(b"json", b"b")))
            client.settimeout(rng.choice((0.001, 0.05)))
            client.recv(1000)

    with RawUpstream(tls=context if scheme == "https" else None) as upstream:
        upstream.reply = reply
        primary = {"url": upstream.url, "ca_file": str(trusted)}
        gateway = Gateway(processes, redis_url, primary, mirror={"conversation": "json:id"})
        wait_for(lambda: gateway.metric("redis_up"))
        process = psutil.Process(gateway.process.pid)
        open_files = process.num_fds()
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(ask, range(400)))
        assert gateway.mirrored()
        wait_for(lambda: process.num_fds() <= open_files and gateway.metric("queue_bytes") == 0)
    assert set(gateway.ledger().skipped) == {"client_left", "primary_broken"}
    assert "Traceback" not in gateway.process.output


def test_a_tls_connection_that_is_given_up_at_any_step_logs_no_error(caplog):
    authority, served = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(served)

    class Slow(ssl.SSLContext):
        def wrap_bio(self, *args, **kwargs):
            # While one handshake begins, the server answers the one before, as on a busy loop.
            threading.Event().wait(0.01)
            return super().wrap_bio(*args, **kwargs)

    authority.configure_trust(slow := Slow(ssl.PROTOCOL_TLS_CLIENT))

    async def give_up(port):
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(report_unless_given_up)
        connect = partial(loop.create_connection, lambda: Connection(60), "127.0.0.1", port)
        for steps in range(1, 7):
            openings = [asyncio.create_task(connect(ssl=slow)) for _ in range(2)]
            for _ in range(steps):
                await asyncio.sleep(0)
            for opening in openings:
                opening.cancel()
            for opening in openings:
                with contextlib.suppress(asyncio.CancelledError):
                    (await opening)[0].abort()
        loop.call_exception_handler({"message": "a real error", "exception": RuntimeError()})

    with RawUpstream(tls=served) as upstream:
        uvloop.run(give_up(urlsplit(upstream.url).port))
    assert [record.message for record in caplog.records] == ["a real error"]


async def test_an_upload_that_is_cancelled_just_as_it_may_go_on_ends():
    connection = Connection(60)
    connection.pause_writing()
    upload = asyncio.create_task(connection.drain())
    await asyncio.sleep(0)
    connection.resume_writing()
    upload.cancel()
    with pytest.raises(asyncio.CancelledError):
        await upload
