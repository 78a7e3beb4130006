"""The mirroring middleware and entries, against a stand-in for the hub."""

import asyncio
import copy
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

import dryrun
from dryrun.runtime._process import process
from dryrun.serve import _entries, _mirror, _mirror_sender
from harness.processes import wait_for
from shadow_core.errors import ConfigError
from shadow_core.mirroring import CaptureBatch
from shadow_core.replay import GATEWAY_HEADER, REPLAY_PATH, Envelope, Replayed
from shadow_core.traffic import conversation_digest


class Hub:
    """Counts a batch once, as the real one does, and may lose its reply to it."""

    def __init__(self):
        self.rules, self.batches, self.lose_replies = {}, {}, 0
        self.open = threading.Event()
        self.open.set()
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                batch = CaptureBatch.from_json(self.rfile.read(int(self.headers["content-length"])))
                hub.open.wait()
                hub.batches[batch.sender, batch.sequence] = batch
                if batch.captures and hub.lose_replies:
                    hub.lose_replies -= 1
                    return
                self.send_response(202)
                self.end_headers()
                self.wfile.write(json.dumps({"mirror": hub.rules | {"of_later": 1}}).encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def settle(self, seen):
        def tally():
            batches = list(self.batches.values())
            self.captures = [each for batch in batches for each in batch.captures]
            self.runs = [each for batch in batches for each in batch.runs]
            self.skipped = sum((Counter(batch.skipped) for batch in batches), Counter())
            return len(self.captures) + self.skipped.total()

        wait_for(lambda: tally() >= seen, every=0.01)
        assert tally() == seen


@pytest.fixture
def hub(lane, monkeypatch):
    hub, sender = Hub(), _mirror_sender.CaptureSender()
    for module in (_mirror, _mirror_sender):
        monkeypatch.setattr(module, "sender", sender)
    monkeypatch.setattr(_entries, "_flush_before_sudden_exit", lambda: None)
    monkeypatch.setattr(process, "has_entries", False)
    url = f"http://127.0.0.1:{hub.server.server_port}"
    lane.become("live", hub=url, mirror=1, version="v1", build="b")

    def with_rules(**rules):
        hub.rules = rules
        wait_for(sender.current_rules, every=0.01)

    hub.with_rules = with_rules
    yield hub
    hub.open.set()
    sender.stop()
    hub.server.shutdown()
    hub.server.server_close()
    _entries.entries.clear()


async def agent(scope, receive, send):
    body, more = b"", scope["path"] != "/deaf"
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    dryrun.turn()
    if scope["path"] == "/crash":
        raise RuntimeError("on purpose")
    headers = [(b"Set-Cookie", b"sid=hidden"), (b"X-Thread", b"minted")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"re: ", "more_body": True})
    await send({"type": "http.response.body", "body": body})


def client_of(app):
    transport = httpx.ASGITransport(dryrun.Middleware(app), raise_app_exceptions=False)
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")


async def test_a_capture_is_whole_and_has_no_credentials(hub):
    hub.rules = {"drop_headers": ["x-plan"], "conversation": "response:header:x-thread"}
    headers = {"authorization": "Bearer hidden", "x-plan": "hidden", "x-note": "kept"}
    response = await client_of(agent).post("/a%20b?key=hidden&q=1", content="hi", headers=headers)
    assert not [name for name in response.headers if "shadowlane" in name]
    hub.settle(1)
    (capture,), (run,) = hub.captures, hub.runs
    assert (capture.request.target, capture.request.body) == ("/a%20b?q=1", b"hi")
    assert (capture.response.body, capture.version) == (b"re: hi", "v1")
    assert ("x-note", "kept") in capture.request.headers and b"hidden" not in capture.to_json()
    assert capture.conversation == conversation_digest("minted")
    assert (run.id, len(run.turns), run.caller.address) == (capture.id, 1, "127.0.0.1")


async def test_every_request_is_counted_once_though_replies_are_lost(hub):
    hub.with_rules(sample=0.5, conversation="json:c", exclude="/healthz", max_body=100)
    hub.lose_replies, client = 2, client_of(agent)
    for number in range(40):
        await client.post("/chat", json={"c": number % 20})
    await client.get("/healthz")
    await client.post("/chat", content="x" * 101)
    await client.post("/chat", json={}, headers={GATEWAY_HEADER: "1"})
    hub.settle(42)
    assert (hub.skipped["excluded"], hub.skipped["body_too_large"]) == (1, 1)
    assert 0 < hub.skipped["not_sampled"] < 40
    assert set(Counter(capture.conversation for capture in hub.captures).values()) == {2}


async def test_a_hub_that_hangs_costs_captures_and_holds_no_request_up(hub):
    hub.with_rules(queue_entries=3)
    hub.open.clear()
    client = client_of(agent)
    for _ in range(10):
        assert (await client.post("/chat", content="hi")).text == "re: hi"
    hub.open.set()
    hub.settle(10)
    assert hub.skipped == {"queue_full": 7}


async def test_a_crash_is_captured_and_a_body_that_was_not_seen_whole_is_not(hub):
    async def endless():
        while True:
            yield b"x"

    client = client_of(agent)
    await client.post("/crash", content="hi")
    await client.post("/deaf", content=endless())
    hub.settle(2)
    assert (hub.captures[0].response.status, hub.runs[0].error.kind) == (500, "crash")
    assert hub.skipped == {"body_unread": 1}


def wsgi_agent(environ, start_response):
    body = b"" if environ["PATH_INFO"] == "/deaf" else environ["wsgi.input"].read()
    if environ["PATH_INFO"] == "/crash":
        raise RuntimeError("on purpose")
    start_response("200 OK", [("X-Thread", "minted")])
    yield b"re: "
    dryrun.turn()
    yield body


def test_a_wsgi_app_is_captured_as_it_streams_and_with_a_body_that_it_ignored(hub):
    transport = httpx.WSGITransport(dryrun.WSGIMiddleware(wsgi_agent))
    client = httpx.Client(transport=transport, base_url="http://127.0.0.1")
    response = client.post("/chat?q=1", content="hi")
    assert (response.text, list(response.headers)) == ("re: hi", ["x-thread"])
    client.post("/deaf", content="unread")
    client.post("/deaf", content="unsent", headers={"expect": "100-continue"})
    with pytest.raises(RuntimeError):
        client.post("/crash", content="hi")
    hub.settle(4)
    assert [(c.request.target, c.request.body, c.response.body) for c in hub.captures] == [
        ("/chat?q=1", b"hi", b"re: hi"),
        ("/deaf", b"unread", b"re: "),
        ("/crash", b"hi", b""),
    ]
    assert [(run.status, len(run.turns)) for run in hub.runs] == [(200, 1), (200, 1), (500, 0)]
    assert hub.skipped == {"body_unread": 1}


@pytest.mark.parametrize("variables", [{"mirror": "maybe"}, {"mirror": 1}])
def test_a_bad_setting_stops_the_start(lane, variables):
    lane.become("live", **variables)
    with pytest.raises(ConfigError, match="SHADOWLANE_MIRROR"):
        dryrun.Middleware(agent)


async def replayed(lane, app, capture, run):
    lane.become("shadow")
    sealed = Envelope("a", capture.request, run.calls).seal()
    return Replayed.from_json((await client_of(app).post(REPLAY_PATH, content=sealed)).content)


async def test_an_entrys_arguments_come_back_in_their_types_and_its_clients_do_nothing(hub, lane):
    said, seen = [], []

    class Bot:
        @dryrun.entry(name="on_message", conversation=lambda message: message.chat, omit="token")
        async def on_message(self, message, say, *more, token, model="small"):
            dryrun.turn()
            seen.append((self, message.text, more, token, model))
            say(message.text)
            return {"answer": "ok"}

    bot, message = Bot(), SimpleNamespace(chat=7, text="hi", bot_token="hidden")
    await bot.on_message(message, said.append, b"\xff", (1, 2), token="hidden")
    hub.settle(1)
    (capture,), (run,) = hub.captures, hub.runs
    assert capture.conversation == conversation_digest("7")
    assert b"hidden" not in capture.request.body and b"small" not in capture.request.body
    again = await replayed(lane, agent, capture, run)
    assert again.run.error is None
    assert json.loads(again.response.body) == json.loads(capture.response.body) == {"answer": "ok"}
    assert seen[1] == (bot, "hi", (b"\xff", (1, 2)), "shadowlane-placeholder", "small")
    assert said == ["hi"]
    assert run.stand_in_calls is None
    assert [(call.tool, call.arguments) for call in again.run.stand_in_calls] == [
        ("say", {"0": "hi"})
    ]


async def test_all_that_a_replay_does_with_a_stand_in_is_recorded(hub, lane):
    kept = []

    @dryrun.entry
    async def on_message(message, context):
        if not dryrun.is_shadow():
            return
        kept.append(message)
        await copy.deepcopy(message).reply("hi", to=message, also=[message])
        message.guild.channels["staff"].send("seen")
        message.status = "closed"
        thread = threading.Thread(target=context["say"], args=[message.status])
        thread.start()
        thread.join()

    await on_message(threading.Thread(name="a library's"), {"say": print})
    hub.settle(1)
    again = await replayed(lane, agent, hub.captures[0], hub.runs[0])
    first, *rest = [(call.tool, call.arguments) for call in again.run.stand_in_calls]
    assert first == ("message.reply", {"0": "hi", "to": "message", "also": ["<StandIn>"]})
    assert rest == [
        ("message.guild.channels.item", {"0": "staff"}),
        ("message.guild.channels.item.send", {"0": "seen"}),
        ("message.status", {"value": "closed"}),
        ("context.say", {"0": "closed"}),
    ]
    kept[0].reply("too late")
    assert process.counters["writes_after_a_run"] == 1


async def test_starting_a_job_is_a_write_of_the_request_and_the_job_is_its_own(hub, lane):
    finish, ran, tasks = asyncio.Event(), [], []

    @dryrun.entry
    async def job(order):
        await finish.wait()
        dryrun.turn()
        ran.append(order)

    async def app(scope, receive, send):
        tasks.append(asyncio.create_task(job("A1")))
        await send({"type": "http.response.start", "status": 202})
        await send({"type": "http.response.body"})

    await client_of(app).get("/jobs")
    finish.set()
    await tasks[0]
    hub.settle(2)
    request, own = hub.runs
    assert [(c.tool, c.kind, c.outcome) for c in request.calls] == [("job", "write", "ok")]
    assert (len(request.turns), len(own.turns)) == (0, 1)
    again = await replayed(lane, app, hub.captures[0], request)
    assert ([call.source for call in again.run.calls], ran) == (["tape"], ["A1"])
    _entries.entries.clear()
    assert "no entry 'job'" in (await replayed(lane, app, hub.captures[1], own)).run.error.message
