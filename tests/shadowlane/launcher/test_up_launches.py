"""`up` with agents that it starts from git, and what stops their replays."""

import os
import signal
import sys

import httpx
import psutil
import pytest
import yaml

from dryrun.testing import Reply, ScriptedModel
from harness.processes import run_cli, wait_for
from harness.service import Service
from shadowlane.config import load_config
from tests.shadowlane.launcher.conftest import AGENT

pytestmark = pytest.mark.slow

COMMAND = "uvicorn agent:app --port {port}"
BYPASS = AGENT.replace("@dryrun.write\n", "").replace(
    "api = F", "refund = dryrun.write(refund)\napi = F"
)


@pytest.fixture
def model():
    def use_the_named_tool(prompt):
        is_first = prompt.last == prompt.user
        return Reply(calls=[(prompt.user, {"order": "A-1"})]) if is_first else "Done."

    with ScriptedModel(default=use_the_named_tool) as scripted:
        yield scripted


class Shop(Service):
    def __init__(self, processes, repository, model, **config):
        super().__init__(processes, data_dir=str(processes.folder / "data"))
        folder = str(repository.folder)
        self.config |= {
            "candidate": {"command": COMMAND, "folder": folder, "ref": "new"},
            "control": {"command": COMMAND, "folder": folder, "ref": "main"},
        } | config
        self.config_path.write_text(yaml.safe_dump(self.config))
        self.env |= model.environ
        serve = sys.executable, "-m", "uvicorn", "agent:app", "--port", self.ports["primary"]
        primary = processes.start(*serve, env=self.env, cwd=folder)
        self.up = self.role("up")
        primary.wait_for_port(self.ports["primary"])
        for port in ("gateway", "hub"):
            self.up.wait_for_port(self.ports[port])
        self.sent = 0

    def chat(self, message):
        self.sent += 1
        self.client.post("/chat", json={"message": message}).raise_for_status()
        return self.settle(self.sent)

    def about(self, side):
        try:
            return httpx.get(
                getattr(load_config(self.config_path), side).url + "/health/about"
            ).json()
        except httpx.TransportError:
            return None

    def doctor(self):
        done = run_cli("doctor", "-c", self.config_path, env=self.env | {"COLUMNS": "400"})
        return done.returncode, done.stdout + done.stderr


def on_a_branch(repository, text):
    repository.commit()
    repository.git("switch", "-qc", "new")
    version = repository.commit(text)
    repository.git("switch", "-q", "main")
    return version


def test_up_starts_and_restarts_agents_until_an_uncovered_tool_stops_replays(
    processes, repository, model
):
    version = on_a_branch(repository, AGENT + "# new\n")
    shop = Shop(processes, repository, model, wall={"required": True})
    wait_for(lambda: shop.about("control"))
    assert shop.chat("refund")["compared"] == 1
    assert shop.verdict()["candidate"] == version
    assert shop.comparisons()[0]["comparison"]["control"]["error"] is None
    status, said = shop.doctor()
    assert (status, said.count("behind the wall")) == (0, 2), said

    os.kill(killed := shop.about("candidate")["pid"], signal.SIGKILL)
    assert shop.chat("refund")["compared"] == 2
    assert shop.about("candidate")["pid"] != killed
    assert shop.about("candidate")["ran"] == []

    shop.chat("weather")
    assert shop.chat("refund")["skipped"] == {"uncovered_tool": 2}
    assert "weather: {kind: read}" in shop.wait_for_reason("`weather` uncovered")["reason"]
    status, said = shop.doctor()
    assert (status, "`weather` uncovered" in said) == (1, True), said
    assert "uncovered" in shop.hub.get("/").text
    wait_for(lambda: "uncovered_tool" in shop.hub.get("/v1/alerts").text, 90, 0.5)

    family = psutil.Process(shop.up.pid).children(recursive=True)
    assert shop.up.stop() == 0
    assert [each for each in family if each.is_running()] == []

    shop.config_path.write_text(yaml.safe_dump(shop.config | {"tools": {"weather": "read"}}))
    shop.up = shop.role("up").wait_for_port(shop.ports["hub"]).wait_for_port(shop.ports["gateway"])
    assert shop.chat("weather")["compared"] == 3

    family = psutil.Process(shop.up.pid).children(recursive=True)
    agents = [each for each in family if "agent:app" in " ".join(each.cmdline())]
    assert agents
    shop.up.signal(signal.SIGKILL)
    assert psutil.wait_procs(agents, 60)[1] == []


def test_a_candidates_uncovered_tool_stops_replays_and_a_bad_control_stops_nothing(
    processes, repository, model
):
    on_a_branch(repository, BYPASS)
    control = {"command": COMMAND, "folder": str(repository.folder), "ref": "absent"}
    worker = {"control_wait": 0, "handshake_every": 0.2}
    shop = Shop(processes, repository, model, control=control, worker=worker)
    shop.chat("refund")
    assert shop.chat("refund")["skipped"] == {"uncovered_tool": 2}
    assert shop.about("candidate")["ran"] == ["A-1"]
    wait_for(lambda: "wrapped one" in " ".join(shop.verdict()["waiting_for"]))
    status, said = shop.doctor()
    assert (status, "cannot check out 'absent'" in said) == (1, True), said
    assert shop.up.stop() == 0
