import gzip
import json
import subprocess

import pytest

from harness.raw_gateway import Gateway, get, reply_with
from shadow_core.traffic import conversation_digest

MIRROR = {
    "conversation": "json:session.id",
    "sample": "50%",
    "include": ["POST /chat*", {"method": ["get", "put"], "path": "/api/*"}],
    "exclude": "/chat/health",
    "max_body": "100KiB",
    "keep_headers": "X-Api-Key",
    "drop_headers": ["X-Internal"],
}
KEYS = [f"c{number}" for number in range(60)]
SAMPLED = next(key for key in KEYS if conversation_digest(key) < "8")


def body_of(key, **more):
    return json.dumps({"session": {"id": key}} | more).encode()


@pytest.fixture(scope="module")
def shared_gateway(module_processes, redis_url, shared_upstream):
    return Gateway(module_processes, redis_url, shared_upstream.url + "/base/", mirror=MIRROR)


@pytest.fixture
def gateway(shared_gateway):
    shared_gateway.mirrored()
    before = shared_gateway.ledger().skipped
    shared_gateway.skipped = lambda: {
        reason: count - before.get(reason, 0)
        for reason, count in shared_gateway.ledger().skipped.items()
        if count != before.get(reason)
    }
    return shared_gateway


def test_a_request_and_its_response_reach_the_stream(gateway, upstream):
    upstream.reply = reply_with(
        b"HTTP/1.1 201 Created\r\nX-Shadowlane-Version: v7\r\nContent-Type: a/b\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n1\r\n\xff\r\n1\r\nb\r\n0\r\n\r\n"
    )
    gateway.request(target="/chat?a=%2F", body=body_of(SAMPLED), headers={"X-Lang": "fr"})
    [entry] = gateway.mirrored()
    assert upstream.received[0].head.startswith(b"POST /base/chat?a=%2F ")
    assert entry.id == upstream.received[0].header("x-shadowlane-run")
    assert (entry.request.target, entry.request.body) == ("/chat?a=%2F", body_of(SAMPLED))
    assert ("x-lang", "fr") in entry.request.headers
    assert (entry.response.status, entry.response.body) == (201, b"\xffb")
    assert entry.response.headers == [("content-type", "a/b")]
    assert (entry.version, entry.conversation) == ("v7", conversation_digest(SAMPLED))


def test_conversations_are_sampled_whole_and_only_those_are_recorded(gateway, upstream):
    for key in KEYS * 2:
        gateway.request(body=body_of(key))
    entries = gateway.mirrored()
    conversations = [entry.conversation for entry in entries]
    assert 15 < len(set(conversations)) < 45
    assert all(conversations.count(each) == 2 for each in conversations)
    asked = {received.header("x-shadowlane-run") for received in upstream.received}
    assert asked == {entry.id for entry in entries} | {None}
    assert gateway.skipped() == {"not_sampled": 120 - len(entries)}


def test_requests_without_a_key_are_sampled_one_by_one(gateway, upstream):
    for body in [b"not json", b"[" * 10_000, b'{"session": {"id": null}}'] * 20:
        assert gateway.request(body=body).status == 200
    entries = gateway.mirrored()
    assert 5 < len(entries) < 55
    assert {entry.conversation for entry in entries} == {None}


def test_the_key_is_found_in_a_compressed_chunked_body(gateway, upstream):
    packed = gzip.compress(body_of(SAMPLED))
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    gateway.request(body=iter([packed[:9], packed[9:]]), headers=headers)
    [entry] = gateway.mirrored()
    assert entry.conversation == conversation_digest(SAMPLED)
    assert entry.request.body == upstream.received[0].body == packed


def test_a_body_that_expands_past_the_cap_is_served(gateway, upstream):
    packed = gzip.compress(bytes(50 * 2**20))
    assert gateway.request(body=packed, headers={"Content-Encoding": "gzip"}).status == 200
    assert upstream.received[0].body == packed


def test_rules_pick_requests_by_method_and_path(gateway, upstream):
    for method, target in [
        ("POST", "/chat/1"),
        ("PUT", "/api/a/b?x"),
        ("GET", "/chat"),
        ("POST", "/api/a"),
        ("POST", "/chat/health?deep"),
        ("POST", "/chat/%68ealth"),
    ]:
        assert gateway.request(method, target, body_of(SAMPLED)).status == 200
    assert [entry.request.target for entry in gateway.mirrored()] == ["/chat/1", "/api/a/b?x"]
    assert gateway.skipped() == {"excluded": 4}


def test_bodies_past_the_cap_are_served_whole_and_counted(gateway, upstream):
    large = body_of(SAMPLED, text="x" * 300_000)
    gateway.request(body=large)
    gateway.request(body=iter([large]), headers={"Content-Type": "application/json"})
    assert [received.body for received in upstream.received] == [large, large]
    upstream.reply = reply_with(
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
        % (len(large), large)
    )
    assert gateway.request(body=body_of(SAMPLED)).body == large
    assert gateway.mirrored() == []
    assert gateway.skipped() == {"body_too_large": 3}
    assert gateway.metric("queue_bytes") == 0


def test_credentials_reach_the_primary_and_not_redis(gateway, upstream):
    upstream.reply = reply_with(
        b"HTTP/1.1 302 Found\r\nSet-Cookie: s=hush\r\nLocation: /next?token=hush&a=1\r\n"
        b"Content-Length: 0\r\n\r\n"
    )
    names = ["Authorization", "Cookie", "X-Goog-Api-Key", "X-Internal"]
    headers = dict.fromkeys(names, "hush") | {"X-Api-Key": "let through"}
    gateway.request(target="/chat?key=hush&q=1", body=body_of(SAMPLED), headers=headers)
    [entry] = gateway.mirrored()
    assert upstream.received[0].head.count(b"hush") == 5
    assert "hush" not in repr(entry)
    assert entry.request.target == "/chat?q=1"
    assert ("x-api-key", "let through") in entry.request.headers


def test_hanging_up_on_the_last_event_is_not_leaving(gateway, upstream):
    events = b"data: a\n\ndata: [DONE]\n\n"
    unfinished = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n"
    upstream.reply = reply_with(unfinished % (len(events), events))
    body = body_of(SAMPLED)
    with gateway.connect() as client, client.makefile("rb") as file:
        client.sendall(get(b"/chat", b"Content-Length: %d\r\n" % len(body), b"POST") + body)
        while file.readline() != b"data: [DONE]\n":
            pass
    assert [entry.response.body for entry in gateway.mirrored()] == [events]


def test_metrics_follow_prometheus_conventions(gateway, upstream, program):
    gateway.request()
    text = gateway.admin("/metrics").body
    linted = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True
    )
    assert linted.returncode == 0, linted.stderr
    assert gateway.metric("request_duration_seconds_count", agent=gateway.config.name) > 0


def test_the_admin_routes_are_not_on_the_public_port(gateway, upstream):
    assert gateway.admin("/healthz").status == 200
    assert gateway.admin("/other").status == 404
    assert gateway.request("GET", "/metrics").body == b"ok"
