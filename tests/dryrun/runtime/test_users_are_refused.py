"""A shadow process answers replays and health checks, and no user."""

import threading
import urllib.request
from wsgiref.simple_server import make_server

import fastapi
import flask
import httpx
import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

import dryrun
from dryrun.runtime._process import process
from dryrun.safety.own_requests import own_headers
from dryrun.safety.tripwire import permitted
from dryrun.serve._entries import entries

ANSWERED = ["/", "/health", "/healthz/", "/api/v1/health?full=1", "/health/db", "/readyz", "/ping"]
ANSWERED += ["/actuator/health/liveness", "/status", "/metrics", "/agent/health"]
REFUSED = ["/chat", "/?q=refund", "/orders/7/status", "/health/claims/7", "/healthy-recipes"]


@pytest.fixture(params=["asgi", "wsgi"])
def ask(request, lane):
    lane.become("shadow", build="b", token="s" * 32)
    if request.param == "asgi":
        api = fastapi.FastAPI()
        api.add_route("/{path:path}", lambda _: fastapi.Response(), ["GET", "POST"])
        return TestClient(dryrun.Middleware(api)).request
    site = flask.Flask(__name__)
    site.before_request(lambda: "")
    site.wsgi_app = dryrun.WSGIMiddleware(site.wsgi_app)
    return lambda method, path, **more: site.test_client().open(path, method=method, **more)


def test_only_health_checks_reach_the_app(ask):
    assert {path: ask("GET", path).status_code for path in ANSWERED + REFUSED} == (
        dict.fromkeys(ANSWERED, 200) | dict.fromkeys(REFUSED, 503)
    )
    refusal = ask("POST", "/health")
    assert (refusal.status_code, "shadow process" in refusal.text) == (503, True)
    assert process.counters["refused_requests"] == len(REFUSED) + 1


def test_a_probe_or_the_token_may_ask_any_path(ask):
    probe = {"user-agent": "kube-probe/1.33"}
    assert ask("GET", "/am/i/well", headers=probe).status_code == 200
    assert ask("POST", "/chat", headers=probe).status_code == 503
    assert ask("GET", "/am/i/well", headers={"x-shadowlane-token": "s" * 32}).status_code == 200
    assert ask("GET", "/am/i/well", headers={"x-shadowlane-token": "wrong"}).status_code == 503


def test_the_process_may_ask_its_own_routes_and_a_proxy_on_loopback_may_not(lane):
    lane.become("shadow", build="b")
    dryrun.instrument()
    site = flask.Flask(__name__)
    site.before_request(lambda: "")
    with make_server("127.0.0.1", 0, dryrun.WSGIMiddleware(site.wsgi_app)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/orders/7"
        try:
            assert httpx.get(url).status_code == 200
            with urllib.request.urlopen(url) as reply:
                assert reply.status == 200
            with permitted():  # unmarked, as another process's request is
                assert httpx.get(url).status_code == 503
                assert httpx.get(url, headers={"x-shadowlane-own": "1"}).status_code == 503
        finally:
            server.shutdown()
    assert own_headers("https://shop.example/orders") == {}


def test_a_websocket_is_refused(lane):
    lane.become("shadow", build="b")
    api = fastapi.FastAPI()

    @api.websocket("/health")
    async def talk(socket: fastapi.WebSocket):
        await socket.accept()

    client = TestClient(dryrun.Middleware(api))
    with pytest.raises(WebSocketDisconnect), client.websocket_connect("/health"):
        pass


def test_a_job_from_a_real_queue_fails_and_is_not_taken_for_done(lane, monkeypatch):
    lane.become("shadow")
    monkeypatch.setattr(process, "has_entries", False)

    @dryrun.entry
    def refund_order(order):
        return "refunded"

    del entries["refund_order"]
    with pytest.raises(dryrun.SideEffectBlocked, match="shadow process"):
        refund_order(7)
    assert [call.source for call in lane.replay(lambda: refund_order(7)).calls] == ["simulated"]
