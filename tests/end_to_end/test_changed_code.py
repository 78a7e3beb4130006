"""A service in front of an agent whose tools' code differs from version to version."""

import json

import pytest

from harness.processes import wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

AGENT = """
import json, os, pathlib, time
import dryrun
from fastapi import FastAPI

api = FastAPI()
CENTS = 100
REFUNDED = pathlib.Path("refunded")

@dryrun.read
def get_order(order: int) -> dict:
    return {"total": 20, "at": time.time(), "refunded": (REFUNDED / str(order)).exists()}

@dryrun.read
def get_policy() -> dict:
    return {"days": 30}

@dryrun.write
def refund(order: int, amount: int) -> str:
    (REFUNDED / str(order)).write_text(json.dumps({"cents": amount * CENTS, "token": "hunter2"}))
    return "done"

@api.post("/chat")
def chat(body: dict):
    @dryrun.state.save
    def remember(text: str) -> None:
        print(body["order"], text.lower())

    dryrun.turn(model=os.environ.get("LLM", "gpt-4o"), input_tokens=100, output_tokens=10)
    order = get_order(body["order"])
    if body["order"] % 2:
        get_policy()
    elif not order["refunded"]:
        refund(body["order"], order["total"])
    remember("Hello")
    return {"answer": "That is settled."}

app = dryrun.Middleware(api)
"""
REWRITTEN = ('{"total": 20, "at"', '{"total": 10 * 2, "at"')


class Shop:
    def __init__(self, processes, *changes, **config):
        changed = AGENT
        for old, new in changes:
            assert old in changed
            changed = changed.replace(old, new)
        (processes.folder / "refunded").mkdir()
        (processes.folder / "old.py").write_text(AGENT)
        (processes.folder / "new.py").write_text(changed)
        self.service, self.sent = Service(processes, **config), 0
        for side in {"primary", "candidate", "control"} & self.service.config.keys():
            self.service.agent(side, "new:app" if side == "candidate" else "old:app")
        self.service.start()

    def send(self, count):
        for self.sent in range(self.sent + 1, self.sent + count + 1):  # noqa: B020
            self.service.client.post("/chat", json={"order": self.sent}).raise_for_status()
        self.service.settle(self.sent)
        return self.service.verdict()

    def restart(self, **env):
        self.service.agent_processes["candidate"].stop()
        port = self.service.ports["candidate"]
        self.service.agent("candidate", "new:app", env).wait_for_port(port)

    def findings(self):
        diffs = (each["comparison"]["candidate_diff"] for each in self.service.comparisons())
        return {finding["key"] for diff in diffs for finding in diff["findings"]}


def untested(verdict):
    return {each["key"]: each for each in verdict["review"] if each["kind"] == "untested"}


@pytest.mark.parametrize("control", [True, False])
def test_changed_writes_and_saves_wait_with_their_diffs_and_changed_reads_run(processes, control):
    changes = [("CENTS = 100", "CENTS = 10000"), ("lower", "upper"), ("30", "3"), REWRITTEN]
    shop = Shop(processes, *changes, control=control)
    verdict = shop.send(12)
    items = untested(verdict)
    assert {"untested:refund", "untested:remember"} == items.keys() - {"untested:get_order"}
    assert "-CENTS = 100\n+CENTS = 10000" in items["untested:refund"]["detail"]
    assert "hunter2" not in json.dumps(verdict)
    assert "read_result:get_policy" in shop.findings()
    if control:  # the rewritten read did no wrong, though the primary had refunded by then
        assert "untested:get_order" not in items
        assert shop.findings() == {"read_result:get_policy"}
        assert shop.service.cli("accept", "untested:refund").returncode == 0
        assert untested(shop.service.verdict()).keys() == {"untested:remember"}


def test_evidence_outlasts_a_restart_and_not_another_model(processes):
    shop = Shop(processes, ("That is settled.", "That is settled.  "))
    assert not untested(shop.send(12))
    shop.restart()
    assert shop.send(2)["compared"] == 14
    shop.restart(LLM="gpt-4o-mini")
    wait_for(lambda: "a new process" in str(shop.service.verdict()["waiting_for"]))
    verdict = shop.send(3)
    assert verdict["compared"] == 3
    assert "a new process" not in str(verdict["waiting_for"])
    (action,) = shop.service.get("/v1/actions")["actions"]
    assert (action["action"], action["by"]) == ("reset", "shadowlane")
