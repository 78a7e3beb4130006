"""Two gateways between raw upstreams, following a rollout that the test writes to the store."""

import signal
import time
import uuid

import pytest

from harness.processes import free_port, wait_for
from harness.raw_gateway import OK, Gateway, RawUpstream, reply_with
from shadow_core.replay import Handshake
from shadow_core.traffic import conversation_digest
from shadowlane.canary.records import Assignment, Progress, Rollout, Stage
from shadowlane.canary.store import Canary

pytestmark = pytest.mark.slow

KEYS = [f"c{number}" for number in range(60)]
NEW = OK.replace(b"ok", b"v2")


class Rig:
    def __init__(self, processes, primary, canary, candidate):
        self.primary, self.canary, self.candidate = primary, canary, candidate
        self.processes, self.redis_port = processes, free_port()
        self.valkey = processes.valkey(self.redis_port)
        self.gateways = [
            Gateway(
                processes,
                f"redis://127.0.0.1:{self.redis_port}/0",
                primary.url,
                name="agent",
                candidate={"url": candidate.url},
                canary={"url": url, "read_only_timeout": "300ms"},
                mirror={"conversation": "header:X-Id", "exclude": ["/assets/*"]},
                worker={"handshake_every": "100ms"},
            )
            for url in (canary.url, canary.url, f"http://127.0.0.1:{free_port()}")
        ]
        self.cut_off = self.gateways.pop()  # its canary is down

    def rollout(self):
        return self.gateways[0].in_store(lambda store: Canary(store.link).rollout())

    def move(self, action, stages=None):
        before = self.rollout()
        rollout = Rollout(uuid.uuid4().hex[:8], "v2", "b", "v1", stages) if stages else before
        after, transition = rollout.after(action, time.time(), "", "", [])
        seen = [each.process.output.count("rollout_changed") for each in self.everyone]
        self.gateways[0].in_store(lambda store: Canary(store.link).move(before, after, transition))
        for gateway, count in zip(self.everyone, seen, strict=True):
            wait_for(lambda g=gateway, n=count: g.process.output.count("rollout_changed") > n)

    @property
    def everyone(self):
        return [*self.gateways, self.cut_off]

    def start(self, *shares, kind="live"):
        self.move("start", [Stage(kind, share, 0, 1) for share in shares])

    def on_canary(self, gateway, keys=KEYS, target="/chat"):
        served = {key: gateway.request(target=target, headers={"X-Id": key}) for key in keys}
        assert {response.status for response in served.values()} == {200}
        return {key for key, response in served.items() if response.body == b"v2"}

    def wait_for_share(self, share):
        for gateway in self.gateways:
            wait_for(lambda g=gateway: g.metric("canary_share_ratio") == share)


@pytest.fixture(scope="module")
def shared_rig(module_processes):
    with RawUpstream() as primary, RawUpstream() as canary, RawUpstream() as candidate:
        yield Rig(module_processes, primary, canary, candidate)


@pytest.fixture
def rig(shared_rig):
    for upstream in (shared_rig.primary, shared_rig.canary, shared_rig.candidate):
        upstream.reset()
    shared_rig.canary.reply = reply_with(NEW)
    return shared_rig


def test_gateways_agree_and_a_higher_share_moves_no_conversation_back(rig):
    rig.start(0.3, 0.7, 1)
    first = rig.on_canary(rig.gateways[0])
    assert rig.on_canary(rig.gateways[1]) == first
    rig.move("advance")
    second = rig.on_canary(rig.gateways[1])
    assert set() < first < second < set(KEYS)
    rig.move("rollback")
    assert [rig.on_canary(gateway) for gateway in rig.gateways] == [set(), set()]


def test_canary_requests_are_recorded_but_never_mirrored(rig):
    gateway = rig.gateways[0]
    rig.start(0.5, 1)
    gateway.in_store(lambda store: store.link.redis.delete(store.link.key("backlog")))
    on_canary = rig.on_canary(gateway)
    wait_for(lambda: gateway.ledger().pending >= len(KEYS) - len(on_canary))
    assert gateway.ledger().pending == len(rig.primary.received)
    for upstream, side in ((rig.primary, "primary"), (rig.canary, "canary")):
        runs = [received.header("x-shadowlane-run") for received in upstream.received]
        assert {Assignment.of_run(run).side for run in runs} == {side}


def test_an_excluded_request_follows_its_conversation_or_else_the_primary(rig):
    rig.start(0.5, 1)
    gateway = rig.gateways[0]
    assert rig.on_canary(gateway, target="/assets/a") == rig.on_canary(gateway)
    assert {gateway.request(target="/assets/a").body for _ in range(30)} == {b"ok"}
    assert {gateway.request().body for _ in range(30)} == {b"ok", b"v2"}


def test_a_request_that_reached_the_canary_never_goes_to_the_primary(rig):
    rig.start(1)
    rig.canary.reply = lambda received: (received.read_body(), received.hang_up())
    for _ in range(20):
        assert rig.gateways[0].request(headers={"X-Id": "one user"}).status == 502
    assert (len(rig.canary.received), rig.primary.received) == (20, [])
    assert rig.rollout().status == "running"


def test_an_unreachable_canary_fails_no_request_and_trips_every_gateway(rig):
    rig.start(1)
    assert rig.on_canary(rig.cut_off, KEYS[:5]) == set()
    rig.wait_for_share(0)
    assert rig.rollout().reason.startswith(
        "a burst of failures: 5 of the canary's last 5 conversations; the commonest is no answer"
    )


def http(status, body=b"", media=b"application/json"):
    head = b"HTTP/1.1 %d X\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
    return reply_with(head % (status, media, len(body)) + body)


@pytest.mark.parametrize(
    ("primary", "canary", "cause"),
    [
        (http(200, b'{"answer": "a"}'), http(404, b"{}"), "status 404"),
        (http(200, b'{"answer": "a"}'), http(200), "an empty body"),
        (http(200, b'{"answer": "a"}'), http(200, b'{"answer": ""}'), "without `answer`"),
        (http(303), http(403), "status 403 in place of status 303"),
    ],
)
def test_a_burst_of_useless_answers_trips_and_is_named(rig, primary, canary, cause):
    rig.primary.reply, rig.canary.reply = primary, canary
    rig.start(0.5, 1)
    keys = [f"user{number}" for number in range(160)]
    for key in keys:
        rig.gateways[0].request(headers={"X-Id": key})
    wait_for(lambda: rig.rollout().status == "rolled_back")
    assert cause in (reason := rig.rollout().reason)
    assert reason.rpartition(" ")[2] in map(conversation_digest, keys)


def by_path(**replies):
    return lambda received: replies[received.head.split()[1].decode().strip("/")](received)


def test_one_route_trips_though_the_same_users_succeed_on_another(rig):
    answer = http(200, b'{"answer": "a"}')
    rig.primary.reply, rig.canary.reply = answer, by_path(export=http(404, b"{}"), chat=answer)
    rig.start(0.5, 1)
    for number in range(120):
        for target in ("/chat", "/export", "/chat"):
            rig.gateways[0].request(target=target, headers={"X-Id": f"user{number}"})
    wait_for(lambda: rig.rollout().status == "rolled_back")
    assert " /export`; the commonest is status 404" in rig.rollout().reason


def test_blank_answers_trip_though_both_sides_refuse_many_users(rig):
    def refusing(body):
        refusal, answer = http(401, b'{"detail": "who?"}'), http(200, body)
        return lambda r: (refusal if int(r.header("x-id")) % 4 == 0 else answer)(r)

    rig.primary.reply, rig.canary.reply = refusing(b'{"answer": "a"}'), refusing(b'{"answer": ""}')
    rig.start(0.5, 1)
    for number in range(400):
        rig.gateways[0].request(headers={"X-Id": str(number)})
    wait_for(lambda: rig.rollout().status == "rolled_back")
    assert "without `answer`" in rig.rollout().reason


def test_answers_that_the_primary_gives_too_are_no_burst(rig):
    rig.primary.reply = rig.canary.reply = http(404)
    rig.start(0.9, 1)
    for key in KEYS:
        rig.gateways[0].request(headers={"X-Id": key})
    assert rig.gateways[0].metric("canary_share_ratio") == 0.9


def shadow_reply(body):
    head = b"HTTP/1.1 200 OK\r\nx-shadowlane-mode: shadow\r\nContent-Length: %d\r\n\r\n"
    return reply_with(head % len(body) + body)


@pytest.mark.parametrize(
    ("result", "reply"),
    [
        ("error", shadow_reply(b"garbage")),
        ("error", lambda received: (received.read_body(), received.hang_up())),
        ("timeout", lambda received: received.wait_until_closed()),
        ("not_ready", reply_with(NEW)),
    ],
)
def test_a_failing_read_only_candidate_fails_no_request(rig, result, reply):
    gateway = rig.gateways[0]
    handshake = shadow_reply(Handshake("shadow", "v2", "b").to_json())
    rig.candidate.reply = lambda r: (handshake if r.head.startswith(b"GET") else reply)(r)
    rig.start(1, kind="read_only")
    before = gateway.metric("read_only_total", result=result)

    def was_tried():
        assert gateway.request(body=b"hello", headers={"X-Id": "a"}).body == b"ok"
        return any(received.head.startswith(b"POST") for received in rig.candidate.received)

    wait_for(was_tried)
    assert gateway.metric("read_only_total", result=result) > before
    assert {received.body for received in rig.primary.received} == {b"hello"}
    assert {received.header("x-shadowlane-run") for received in rig.primary.received} == {None}


def test_nothing_is_replayed_on_a_candidate_without_the_middleware(rig):
    rig.start(1, kind="read_only")
    wait_for(lambda: len(rig.candidate.received) > 6)
    assert rig.on_canary(rig.gateways[0], KEYS[:10]) == set()
    assert {received.head[:3] for received in rig.candidate.received} == {b"GET"}


def test_without_redis_only_known_conversations_stay_on_the_canary(rig):
    rig.start(1)
    gateway = rig.gateways[0]
    assert rig.on_canary(gateway, ["known"]) == {"known"}
    rig.valkey.signal(signal.SIGSTOP)
    try:
        rig.wait_for_share(0)
        assert rig.on_canary(gateway, ["known", "new"]) == {"known"}
    finally:
        rig.valkey.signal(signal.SIGCONT)
    wait_for(lambda: rig.on_canary(gateway, ["known", "new"]) == {"known", "new"})


def test_gateways_send_nobody_to_a_finished_canary_that_is_bypassed(rig):
    rig.start(1)
    rig.move("advance")
    for is_bypassed, share, served in [(True, 0, set()), (False, 1, set(KEYS))]:
        progress = Progress(rig.rollout().id, 0, 0, 0, "", is_bypassed=is_bypassed)
        rig.gateways[0].in_store(lambda store, p=progress: Canary(store.link).set_progress(p))
        rig.wait_for_share(share)
        assert [rig.on_canary(gateway) for gateway in rig.gateways] == [served, served]


def test_a_finished_rollout_outlives_redis_and_the_gateway(rig):
    rig.start(1)
    rig.move("advance")
    gateway = rig.gateways[0]
    wait_for(lambda: list(rig.processes.folder.glob(f"data-{gateway.port}/*.json")))
    rig.valkey.kill()
    gateway.process.kill()
    gateway.start()
    assert rig.on_canary(gateway) == set(KEYS)
    rig.valkey = rig.processes.valkey(rig.redis_port)
    assert wait_for(rig.rollout).status == "finished"
    rig.move("hand_over")
    assert rig.on_canary(gateway) == set()
    wait_for(lambda: not list(rig.processes.folder.glob("data-*/*.json")))
