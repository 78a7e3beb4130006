"""Who may reach the replay route, and where it is found."""

import subprocess
import sys
import zlib

import flask
import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import dryrun
from harness.processes import clean_environment
from shadow_core import ConfigError
from shadow_core.replay import MODE_HEADER, REPLAY_PATH, TOKEN_HEADER
from tests.dryrun.runtime.support import replayed, sealed


def client_of(path="/chat", **transport):
    routes = [Route(path, lambda request: PlainTextResponse("hi"), methods=["POST"])]
    app = dryrun.Middleware(Starlette(routes=routes))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app, **transport), base_url="http://a")


@pytest.mark.parametrize(
    ("token", "peer", "headers", "status"),
    [
        ("", "127.0.0.1", {}, 200),
        ("", "::ffff:127.0.0.1", {}, 200),
        ("", "192.0.2.1", {}, 403),
        ("", "127.0.0.1", {"x-forwarded-for": "192.0.2.1"}, 403),
        ("s3cret", "127.0.0.1", {}, 401),
        ("s3cret", "127.0.0.1", {TOKEN_HEADER: "wrong"}, 401),
        ("s3cret", "192.0.2.1", {TOKEN_HEADER: "s3cret"}, 200),
    ],
)
async def test_a_peer_needs_the_token_or_else_loopback(lane, token, peer, headers, status):
    lane.become("shadow", token=token)
    client = client_of(client=(peer, 1))
    for method in ("GET", "POST"):
        response = await client.request(method, REPLAY_PATH, headers=headers, content=sealed("/"))
        assert (response.status_code, response.headers[MODE_HEADER]) == (status, "shadow")


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "complaint"),
    [
        ("POST", REPLAY_PATH, b"{}", 400, "not a replay envelope"),
        ("POST", REPLAY_PATH, zlib.compress(b'{"format": 99}'), 400, "upgrade"),
        ("PUT", REPLAY_PATH, b"", 405, "GET is the handshake"),
        ("GET", "/.shadowlane/other", b"", 404, REPLAY_PATH),
    ],
)
async def test_a_refusal_has_the_mark_and_a_reason(lane, method, path, body, status, complaint):
    lane.become("shadow")
    response = await client_of().request(method, path, content=body)
    assert (response.status_code, response.headers[MODE_HEADER]) == (status, "shadow")
    assert complaint in response.json()["error"]


@pytest.mark.parametrize(("route", "root_path"), [("/base/chat", ""), ("/chat", "/base")])
async def test_a_replay_keeps_the_base_path_of_the_agents_url(lane, route, root_path):
    lane.become("shadow")
    client = client_of(route, root_path=root_path)
    again = replayed(await client.post("/base" + REPLAY_PATH, content=sealed("/chat")))
    assert again.response.body == b"hi"


@pytest.mark.parametrize("line", ["--host 0.0.0.0", "--host=::", "-b :8000", "runserver 0:8000"])
def test_a_shadow_process_told_to_listen_off_loopback_needs_a_token(lane, monkeypatch, line):
    monkeypatch.setattr(sys, "argv", ["server", *line.split()])
    lane.become("shadow")
    with pytest.raises(ConfigError, match="needs SHADOWLANE_TOKEN"):
        dryrun.Middleware(None)
    lane.become("shadow", token="s3cret")
    dryrun.Middleware(None)


def test_the_wrong_middleware_for_an_app_names_the_right_one(lane):
    with pytest.raises(TypeError, match="WSGIMiddleware"):
        dryrun.Middleware(flask.Flask(__name__).wsgi_app)
    with pytest.raises(TypeError, match="an ASGI app"):
        dryrun.WSGIMiddleware(Starlette())


def test_the_build_follows_the_code_and_not_its_place(tmp_path):
    def build(folder, prompt, **env):
        package = tmp_path / folder / "agent"
        package.mkdir(parents=True)
        (package / "system.md").write_text(prompt)
        (package / "__init__.py").write_text("import dryrun; print(dryrun.Middleware(0)._build)")
        command = [sys.executable, "-c", "import agent"]
        return subprocess.check_output(command, cwd=package.parent, env=clean_environment(env))

    assert build("a", "Be kind.") == build("b", "Be kind.") != build("c", "Be brief.")
    assert build("d", "", SHADOWLANE_BUILD="abc123") == b"abc123\n"
