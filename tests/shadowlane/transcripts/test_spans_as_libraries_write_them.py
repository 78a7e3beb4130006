"""Traces that libraries write otherwise than the conventions' examples."""

import json

import pytest

from shadow_core import ShadowlaneError
from shadow_core.config.policy import Policy
from shadowlane.transcripts._files import read_runs

REFUND = {"type": "tool_call", "id": "a", "name": "refund", "arguments": {"amount": 20}}


def span(id, attributes, trace="t", **fields):
    about = {"trace_id": trace, "span_id": id, "name": id, "start_time": ord(id[0])}
    return about | {"attributes": attributes} | fields


def chat(*parts, **more):
    said = [{"role": "assistant", "parts": [part]} for part in parts]
    return {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(said)} | more


def read(tmp_path, content):
    (tmp_path / "trace.json").write_text(json.dumps(content))
    return read_runs(tmp_path / "trace.json", Policy())


def calls(file, trace="t"):
    return [(call.tool, call.arguments, call.outcome) for call in file.runs[trace].run.calls]


def test_a_call_in_a_second_output_message_is_kept_unless_it_is_another_choice(tmp_path):
    parts = {"type": "text", "content": "One moment."}, REFUND
    assert calls(read(tmp_path, [span("a", chat(*parts))])) == [("refund", {"amount": 20}, "ok")]
    choices = chat(*parts, **{"gen_ai.request.choice.count": 2})
    assert calls(read(tmp_path, [span("a", choices)])) == []


def test_an_agent_without_model_spans_keeps_its_question_its_answer_and_its_idle_runs(tmp_path):
    agent = {"openinference.span.kind": "AGENT", "input.value": "Refund", "output.value": "Done"}
    tool = {"openinference.span.kind": "TOOL", "tool.name": "refund", "input.value": '{"n": 2}'}
    spans = [span("a", agent), span("b", tool, parent_id="a"), span("a", agent, trace="idle")]
    file = read(tmp_path, [*spans, span("a", {"http.route": "/health"}, trace="probe")])
    assert (calls(file), calls(file, "idle")) == ([("refund", {"n": 2}, "ok")], [])
    assert [(each.said, each.run.answer) for each in file.runs.values()] == [
        (["Refund"], "Done")
    ] * 2
    assert file.notes[0].startswith("1 traces of")


def test_a_traceloop_tool_that_code_called_is_a_call(tmp_path):
    tool = {
        "traceloop.span.kind": "tool",
        "traceloop.entity.name": "refund",
        "traceloop.entity.input": '{"args": [], "kwargs": {"amount": 20}}',
    }
    file = read(tmp_path, [span("a", chat({"type": "text", "content": "Yes"})), span("b", tool)])
    assert calls(file) == [("refund", {"amount": 20}, "ok")]


def test_a_jaeger_download_reads_as_its_spans_do(tmp_path):
    def jaeger(id, tags):
        listed = [{"key": key, "value": value} for key, value in tags.items()]
        return {"traceID": "t", "spanID": id, "startTime": ord(id), "duration": 1, "tags": listed}

    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund", "error": True}
    spans = [jaeger("b", tool), jaeger("a", chat(REFUND))]
    file = read(tmp_path, {"data": [{"traceID": "t", "spans": spans}]})
    assert calls(file) == [("refund", {"amount": 20}, "rejected")]


USER = {"role": "user", "content": "Refund"}
REFUNDED = [("refund", {"amount": 20}, "ok")]
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}


def after(*messages):
    asked = {"gen_ai.input.messages": json.dumps([USER, *messages])}
    return chat({"type": "text", "content": "Done"}, **asked)


def test_a_handoff_is_the_models_own_call_and_no_second_one(tmp_path):
    transfer = REFUND | {"name": "transfer_to_billing_desk", "arguments": {}}
    handoff = {"openinference.span.kind": "TOOL", "input.value": "triage"}
    failed = {"name": "handoff to Billing desk", "status": {"code": "ERROR"}}
    file = read(tmp_path, [span("a", chat(transfer)), span("b", handoff, **failed)])
    assert calls(file) == [("transfer_to_billing_desk", {}, "ok")]


def test_a_failure_counts_though_the_tools_span_holds_no_result(tmp_path):
    told = {"role": "tool", "tool_call_id": "a", "content": "Error: no"}
    file = read(tmp_path, [span("a", chat(REFUND)), span("b", TOOL), span("c", after(told))])
    assert calls(file)[0][2] == "rejected"


def test_results_without_ids_answer_their_calls_in_order(tmp_path):
    asked = [{"functionCall": {"name": "refund", "args": {"amount": n}}} for n in (2000, 20)]
    told = [
        {"functionResponse": {"name": "refund", "response": {"ok": ok}}} for ok in (False, True)
    ]
    turns = {"role": "model", "parts": asked}, {"role": "user", "parts": told}
    file = read(tmp_path, [span("a", chat(*asked)), span("b", after(*turns))])
    assert calls(file) == [("refund", {"amount": 2000}, "rejected"), *REFUNDED]


@pytest.mark.parametrize(
    "more",
    [
        {"gen_ai.tool.status": "error"},
        {"output.value": '{"type": "tool", "data": {"tool_call_id": "a", "status": "error"}}'},
        {"output.value": "Error: no", "input.value": '{"input": {"amount": 20}}'},
    ],
)
def test_a_tools_span_in_a_librarys_own_wrapping(tmp_path, more):
    file = read(tmp_path, [span("a", chat(REFUND)), span("b", TOOL | more)])
    assert calls(file) == [("refund", {"amount": 20}, "rejected")]


def log(id, body, **fields):
    return {"traceId": "t", "spanId": id, "timeUnixNano": 1, "body": body} | fields


def moved(asked, said):
    return {
        "input": {"messages": [{"role": "user", "content": asked}]},
        "output": {"messages": [{"role": "assistant", "content": said}]},
    }


def test_content_that_aws_moved_to_logs_is_joined_to_its_spans(tmp_path):
    use = {"toolUse": {"toolUseId": "a", "name": "refund", "input": {"amount": 20}}}
    logs = [
        log("a", moved({"content": '[{"text": "Refund"}]'}, {"message": json.dumps([use])})),
        log("b", moved({"content": '{"amount": 20}'}, {"message": '[{"text": "Paid"}]'})),
        log("b", "Refunding", attributes={}),
    ]
    spans = [span("a", {"gen_ai.operation.name": "chat"}), span("b", TOOL)]
    for records in (spans + logs, logs + spans + logs):
        file = read(tmp_path, records)
        assert (calls(file), file.runs["t"].said) == (REFUNDED, ["Refund"])
    with pytest.raises(ShadowlaneError, match="span b, which is missing"):
        read(tmp_path, [spans[0], *logs])
    with pytest.raises(ShadowlaneError, match="If content goes to logs"):
        read(tmp_path, spans)


def test_openinference_content_that_aws_moved_is_put_back(tmp_path):
    message = {"type": "ai", "content": "", "tool_calls": [REFUND]}
    body = moved(
        json.dumps({"messages": [[USER]]}), json.dumps({"generations": [[{"message": message}]]})
    )
    spoke = {"openinference.span.kind": "LLM", "llm.output_messages.0.message.role": "assistant"}
    spoke["llm.input_messages.0.message.role"] = "user"
    spans = [
        span("a", {}, span_events=[{"body": body}]),
        span("b", spoke),
        log("b", moved("Go on", "Done")),
    ]
    file = read(tmp_path, spans)
    assert (calls(file), file.runs["t"].said) == (REFUNDED, ["Refund"])
    last = file.runs["t"].transcript.messages[-1]
    assert (last.prompt[0].text, last.text) == ("Go on", "Done")


def test_gen_ai_events_may_come_as_otlp_logs(tmp_path):
    body = {"stringValue": json.dumps({"message": {"role": "assistant", "tool_calls": [REFUND]}})}
    logs = {
        "resourceLogs": [
            {"scopeLogs": [{"logRecords": [log("a", body, eventName="gen_ai.choice")]}]}
        ]
    }
    assert calls(read(tmp_path, [logs, span("a", {"gen_ai.operation.name": "chat"})])) == REFUNDED


def test_a_tools_arguments_may_be_python_and_a_moved_output_may_not_be_cut(tmp_path):
    tool = span("b", TOOL | {"input.value": "{'amount': 20}"})
    assert calls(read(tmp_path, [tool])) == REFUNDED
    cut = moved("Refund", '{"generations": [[{"message": {"tool_calls": [{"name": "ref')
    with pytest.raises(ShadowlaneError, match="cut short"):
        read(tmp_path, [span("a", {}), log("a", cut), tool])


def observed(name, kind="TOOL", attributes=None, **fields):
    about = {"id": "o", "traceId": "t", "type": kind, "name": name, "startTime": "2026-01-01"}
    return about | {"metadata": {"attributes": attributes or {}}} | fields


VERCEL = {"ai.toolCall.name": "refund", "ai.toolCall.args": '{"amount": 20}'}
GIVEN = {"input": {"amount": 20}}


@pytest.mark.parametrize(
    "observation",
    [
        observed("ai.toolCall", attributes=VERCEL, **GIVEN),
        observed("support:ai.toolCall", "SPAN", VERCEL),
        observed("ai.toolCall", attributes=json.dumps(VERCEL)),
        observed("ai.toolCall", attributes={"ai": {"toolCall": {"name": "refund"}}}, **GIVEN),
        observed("ai.toolCall", metadata={f"attributes.{k}": v for k, v in VERCEL.items()}),
        observed("ai.toolCall refund", "SPAN", **GIVEN),
        observed("RefundTool._run", attributes={"tool.name": "refund"}, **GIVEN),
    ],
)
def test_a_langfuse_tool_is_named_for_the_tool_and_not_for_the_librarys_step(tmp_path, observation):
    assert calls(read(tmp_path, [observation])) == REFUNDED


def test_a_tools_span_without_its_name_takes_that_of_the_models_call_or_is_refused(tmp_path):
    asked = observed("chat", "GENERATION", id="g", output={"role": "assistant", "parts": [REFUND]})
    assert calls(read(tmp_path, [asked, observed("ai.toolCall", **GIVEN)])) == REFUNDED
    with pytest.raises(ShadowlaneError, match="without the tool's name"):
        read(tmp_path, [observed("ai.toolCall", **GIVEN)])


def exported(*instrumentors):
    """Each is a scope, a suffix for its spans' names, and its spans' times and attributes."""
    scopes = [
        {
            "scope": {"name": scope},
            "spans": [
                span(f"{scope}{suffix}{n}", given, name=given["gen_ai.operation.name"] + suffix)
                | {"start_time": start, "end_time": end}
                for n, (start, end, given) in enumerate(spans)
            ],
        }
        for scope, suffix, spans in instrumentors
    ]
    return {"resourceSpans": [{"scopeSpans": scopes}]}


def refunding(call=REFUND, lag=0):
    ran = TOOL | {"input.value": json.dumps(call["arguments"]), "output.value": "ok"}
    steps = (100, 200, chat(call)), (300, 400, ran), (500, 600, after())
    return [(start + lag, end + lag // 2, attributes) for start, end, attributes in steps]


@pytest.mark.parametrize("lag", [0, 4, -4])
@pytest.mark.parametrize("other", [("openai", ""), ("langchain", " of OpenAI")])
@pytest.mark.parametrize("call", [REFUND, REFUND | {"id": None}])
def test_two_instrumentors_side_by_side_trace_one_call(tmp_path, lag, other, call):
    file = read(tmp_path, exported(("langchain", "", refunding()), (*other, refunding(call, lag))))
    assert (calls(file), len(file.runs["t"].run.turns)) == (REFUNDED, 2)


@pytest.mark.parametrize(
    "instrumentors",
    [
        [("langchain", "", refunding(REFUND | {"id": None}) * 2)],
        [("langchain", "", refunding() * 2), ("openai", "", refunding(lag=2) * 2)],
        [("langchain", "", refunding()), ("openai", "", refunding(REFUND | {"id": "b"}))],
        [("langchain", "", refunding()), ("openai", "", refunding(lag=2000))],
    ],
)
def test_two_calls_that_are_alike_stay_two(tmp_path, instrumentors):
    assert calls(read(tmp_path, exported(*instrumentors))) == REFUNDED * 2


def test_an_instrumentor_without_content_counts_only_beside_one_with_it(tmp_path):
    def beside(lag):
        bare = [(100 + lag, 200, {"gen_ai.operation.name": "chat"})]
        return read(tmp_path, exported(("langchain", "", refunding()), ("openai", "", bare)))

    assert (calls(beside(4)), len(beside(4).runs["t"].run.turns)) == (REFUNDED, 2)
    with pytest.raises(ShadowlaneError, match="without what the model answered"):
        beside(40)


@pytest.mark.parametrize("arguments", [{"args": '{"amount": 20}'}, {"input": {"amount": 20}}])
def test_vercels_turn_may_have_only_calls_or_only_an_object(tmp_path, arguments):
    model = {"gen_ai.request.model": "gpt-4o"}
    asked = json.dumps([{"toolCallId": "c", "toolName": "refund"} | arguments])
    spans = [
        span("a", model | {"ai.response.toolCalls": asked}),
        span("b", VERCEL | {"ai.toolCall.id": "c", "ai.toolCall.result": "ok"}),
        span("c", model | {"ai.response.object": '{"done": true}'}),
    ]
    file = read(tmp_path, spans)
    assert (calls(file), file.runs["t"].run.answer) == (REFUNDED, '{"done": true}')


def test_an_answer_that_quotes_a_call_is_no_output_that_was_cut_short(tmp_path):
    text = 'The response has "tool_calls": [{"name": ...}] in it.'
    file = read(tmp_path, [observed("chat", "GENERATION", output=text)])
    assert file.runs["t"].run.answer == text
