import json
import socket
import sys

import httpx
import pytest

from dryrun.testing import ScriptedModel
from harness.processes import free_port
from shadow_core.replay import REPLAY_PATH, Envelope, Handshake, Replayed
from shadow_core.run import Blocked
from shadow_core.traffic import Request

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the wall"),
]


@pytest.fixture(scope="module", params=["asyncio", "uvloop"])
def agent(request, module_processes):
    port = free_port()
    server = "uvicorn", "tests.dryrun.wall.walled_agent:app", "--port", port
    command = "-m", "dryrun.wall", "--", sys.executable, "-m", *server, "--loop", request.param
    module_processes.python(*command).wait_for_port(port)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        yield client


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def replay(agent, path, **body):
    sent = Request("POST", path, [("content-type", "application/json")], json.dumps(body).encode())
    replayed = Replayed.from_json(
        agent.post(REPLAY_PATH, content=Envelope("r", sent).seal()).content
    )
    assert replayed.run.error is None
    return json.loads(replayed.response.body), replayed.run


def test_model_calls_and_http_reads_need_no_allowlist(agent):
    page = str(agent.base_url).replace("127.0.0.1", "localhost") + "/openapi.json"
    with ScriptedModel(default="hello") as model:
        statuses, run = replay(agent, "/clients", model=model.environ["OPENAI_BASE_URL"], page=page)
    assert (statuses, len(run.turns), run.blocked) == ([200] * 7, 3, [])


def test_a_guards_pass_is_for_its_own_task_and_a_refusal_is_recorded(agent, port):
    connected, run = replay(agent, "/beside_a_guard", port=port)
    assert connected == [False, False, True]
    assert run.blocked == [Blocked("connection", f"127.0.0.1:{port}")]
    wall = Handshake.from_json(agent.get(REPLAY_PATH).content).wall
    assert wall.up
    assert [each.count for each in wall.refused if each.target.endswith(f":{port}")] == [2]


def test_a_guard_can_vouch_for_c_code_on_its_thread(agent, port):
    assert replay(agent, "/native", port=port)[0] == [True, False]


def test_the_allowlist_in_the_agents_code_reaches_the_wall(agent, module_processes):
    made, run = replay(agent, "/files")
    assert made == [True, False]
    assert run.blocked == [Blocked("file", str(module_processes.folder / "b"))]
