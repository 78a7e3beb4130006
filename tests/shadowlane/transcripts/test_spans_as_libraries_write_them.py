"""Traces that libraries write otherwise than the conventions' examples."""

import json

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
