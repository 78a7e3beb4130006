"""What becomes of each ask, however an API hands its result back."""

import sys

import pytest

from dryrun.integrations._unadapted import without_adapter
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from dryrun.tools import _coverage
from dryrun.tools._coverage import Coverage
from shadow_core.asks import open_asks
from shadow_core.replay import DeclaredTool
from shadow_core.run import AskedCall, Call, RunError, Turn
from shadow_core.wire import ModelCall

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
}


@pytest.fixture(autouse=True)
def a_new_process(monkeypatch):
    monkeypatch.setattr(_coverage, "_covers", {})
    monkeypatch.setattr(_coverage, "_recorded_names", {})
    monkeypatch.setattr(process, "tools", {})


class Loop:
    def __init__(self, offered=("refund", "get_order"), form="chat"):
        recorder = Recorder("r")
        self.run, self.coverage = recorder.run, Coverage(recorder)
        self.offered, self.messages = offered, [USER]
        self.result, self.has_ids = FORMS[form]

    def ask(self, *names, arguments=ARGUMENTS):
        tools = [{"type": "function", "function": {"name": name}} for name in self.offered]
        body = {"messages": list(self.messages), "tools": tools}
        self.run.turns.append(turn := Turn())
        self.coverage.note_request(turn, ModelCall("openai-chat", True, "m", False, body))
        for name in names:  # the same id each time, as some servers give
            turn.asked.append(AskedCall(name, arguments, f"call-{name}" if self.has_ids else None))
        turn.seconds = 1
        self.coverage.note_response(turn)
        return self

    def calls(self, name):
        self.run.calls.append(Call(name, ARGUMENTS, turn=len(self.run.turns) - 1))
        return self

    def tell(self, *results):
        for asked, told in zip(self.run.turns[-1].asked, results, strict=True):
            self.messages.append(self.result(asked.tool, asked.id, told))
        return self

    def fates(self):
        return [(ask.asked.tool, ask.fate) for ask in open_asks(self.run, {})]


@pytest.mark.parametrize("form", FORMS)
def test_an_ask_ran_or_ran_unseen_or_waits(form):
    loop = Loop(form=form).ask("get_order").calls("get_order").tell("lost")
    loop.ask("refund").tell("done").ask("refund")
    assert loop.fates() == [("refund", "unseen"), ("refund", "waits")]
    assert loop.run.offered == ["refund", "get_order"]


@pytest.mark.parametrize("form", FORMS)
def test_a_frameworks_tool_that_is_answered_with_no_call_was_refused(form):
    _coverage.note_covered("refund")
    assert Loop(form=form).ask("refund").tell("done").ask().fates() == [("refund", "refused")]


@pytest.mark.parametrize("form", FORMS)
def test_a_request_of_another_conversation_answers_nothing(form):
    loop = Loop(form=form).ask("refund")
    loop.messages = [{"role": "user", "content": "Give this chat a title"}]
    assert loop.ask().fates() == [("refund", "waits")]


def test_one_call_covers_one_of_two_parallel_tools():
    loop = Loop(["refund", "cancel"]).ask("refund", "cancel").calls("cancel")
    assert loop.tell("ok", "ok").ask().fates() == [("refund", "unseen")]


def test_an_adapter_says_under_what_name_a_tool_is_recorded():
    _coverage.note_recorded_as("refund", "pay_back")
    assert Loop().ask("refund").calls("pay_back").fates() == []


def test_broken_arguments_excuse_only_a_declared_tool():
    def fates():
        return Loop().ask("refund", arguments='{"order').tell("Error").ask().fates()

    assert fates() == [("refund", "unseen")]
    process.tools["refund"] = DeclaredTool("write")
    assert fates() == []


def test_nothing_waits_in_a_run_that_crashed():
    loop = Loop([]).ask("refund")
    assert loop.fates() == [("refund", "waits")]
    loop.run.error = RunError("crash")
    assert loop.fates() == []


def test_results_from_before_this_run_are_not_its_own():
    loop = Loop()
    loop.messages.append(chat("refund", "call-refund", "done"))
    assert loop.ask("refund").ask().fates() == [("refund", "waits")]


def test_an_imported_framework_is_named_unless_an_adapter_covers_it(monkeypatch):
    for module in ("google.adk", "smolagents"):
        monkeypatch.setitem(sys.modules, module, sys)
    named = without_adapter(["google-adk 2.0rc1"])
    assert ("smolagents" in named, "Google ADK" in named) == (True, False)
