import gzip
import http.client
import re
import socket
import ssl
import threading

import pytest
from hypothesis import given, settings, strategies as st
from websockets.sync.client import connect
from websockets.sync.server import serve

from harness.processes import wait_for
from harness.raw_gateway import OK, Gateway, get, read_head, reply_with

CHUNKED_OK = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def gateway(module_processes, redis_url, shared_upstream):
    # Shared, so that whatever one request leaves on a connection would meet the next.
    pool = {"upstream_idle": "1m", "upstream_max_age": "1h", "share_connections": True}
    return Gateway(module_processes, redis_url, shared_upstream.url, pool)


def without_run_header(head):
    return re.sub(rb"x-shadowlane-run: \w+\r\n", b"", head)


@pytest.mark.parametrize(
    "target",
    [b"/a%2Fb/../c//d", b"/?a=%zz&&b=1;c&a=+%20", b"/x?", b'/caf\xc3\xa9?q=["{|}"]', b"*"],
)
def test_the_target_arrives_as_it_was_sent(gateway, upstream, target):
    gateway.send(get(target))
    assert upstream.received[0].head.startswith(b"GET " + target + b" HTTP/1.1\r\n")


def test_headers_keep_their_case_order_and_bytes_and_none_is_added(gateway, upstream):
    lines = b"X-b: 1\r\nx-A: \xff\xfe\r\nX-b: 2\r\nEmpty: \r\nAuthorization: Bearer x\r\n"
    gateway.send(get(lines=lines))
    assert without_run_header(upstream.received[0].head) == (
        b"GET / HTTP/1.1\r\nHost: app\r\n" + lines
    )


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE", "GET", "OPTIONS", "BREW"])
def test_any_method_carries_a_body(gateway, upstream, method):
    assert gateway.request(method, body=bytes(range(256))).status == 200
    assert upstream.received[0].head.startswith(method.encode())
    assert upstream.received[0].body == bytes(range(256))


def test_gzip_repeated_cookies_and_the_reason_phrase_pass_unchanged(gateway, upstream):
    body = gzip.compress(b"hello" * 100)
    head = (
        b"HTTP/1.1 299 Fine\r\nSet-Cookie: a=1\r\nContent-Encoding: gzip\r\nSet-Cookie: b=2\r\n"
        b"Content-Length: %d\r\n" % len(body)
    )
    upstream.reply = reply_with(head + b"\r\n" + body)
    assert gateway.send(get()) == head + b"Connection: close\r\n\r\n" + body


def test_one_users_cookies_never_reach_another(gateway, upstream):
    upstream.reply = reply_with(OK.replace(b"\r\n", b"\r\nSet-Cookie: user=ann\r\n", 1))
    gateway.request()
    gateway.request()
    assert upstream.received[1].socket is upstream.received[0].socket
    assert upstream.received[1].header("cookie") is None


@settings(max_examples=30)
@given(pieces=st.lists(st.binary(min_size=1, max_size=300), max_size=6), step=st.integers(1, 200))
def test_chunked_bodies_pass_both_ways_however_they_are_split(
    gateway, shared_upstream, pieces, step
):
    framed = b"".join(b"%x;ext=1\r\n%b\r\n" % (len(p), p) for p in pieces) + b"0\r\n\r\n"

    def trickle(send, data):
        for start in range(0, len(data), step):
            send(data[start : start + step])

    def reply(received):
        received.read_body()
        trickle(received.send, CHUNKED_OK + framed)

    shared_upstream.reply = reply
    with gateway.connect() as client:
        trickle(client.sendall, get(lines=b"Transfer-Encoding: chunked\r\n") + framed)
        response = http.client.HTTPResponse(client)
        response.begin()
        assert response.read() == shared_upstream.received[-1].body == b"".join(pieces)


def test_trailers_pass_but_for_shadowlanes_own(gateway, upstream):
    end = b"1\r\na\r\n0\r\nDigest: d\r\nX-Shadowlane-Run: forged\r\n\r\n"
    upstream.reply = reply_with(CHUNKED_OK + end)
    reply = gateway.send(get(lines=b"Transfer-Encoding: chunked\r\n") + end)
    assert upstream.received[0].trailers == b"Digest: d\r\n"
    assert reply.endswith(b"1\r\na\r\n0\r\nDigest: d\r\n\r\n")


def test_events_are_forwarded_one_by_one(gateway, upstream):
    seen = threading.Semaphore(0)

    def reply(received):
        received.send(CHUNKED_OK)
        for number in range(3):
            seen.acquire(timeout=60)
            received.send(b"9\r\ndata: %d\n\n\r\n" % number)
        received.send(b"0\r\n\r\n")

    upstream.reply = reply
    with gateway.connect() as client:
        client.sendall(get())
        response = http.client.HTTPResponse(client)
        response.begin()
        for number in range(3):
            seen.release()
            assert response.read(9) == b"data: %d\n\n" % number


@pytest.mark.parametrize("sent", [b"", CHUNKED_OK + b"1\r\na\r\n"])
def test_a_clients_disconnect_closes_the_upstream_request(gateway, upstream, sent):
    closed = threading.Event()
    upstream.reply = lambda r: (r.send(sent), r.wait_until_closed(), closed.set())
    before = gateway.metric("skipped_total", reason="client_left")
    with gateway.connect() as client:
        client.sendall(get())
        wait_for(lambda: upstream.received)
    assert closed.wait(60)
    wait_for(lambda: gateway.metric("skipped_total", reason="client_left") == before + 1)


def test_an_abandoned_upload_never_looks_complete_upstream(gateway, upstream):
    rest = []
    upstream.reply = lambda received: rest.append(received.file.read())
    with gateway.connect() as client:
        client.sendall(get(lines=b"Transfer-Encoding: chunked\r\n") + b"1\r\na\r\n")
        wait_for(lambda: upstream.received)
    assert wait_for(lambda: rest) == [b"1\r\na\r\n"]


def test_a_response_that_is_cut_short_never_looks_complete(gateway, upstream):
    upstream.reply = lambda r: (r.read_body(), r.send(CHUNKED_OK + b"1\r\na\r\n"), r.hang_up())
    with pytest.raises(http.client.IncompleteRead):
        gateway.request()


@pytest.mark.parametrize("method", ["GET", "PUT", "POST"])
def test_a_request_lost_on_a_reused_connection_is_not_sent_again(gateway, upstream, method):
    gateway.request()
    upstream.reply = lambda received: (received.read_body(), received.hang_up())
    assert gateway.request(method).status == 502
    first, second = upstream.received
    assert second.socket is first.socket


def test_a_connection_that_the_primary_closed_is_not_reused(gateway, upstream):
    gateway.request()
    upstream.received[0].hang_up()
    gateway.admin("/healthz")
    assert gateway.request().status == 200


def test_bytes_after_a_response_never_reach_the_next_client(gateway, upstream):
    upstream.reply = reply_with(OK + OK.replace(b"\r\n\r\nok", b"\r\n\r\nno"))
    assert [gateway.request().body for _ in range(3)] == [b"ok"] * 3


@pytest.mark.parametrize(
    "raw",
    [b"garbage\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n", b"HTTP/1.1 101 \r\n\r\n"],
)
def test_a_reply_that_is_not_http_gives_502(gateway, upstream, raw):
    upstream.reply = reply_with(raw)
    assert gateway.request().status == 502


@pytest.mark.parametrize(("method", "status"), [(b"HEAD", 200), (b"GET", 304)])
def test_a_length_without_a_body_is_passed_on(gateway, upstream, method, status):
    head = b"HTTP/1.1 %d X\r\nContent-Length: 500\r\n" % status
    upstream.reply = reply_with(head + b"\r\n")
    assert gateway.send(get(method=method)) == head + b"Connection: close\r\n\r\n"


def test_a_response_that_ends_with_its_connection_is_whole(gateway, upstream):
    upstream.reply = lambda r: (r.read_body(), r.send(b"HTTP/1.0 200 OK\r\n\r\nall"), r.hang_up())
    assert gateway.request().body == b"all"


def test_an_http_1_0_client_gets_no_chunks(gateway, upstream):
    upstream.reply = reply_with(CHUNKED_OK + b"2\r\nok\r\n0\r\n\r\n")
    assert gateway.send(b"GET / HTTP/1.0\r\n\r\n").endswith(b"close\r\n\r\nok")
    assert upstream.received[0].header("host") == upstream.url.removeprefix("http://")


def test_pipelined_requests_are_answered_in_order(gateway, upstream):
    upstream.reply = lambda received: received.send(OK[:-2] + received.head[4:6])
    reply = gateway.send(b"GET /1 HTTP/1.1\r\nHost: app\r\n\r\n" + get(b"/2"))
    assert re.findall(rb"\r\n\r\n(/\d)", reply) == [b"/1", b"/2"]


def test_a_client_that_expects_100_gets_it(gateway, upstream):
    with gateway.connect() as client, client.makefile("rb") as file:
        client.sendall(get(lines=b"Expect: 100-continue\r\nContent-Length: 2\r\n"))
        assert read_head(file) == b"HTTP/1.1 100 Continue\r\n"
        client.sendall(b"hi")
        assert file.read().endswith(b"ok")
    assert upstream.received[0].body == b"hi"


def test_an_early_refusal_reaches_a_client_that_is_still_uploading(gateway, upstream):
    refusal = b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n"
    upstream.reply = lambda received: (received.send(refusal), received.wait_until_closed())
    assert gateway.request(body=bytes(20 * 2**20)).status == 413


def test_an_offer_of_h2c_is_dropped_and_the_body_kept(gateway, upstream):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    assert gateway.request(body=b"hello", headers=offer).status == 200
    assert upstream.received[0].body == b"hello"
    assert b"h2c" not in upstream.received[0].head
    assert upstream.received[0].header("http2-settings") is None


@pytest.mark.parametrize(
    "lines",
    [
        b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        b"Content-Length: 1\r\nContent-Length: 2\r\n",
        b"Content-Length: -1\r\n",
        b"Transfer-Encoding: gzip, chunked\r\n",
        b"Bad Name: 1\r\n",
        b"A: 1\nB: 2\r\n",
        b"A: 1\r\n folded\r\n",
    ],
)
def test_a_request_with_ambiguous_framing_gets_400(gateway, upstream, lines):
    assert gateway.send(get(lines=lines)).startswith(b"HTTP/1.1 400")
    assert upstream.received == []


def test_headers_past_the_limit_get_431_and_are_counted(gateway, upstream):
    assert gateway.send(get(lines=b"A: %b\r\n" % (b"a" * 70_000))).startswith(b"HTTP/1.1 431")
    assert gateway.metric("limits_hit_total", limit="gateway.max_head") == 1


@pytest.mark.parametrize(
    "target",
    [
        b"/.shadowlane/replay",
        b"/.shadowlane",
        b"//.shadowlane//replay",
        b"/%2Eshadowlane/replay",
        b"/%252e%2573hadowlane/replay",
        b"/x/../.shadowlane/./replay",
        b"/api/v1/.shadowlane/replay?x=1",
        b"/api%2F.SHADOWLANE;a=b/replay",
        b"/x\\.shadowlane\\replay",
        b"http://app/.shadowlane/replay",
    ],
)
def test_the_replay_route_is_never_forwarded(gateway, upstream, target):
    assert gateway.send(get(target, method=b"POST")).startswith(b"HTTP/1.1 404")
    assert upstream.received == []


def test_runs_that_were_meant_for_the_hub_are_never_forwarded(gateway, upstream):
    runs = get(b"/v1/runs", method=b"POST", lines=b"X-Shadowlane-For-Hub: 1\r\n")
    assert gateway.send(runs).startswith(b"HTTP/1.1 421")
    assert upstream.received == []


def test_shadowlanes_headers_pass_in_neither_direction(gateway, upstream):
    upstream.reply = reply_with(OK.replace(b"\r\n", b"\r\nX-Shadowlane-Version: v7\r\n", 1))
    forged = b"X-Shadowlane-Run: a\r\nx_shadowlane_run: b\r\nX-SHADOWLANE-TOKEN: c\r\n"
    assert b"shadowlane" not in gateway.send(get(lines=forged)).lower()
    assert b"shadowlane" not in without_run_header(upstream.received[0].head).lower()
    assert len(upstream.received[0].header("x-shadowlane-run")) == 32


def test_websockets_pass_through_unmirrored(processes, redis_url):
    def echo(socket):
        for message in socket:
            socket.send(message)
        closed.append(socket.close_code)

    closed = []
    with serve(echo, "127.0.0.1", 0, subprotocols=["chat"], max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        gateway = Gateway(processes, redis_url, "http://{}:{}".format(*server.socket.getsockname()))
        url = f"ws://127.0.0.1:{gateway.port}/live"
        options = {"subprotocols": ["chat"], "max_size": None, "compression": None, "proxy": None}
        with connect(url, **options) as socket:
            for message in ("hello", bytes(3 * 2**20)):
                socket.send(message)
                assert socket.recv() == message
            assert socket.subprotocol == "chat"
        assert wait_for(lambda: closed) == [1000]
    assert gateway.mirrored() == []
    assert gateway.ledger().skipped == {"websocket": 1}


CHUNKED_POST = b"POST /first HTTP/1.1\r\nHost: app\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize("trailers", [b"", b"X-Sum: 1\r\n"])
@pytest.mark.parametrize("held_back", [0, 1, 2, 3, 4, 5, 14])
def test_a_request_pipelined_after_a_chunked_body_is_served(gateway, upstream, trailers, held_back):
    body = b"0\r\n\r\n\r\n"  # looks like the end
    first = CHUNKED_POST + b"%x\r\n%b\r\n0\r\n%b\r\n" % (len(body), body, trailers)
    cut = len(first) - held_back
    with gateway.connect() as client, client.makefile("rb") as replies:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if held_back:
            client.sendall(first[:cut])
            wait_for(lambda: upstream.received, every=0.001)
        client.sendall((first[cut:] if held_back else first) + get(b"/second"))
        assert replies.read().count(b"200 OK") == 2
    assert [(each.head.split()[1], each.body) for each in upstream.received] == [
        (b"/first", body),
        (b"/second", b""),
    ]


@pytest.mark.parametrize("hosts", [b"", b"Host: a\r\nHost: b\r\n", b"Host: a\r\nhost: a\r\n"])
def test_a_request_needs_exactly_one_host(gateway, upstream, hosts):
    assert gateway.send(b"GET / HTTP/1.1\r\n%b\r\n" % hosts).startswith(b"HTTP/1.1 400")
    assert upstream.received == []


@pytest.mark.parametrize(
    "lengths", [b"Content-Length: 2\r\nX: y\r\ncontent-length:2 \r\n", b"Content-Length: 2, 2\r\n"]
)
def test_a_repeated_equal_length_is_one_length_in_both_directions(gateway, upstream, lengths):
    upstream.reply = reply_with(b"HTTP/1.1 200 OK\r\n%b\r\nok" % lengths)
    reply = gateway.send(get(lines=lengths, method=b"POST") + b"hi")
    [received] = upstream.received
    assert (received.body, reply[9:12], reply[-2:]) == (b"hi", b"200", b"ok")
    assert [head.lower().count(b"content-length") for head in (received.head, reply)] == [1, 1]
    upstream.reply = reply_with(b"HTTP/1.1 200 OK\r\n%b\r\nok" % lengths.replace(b"2", b"1", 1))
    assert gateway.request().status == 502


def test_a_tls_handshake_is_refused_at_once(gateway):
    with gateway.connect() as client, pytest.raises(ssl.SSLError):
        ssl.create_default_context().wrap_socket(client, server_hostname="localhost")
