"""Which tools count as uncovered, for hand-written loops over each model API."""

import json
import sys
from collections import OrderedDict

import pytest

from dryrun.integrations._unadapted import without_adapter
from dryrun.runtime._process import process
from dryrun.tools import _coverage
from dryrun.tools._coverage import Coverage
from shadow_core.replay import DeclaredTool
from shadow_core.run import AskedCall, Call, Run, RunError, Turn
from shadow_core.wire import ModelCall

ORDER = {"id": "A-1", "status": "délivré", "total": 30.0}
ARGUMENTS = {"order": "A-1"}
USER = {"role": "user", "content": "Refund A-1"}


def chat(name, key, told):
    return {"role": "tool", "tool_call_id": key, "content": told}


def in_parts(part, field="content"):
    return {"role": "user", field: [part]}


# How each API hands a result back, and whether its calls have ids.
FORMS = {
    "chat": (chat, True),
    "functions": (lambda n, k, t: {"role": "function", "name": n, "content": t}, False),
    "responses": (
        lambda n, k, t: {"type": "function_call_output", "call_id": k, "output": t},
        True,
    ),
    "anthropic": (
        lambda n, k, t: in_parts({"type": "tool_result", "tool_use_id": k, "content": t}),
        True,
    ),
    "gemini": (
        lambda n, k, t: in_parts({"functionResponse": {"name": n, "response": {"r": t}}}, "parts"),
        False,
    ),
    "bedrock": (
        lambda n, k, t: in_parts({"toolResult": {"toolUseId": k, "content": [{"text": t}]}}),
        True,
    ),
    "ollama": (lambda n, k, t: {"role": "tool", "content": t}, False),
    "as the user": (lambda n, k, t: {"role": "user", "content": f"{n} returned {t}"}, True),
}


@pytest.fixture(autouse=True)
def a_new_process(monkeypatch):
    monkeypatch.setattr(_coverage, "_covered", set())
    monkeypatch.setattr(_coverage, "_renamed", set())
    monkeypatch.setattr(_coverage, "_jobs", set())
    monkeypatch.setattr(_coverage, "_renamed_reads", set())
    monkeypatch.setattr(_coverage, "_answers", OrderedDict())
    monkeypatch.setattr(_coverage, "_unanswered", OrderedDict())
    monkeypatch.setattr(process, "tools", {})


class Loop:
    def __init__(self, offered=("refund", "get_order"), form="chat"):
        self.run = Run("r")
        self.coverage = Coverage(self.run)
        self.offered, self.messages, self.prompt = offered, [USER], "You help."
        self.result, self.has_ids = FORMS[form]

    def ask(self, *names, arguments=ARGUMENTS):
        tools = [{"type": "function", "function": {"name": name}} for name in self.offered]
        body = {"messages": [{"role": "system", "content": self.prompt}, *self.messages]}
        self.turn = Turn()
        call = ModelCall("openai-chat", True, "m", False, body | {"tools": tools})
        self.coverage.note_request(self.turn, call)
        for name in names:
            key = f"call-{len(self.messages)}-{name}" if self.has_ids else None
            self.turn.asked.append(AskedCall(name, arguments, key))
        self.turn.seconds = 1
        return self

    def calls(self, *calls):
        self.run.calls += calls
        return self

    def tell(self, *results):
        for asked, told in zip(self.turn.asked, results, strict=True):
            self.messages.append(self.result(asked.tool, asked.id, told))
        return self

    def uncovered(self):
        self.ask().coverage.finish()
        return self.run.uncovered


def read(name="get_order"):
    return Call(name, ARGUMENTS, "read", result=ORDER)


def write(name):
    return Call(name, {"order_id": "A-1"}, "write", result="ok")


@pytest.mark.parametrize("form", FORMS)
def test_a_result_with_no_call_behind_it_is_uncovered(form):
    loop = Loop(form=form).ask("get_order").calls(read()).tell(json.dumps(ORDER))
    assert loop.ask("refund").tell("done").uncovered() == ["refund"]
    assert loop.run.offered == ["refund", "get_order"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("written", [json.dumps, str, "{0[id]} is {0[status]}: {0[total]}".format])
def test_a_function_of_another_name_covers_its_tool(form, written):
    loop = Loop(form=form).ask("get_order").calls(read("load")).tell(written(ORDER))
    assert loop.ask("refund").calls(write("pay_back")).tell("Done!").uncovered() == []


@pytest.mark.parametrize(("job", "uncovered"), [("jobs.mail", ["refund"]), ("jobs.refund", [])])
def test_a_job_covers_only_the_tool_of_its_own_name(job, uncovered):
    _coverage.note_job(job)
    assert Loop().ask("refund").calls(write(job)).tell("ok").uncovered() == uncovered


def test_another_offered_tool_that_it_calls_does_not_cover_a_tool():
    loop = Loop(offered=("refund", "send_mail")).ask("refund").calls(write("send_mail"))
    assert loop.tell("Refunded").uncovered() == ["refund"]


@pytest.mark.parametrize(
    "helper",
    [
        read(),
        read("load"),
        Call("audit", {"event": "a tool ran"}, "write"),
        Call("save", {"history": [{"arguments": ARGUMENTS}]}, "state", saves=True),
    ],
    ids=lambda call: call.tool,
)
def test_a_covered_helper_does_not_cover_the_tool_that_uses_it(helper):
    assert Loop().ask("refund").calls(helper).tell("A-1: 30 paid back").uncovered() == ["refund"]


def test_one_call_covers_one_of_two_parallel_tools():
    loop = Loop(["refund", "cancel"]).ask("refund", "cancel").calls(write("cancel"))
    assert loop.tell("ok", "ok").uncovered() == ["refund"]


def test_a_declared_write_that_was_called_round_its_decorator_is_uncovered():
    process.tools["refund"] = DeclaredTool("write")
    assert Loop().ask("refund").tell("ok").uncovered() == ["refund"]


def test_an_error_excuses_only_a_tool_that_is_known_or_made_up():
    assert Loop().ask("refund").tell("Error: the bank is away").uncovered() == ["refund"]
    assert Loop().ask("refnd").tell("Error: 'refnd'").uncovered() == []
    process.tools["refund"] = DeclaredTool("write")
    assert Loop().ask("refund").tell("The user declined.").uncovered() == []


def test_an_output_tool_is_not_uncovered_even_when_it_is_retried():
    loop = Loop(["Answer"]).ask("Answer").tell("1 validation error for Answer").ask("Answer")
    assert loop.uncovered() == []


def test_a_tool_that_was_asked_for_with_none_offered_counts_without_a_result():
    assert Loop([]).ask("refund").uncovered() == ["refund"]
    crashed = Loop([]).ask("refund")
    crashed.run.error = RunError("crash")
    assert crashed.uncovered() == []


def test_a_transfer_is_a_handoff_only_if_another_agent_goes_on():
    loop = Loop(["transfer_to_sales"]).ask("transfer_to_sales").tell("ok")
    loop.prompt = "You sell."
    assert loop.uncovered() == []
    loop = Loop(["transfer_to_account"]).ask("transfer_to_account").tell("ok")
    assert loop.uncovered() == ["transfer_to_account"]


def test_results_from_before_this_run_are_not_its_own():
    loop = Loop()
    loop.messages.append(chat("refund", "yesterday", "done"))
    assert loop.ask().uncovered() == []


def test_an_imported_framework_is_named_unless_an_adapter_covers_it(monkeypatch):
    for module in ("google.adk", "smolagents"):
        monkeypatch.setitem(sys.modules, module, sys)
    named = without_adapter(["google-adk 2.0rc1"])
    assert ("smolagents" in named, "Google ADK" in named) == (True, False)
