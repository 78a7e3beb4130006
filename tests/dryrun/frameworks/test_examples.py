"""Each example as primary, candidate and control, behind the gateway, the worker and the hub."""

import sqlite3
from contextlib import closing

import pytest

from dryrun.testing import ScriptedModel
from examples.scripted_model import answer
from harness.processes import ROOT, Processes
from harness.service import Service
from shadowlane.config import load_config
from tests.dryrun.frameworks.lab import NO_TELEMETRY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

QUESTIONS = ["Where are A1 and A2?", "Refund the late one."]
# The others list their reads in code.
READS_IN_CONFIG = {"langgraph_app"}


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def start(service, example, env):
    for side in ("primary", "candidate", "control"):
        own = env | ({"MODEL": "generous"} if side == "candidate" else {})
        if example == "flask_app":
            command = ("-m", "flask", "--app", "examples.flask_app", "run")
            service.agent_processes[side] = service.processes.python(
                *command, "--port", service.ports[side], env=service.agent_env(side) | own
            )
        else:
            service.agent(side, f"examples.{example}:app", own)


@pytest.fixture(
    scope="module",
    params=["openai_agents_app", "pydantic_ai_app", "langgraph_app", "mcp_app", "flask_app"],
)
def shop(request, tmp_path_factory):
    """A conversation that is over before the worker starts, so replays meet a changed world."""
    folder = tmp_path_factory.mktemp(request.param)
    config = load_config(ROOT / "examples" / "shadowlane.yaml")
    tools = {name: {"kind": tool.kind} for name, tool in config.tools.items()}
    with Processes(folder) as processes, ScriptedModel(default=answer) as model:
        service = Service(
            processes,
            tools=tools if request.param in READS_IN_CONFIG else {},
            mirror={"conversation": "header:X-Conversation-Id"},
        )
        # The tripwire lets temporary files be, so the shop's must not count as such.
        folders = {"SHOP_DATA": str(folder), "TMPDIR": str(tmp_path_factory.mktemp("temporary"))}
        start(service, request.param, model.environ | NO_TELEMETRY | folders)
        service.start("gateway", "hub")
        service.responses = [
            service.client.post("/chat", json={"message": text}, headers={"x-conversation-id": "c"})
            for text in QUESTIONS
        ]
        service.history = dump(folder / "history.db")
        service.start("worker")
        assert service.settle(2)["compared"] == 2
        service.folder, service.model = folder, model
        yield service


def test_the_user_gets_the_primarys_answers_as_a_stream(shop):
    answers = ["A1 was delivered. A2 is late.", "A2 is refunded.."]
    assert [response.text for response in shop.responses] == answers
    assert {response.headers["transfer-encoding"] for response in shop.responses} == {"chunked"}


def test_the_ledger_and_the_history_hold_the_primarys_writes_only(shop):
    refunds = [line for line in dump(shop.folder / "ledger.db") if line.startswith("INSERT")]
    assert refunds == ["""INSERT INTO "refunds" VALUES('A2');"""]
    assert dump(shop.folder / "history.db") == shop.history
    assert any(line.startswith("INSERT") for line in shop.history)


def test_every_run_starts_from_the_history_that_the_primary_had(shop):
    asked = [prompt for prompt in shop.model.prompts if prompt.last in QUESTIONS]
    first, second = ([p.messages for p in asked if p.last == text] for text in QUESTIONS)
    assert first == [[("user", QUESTIONS[0])]] * 3
    assert second == [second[0]] * 3
    assert ("assistant", "A1 was delivered. A2 is late.") in second[0]


def calls(run, tool):
    made = [call for call in run["calls"] if call["tool"] == tool]
    return sorted((call["arguments"]["order_id"], call["source"]) for call in made)


def test_parallel_reads_come_from_the_tape_and_the_sub_agents_extra_refund_is_seen(shop):
    lookup, refund = (stored["comparison"] for stored in shop.comparisons())
    assert calls(lookup["primary"], "get_order") == [("A1", "live"), ("A2", "live")]
    assert calls(lookup["candidate"], "get_order") == [("A1", "tape"), ("A2", "tape")]
    assert calls(refund["control"], "refund") == [("A2", "tape")]
    assert calls(refund["candidate"], "refund") == [("A1", "simulated"), ("A2", "tape")]
    for side in ("primary", "candidate", "control"):
        assert [len(each[side]["turns"]) for each in (lookup, refund)] == [2, 4]
        assert not any(each[side]["error"] or each[side]["blocked"] for each in (lookup, refund))


def test_the_only_finding_about_writes_is_the_candidates_extra_refund(shop):
    findings = shop.get("/v1/findings")["findings"]
    counts = {f["key"]: (f["candidate"], f["control"]) for f in findings if f["write"]}
    assert counts == {"extra_effect:refund": (1, 0)}
