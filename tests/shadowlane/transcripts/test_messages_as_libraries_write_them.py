"""Transcripts as SDKs dump them, and as people log them around a model call."""

import json

import pytest

from shadow_core.config.policy import Policy
from shadowlane.transcripts import read_runs, recorded_turns
from tests.shadowlane.transcripts.forms import USER, forms

AMOUNT = {"amount": 20}
FORMS = forms(AMOUNT)
REFUNDED = [("refund", AMOUNT, "ok")]


@pytest.fixture
def save(tmp_path):
    def save(*records):
        (tmp_path / "runs.json").write_text("\n".join(map(json.dumps, records)))
        return tmp_path / "runs.json"

    return save


def runs(path):
    return [filed.run for filed in read_runs(path, Policy()).runs.values()]


def calls(path):
    (run,) = runs(path)
    return [(call.tool, call.arguments, call.outcome) for call in run.calls]


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ("An error occurred while running the tool.", "rejected"),
        ("Tool execution was not approved.", "rejected"),
        ("Too much.\n\nFix the errors and try again.", "rejected"),
        ("Unknown tool name: 'refund'. No tools available.", "rejected"),
        ('{"response_status": "Error"}', "rejected"),
        ("Refunded, since an error occurred while shipping.", "ok"),
    ],
)
def test_an_sdks_words_for_a_failure_reject_the_call(save, result, outcome):
    assert calls(save(forms(AMOUNT, result)["responses"]))[0][2] == outcome


@pytest.mark.parametrize(
    ("said", "outcome"),
    [("success", "ok"), ("interrupted", "ok"), ("retried", "rejected"), ("skipped", "rejected")],
)
def test_pydantic_ais_outcome_decides(save, said, outcome):
    messages = forms(AMOUNT)["pydantic ai"]
    messages[2]["parts"][0]["outcome"] = said
    assert calls(save(messages))[0][2] == outcome


def test_a_call_that_was_denied_or_could_not_be_parsed_is_no_effect(save):
    denied = {"type": "tool-refund", "toolCallId": "c", "state": "approval-responded"}
    denied |= {"input": AMOUNT, "approval": {"approved": False}}
    assert calls(save([USER, {"role": "assistant", "parts": [denied]}]))[0][2] == "rejected"
    messages = forms(AMOUNT)["langchain"]
    messages[1]["invalid_tool_calls"] = [{"id": "d", "name": "refund", "args": "{"}]
    messages.insert(2, {"type": "tool", "tool_call_id": "d", "content": "Try again"})
    assert calls(path := save(messages)) == [*REFUNDED, ("refund", "{", "rejected")]
    last = recorded_turns(path, Policy())[-1].body["messages"][-1]
    assert (last["tool_call_id"], last["content"]) == ("c", "refunded")
