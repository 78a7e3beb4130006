"""Transcripts as SDKs dump them, and as people log them around a model call."""

import json

import pytest

from shadow_core import ShadowlaneError
from shadow_core.config.policy import Policy
from shadowlane.transcripts import read_runs, recorded_turns
from tests.shadowlane.transcripts.forms import DONE, USER, forms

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
    path = save(messages)
    assert calls(path) == [*REFUNDED, ("refund", "{", "rejected")]
    last = recorded_turns(path, Policy())[-1].body["messages"][-1]
    assert (last["tool_call_id"], last["content"]) == ("c", "refunded")


CHAT, GEMINI = FORMS["chat"], FORMS["gemini"]["contents"]
USE = {"type": "tool_use", "id": "c", "name": "refund", "input": AMOUNT}
BODY = {"choices": [{"message": CHAT[1]}]}


@pytest.mark.parametrize(
    "answer",
    [
        {"response": {"type": "message", "role": "assistant", "content": [USE]}},
        {"response": {"status_code": 200, "body": BODY}},
        {"response": json.dumps(BODY)},
        {"response": {"messages": FORMS["vercel"][1:]}},
        {"output": {"messages": FORMS["langchain"]}},
        {"output": CHAT},
        {"completion": CHAT[1]},
        {"messages": CHAT[:2], "output": CHAT[1]},
        {"messages": CHAT, "steps": [USE], "expected_calls": [USE | {"name": "other"}]},
        {
            "response": {
                "candidates": [{"content": GEMINI[3]}],
                "automatic_function_calling_history": GEMINI[:3],
            }
        },
    ],
)
def test_a_call_in_the_answer_beside_a_request_counts_once(save, answer):
    path = save({"messages": [USER]} | answer)
    assert calls(path) == REFUNDED
    assert [len(each.said) for each in read_runs(path, Policy()).runs.values()] == [1]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([{"type": "text", "text": "Yes"}, USE]),
        json.dumps(FORMS["bedrock"]["messages"][1]["content"]),
        json.dumps(CHAT[1]["tool_calls"]),
        ["ToolUseBlock(id='c', input={'amount': 20}, name='refund', type='tool_use')"],
        """ResponseFunctionToolCall(arguments='{"amount": 20}', call_id='c', name='refund', """
        "type='function_call')",
        [{"type": "non_standard", "value": USE}],
        [{"toolCallId": "c", "toolName": "refund", "input": '{"amount": 20}'}],
    ],
)
def test_parts_that_were_saved_as_text_or_wrapped_keep_their_calls(save, content):
    assert calls(save([USER, {"role": "assistant", "content": content}])) == REFUNDED


def test_a_call_that_a_user_pasted_and_an_answer_in_json_are_text(save):
    answer = '[{"name": "Ann", "input": "pen"}]'
    messages = [USER | {"content": json.dumps([USE])}, {"role": "assistant", "content": answer}]
    assert [(run.calls, run.answer) for run in runs(save(messages))] == [([], answer)]


@pytest.mark.parametrize(
    ("text", "more", "named"),
    [
        (DONE, {"steps": [{"toolCalls": [{"toolName": "refund", "input": AMOUNT}]}]}, "'steps'"),
        (DONE, {"messages": [USER, CHAT[3], CHAT[2]]}, "message 3 is a tool's result"),
    ],
)
def test_a_run_whose_calls_would_be_lost_is_refused(save, text, more, named):
    with pytest.raises(ShadowlaneError, match=named):
        runs(save({"messages": [USER, {"role": "assistant", "content": text}]} | more))


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "refund"}</tool_call>',
        "A ReAct agent writes:\nAction: Python REPL\nAction Input: 1 + 1",
        "I will change it.\n\n```bash\nrm -r project\n```",
    ],
)
def test_an_action_that_is_written_in_an_answer_is_text(save, text):
    (run,) = runs(save({"messages": [USER, {"role": "assistant", "content": text}]}))
    assert (run.calls, run.answer) == ([], text)


def test_a_list_of_messages_on_each_line_is_a_run_on_each_line(save):
    assert [len(run.calls) for run in runs(save(CHAT, FORMS["pydantic ai"]))] == [1, 1]
    assert calls(save(*CHAT)) == REFUNDED


def test_a_result_may_have_its_tools_name_as_a_role(save):
    assert calls(save([*CHAT[:2], {"role": "refund", "content": "Error: no"}]))[0][2] == "rejected"


def test_an_eval_sets_results_without_ids_answer_its_calls_in_order(save):
    steps = {
        "tool_uses": [{"name": "refund", "args": {"amount": n}} for n in (2000, 20)],
        "tool_responses": [{"name": "refund", "response": {"ok": ok}} for ok in (False, True)],
    }
    case = {"conversation": [{"user_content": GEMINI[0], "intermediate_data": steps}]}
    path = save({"eval_cases": [case]})
    assert calls(path) == [("refund", {"amount": 2000}, "rejected"), *REFUNDED]
    asked = recorded_turns(path, Policy())[-1].body["messages"]
    assert [each["role"] for each in asked] == ["user", "assistant", "tool"]
