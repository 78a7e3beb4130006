"""A tool that the client runs, through the whole service and with no `tools` in the config."""

import httpx
import pytest

from dryrun.testing import Reply, ScriptedModel
from harness.processes import wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

APP = "tests.end_to_end.proposing_agent:app"
LOOSE = dict.fromkeys(("missing_effects", "changed_effects", "extra_effects"), 0.5)
LOOSE |= dict.fromkeys(("errors", "runaways", "answers"), 0.5)


def propose(prompt):
    cents = int(prompt.user) * (100 if "generous" in prompt.system else 1)
    return Reply(calls=[("wire" if "wire" in prompt.tools else "refund", {"cents": cents})])


def test_an_equal_candidate_passes_a_dearer_one_fails_and_a_new_tool_never_runs(processes):
    with ScriptedModel(default=propose) as model:
        gate = {"min_compared": 20, "limits": LOOSE}
        service = Service(processes, gate=gate, worker={"conversation_idle": "1s"})
        service.agents(APP, model.environ).start()

        def send(count):
            seen = service.ledger()["seen"]
            for number in range(seen, seen + count):
                service.client.post("/chat", json={"text": str(number + 1)}).raise_for_status()
            return service.settle(seen + count)

        def deploy(version, **env):
            service.agent_processes["candidate"].stop()
            service.agent("candidate", APP, model.environ | env | {"SHADOWLANE_VERSION": version})
            wait_for(lambda: service.verdict()["candidate"] == version, 60, 0.2)

        def decided():
            send(20)
            return (verdict := service.verdict())["verdict"] != "wait" and verdict

        assert wait_for(decided, 60)["verdict"] == "pass"
        effect = service.get("/v1/effects", limit=1)["effects"][0]
        assert (effect["tool"], effect["source"]) == ("refund", "proposed")
        page = service.hub.get(f"/comparisons/{service.comparisons()[0]['comparison']['id']}")
        assert "it waits for a person or for the client" in page.text

        deploy("v3", PROMPT="Be generous.")
        assert wait_for(decided, 60)["verdict"] == "fail"

        deploy("v4", WIRES="1")
        send(3)
        reason = service.wait_for_reason("offers the model the tool `wire` uncovered")["reason"]
        assert "`wire: {proposal: true}`" in reason
        assert httpx.get(f"{service.url('candidate')}/health/wired").json() == []
