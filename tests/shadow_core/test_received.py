import json

import pytest
from hypothesis import given, settings, strategies as st

from shadow_core.received import departures, received_of
from shadow_core.traffic import Response

JSON, SSE, LINES = "application/json", "text/event-stream", "application/x-ndjson"
ANSWER = (JSON, '{"answer": "Saved.", "order": {"id": 1, "total": 2.5}, "error": null}')
TEXT, DONE = 'data: {"type": "text", "delta": "Hi"}\n\n', "data: [DONE]\n\n"
STREAM = (SSE, TEXT + DONE)


def received(content_type, body, status=200):
    return received_of(Response(status, [("content-type", content_type)], body.encode()), 10**6)


@pytest.mark.parametrize(
    ("usual", "other", "keys"),
    [
        (ANSWER, (JSON, '{"order": {"total": 3, "id": 2}, "answer": "Ok", "new": 1}'), []),
        (ANSWER, (f"{JSON}; charset=utf-8", "\ufeff" + ANSWER[1]), []),
        (ANSWER, (JSON, '{"error": "model unavailable"}'), ["error"]),
        (ANSWER, (JSON, '{"answer": "Sorry", "success": false}'), ["error"]),
        (ANSWER, (JSON, '{"status": "FAILED"}'), ["error"]),
        (ANSWER, (JSON, '{"detail": "Not found"}'), ["field:answer", "field:order"]),
        (ANSWER, (JSON, '{"answer": "", "order": {"id": 1}}'), ["field:order.total"]),
        (ANSWER, (JSON, '{"answer": "", "order": "1"}'), ["retyped:order"]),
        (ANSWER, (JSON, "null"), ["retyped:$"]),
        (ANSWER, ("text/html", "<html>Sign in</html>"), ["type"]),
        (ANSWER, (JSON, '{"answer": "Sa'), ["type"]),
        (ANSWER, (JSON, ""), ["type"]),
        (ANSWER, (*ANSWER, 202), ["status"]),
        ((JSON, '{"error": "no such order"}'), ANSWER, []),
        ((JSON, '{"A-1041": 1, "a@b.example": 2}'), (JSON, '{"A-1042": 1}'), []),
        (STREAM, (SSE, (": ping\n\n" + TEXT * 9 + DONE).replace("\n", "\r\n")), []),
        ((SSE, 'data: {"type": "tool_call"}\n\n' + STREAM[1]), STREAM, []),
        (STREAM, (SSE, 'data: {"type": "tool-output-error"}\n\n' + STREAM[1]), []),
        (STREAM, (SSE, 'data: {"type": "error"}\n\n'), ["error"]),
        (STREAM, (SSE, TEXT + "event: error\ndata: down\n\n" + DONE), ["error"]),
        (STREAM, (SSE, TEXT + 'data: {"type": "RUN_ERROR"}\n\n' + DONE), ["error"]),
        (STREAM, (SSE, TEXT), ["event:done"]),
        (STREAM, (SSE, TEXT.replace("delta", "piece") + DONE), ["field:text.delta"]),
        ((SSE, "data: The\n\n"), (SSE, "data: error\n\ndata: 42\n\n"), []),
        ((LINES, '{"token": "a"}\n'), (LINES, '{"token": "a"}\n{"error": "x"}\n'), ["error"]),
        (("text/plain", '0:"Hi"\n'), ("text/plain", '3:"down"\n'), ["error"]),
        (("text/plain", "Hi"), ("text/plain", "KeyError: 'id'"), ["error"]),
    ],
)
def test_a_response_departs_where_it_gives_the_user_less(usual, other, keys):
    found = departures(received(*usual), received(*other))
    assert [each.key.removeprefix("response:") for each in found] == keys


DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["a", "type", "|"]), inner),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True)
@given(st.sampled_from([JSON, SSE, LINES, "text/plain"]), DOCUMENTS)
def test_no_response_departs_from_itself(content_type, document):
    summary = received(content_type, "data: " * (content_type == SSE) + json.dumps(document))
    assert departures(summary, summary) == []
    assert "|" not in "".join([*summary.shape, *summary.events])
