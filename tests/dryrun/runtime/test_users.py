import json
import uuid

import httpx
import pytest

from harness.processes import Processes, free_port
from shadow_core.replay import RUN_HEADER
from tests.dryrun.runtime.support import Sink, replay

pytestmark = pytest.mark.slow

FRAMEWORKS = ("fastapi", "flask", "django")


class Pair:
    def __init__(self, hub, live, shadow):
        self.hub, self.live, self.shadow = hub, live, shadow

    def both(self, target, headers):
        """The primary's response and run, and the replay of the request without its headers."""
        run_id = uuid.uuid4().hex
        response = self.live.post(target, headers=headers | {RUN_HEADER: run_id})
        run = self.hub.run(run_id)
        return response, run, replay(self.shadow, target, tape=run.calls, caller=run.caller)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("logins")) as processes, Sink() as hub:
        ports = {(name, mode): free_port() for name in FRAMEWORKS for mode in ("live", "shadow")}
        for (name, mode), port in ports.items():
            env = {"SHADOWLANE_MODE": mode, "SHADOWLANE_HUB": hub.url}
            processes.python("-m", "tests.dryrun.runtime.logins", name, port, env=env)
        for process, port in zip(processes.started, ports.values(), strict=True):
            process.wait_for_port(port)
        clients = {k: httpx.Client(base_url=f"http://127.0.0.1:{p}") for k, p in ports.items()}
        yield {
            name: Pair(hub, clients[name, "live"], clients[name, "shadow"]) for name in FRAMEWORKS
        }


BY_TOKEN = [
    ("fastapi", "/dependency"),
    ("fastapi", "/by-hand"),
    ("flask", "/before-request"),
    ("django", "/rest"),
]


@pytest.mark.parametrize(("framework", "target"), BY_TOKEN)
def test_a_replay_is_the_user_of_the_token_and_the_token_is_not_kept(pairs, framework, target):
    pairs[framework].live.cookies.clear()
    for token, name in (("token-of-alice", "alice"), ("token-of-bobby", "bob")):
        response, run, again = pairs[framework].both(target, {"authorization": f"Bearer {token}"})
        assert again.run.error is None
        assert response.json() == json.loads(again.response.body) == name
        assert b"token-of" not in run.to_json() and b"hash-of" not in run.to_json()


@pytest.mark.parametrize(("framework", "target"), BY_TOKEN)
def test_whom_the_primary_refused_is_refused_again(pairs, framework, target):
    pairs[framework].live.cookies.clear()
    response, run, again = pairs[framework].both(
        target, {"authorization": "Bearer token-of-nobody"}
    )
    assert response.status_code == again.response.status in (401, 403)
    assert b"token-of" not in run.to_json()


@pytest.mark.parametrize(
    ("framework", "target"), [*((each, "/session") for each in FRAMEWORKS), ("django", "/rest")]
)
def test_a_replay_has_the_session_and_passes_the_csrf_check(pairs, framework, target):
    pair = pairs[framework]
    for name in ("alice", "bob"):
        pair.live.cookies.clear()
        csrf = pair.live.get("/login", params={"name": name}).text
        secrets = [*pair.live.cookies.values(), "hash-of"]
        response, run, again = pair.both(target, {"x-csrftoken": csrf})
        assert again.run.error is None
        assert response.json() == json.loads(again.response.body) == name
        assert not [secret for secret in secrets if secret.encode() in run.to_json()]


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_a_request_that_failed_the_csrf_check_fails_it_again(pairs, framework):
    pairs[framework].live.get("/login", params={"name": "alice"})
    response, _, again = pairs[framework].both("/session", {})
    assert response.status_code == again.response.status >= 400


@pytest.mark.parametrize("framework", ["fastapi", "flask"])
def test_a_replay_has_the_address_and_scheme_that_the_primary_saw(pairs, framework):
    relayed = {"x-forwarded-for": "198.51.100.7", "x-forwarded-proto": "https"}
    response, _, again = pairs[framework].both("/address", relayed)
    assert response.json() == json.loads(again.response.body) == "198.51.100.7 https"
