import gzip
import json

import pytest

from shadow_core.answers import answer_of, read_response
from shadow_core.run import Run, Turn
from shadow_core.traffic import Response


@pytest.mark.parametrize(
    ("content_type", "body", "path", "answer"),
    [
        ("text/plain", "Done.", None, "Done."),
        ("application/json", '{"id": 1, "reply": "Done."}', None, "Done."),
        ("application/json", '{"answer": null}', None, ""),
        ("application/json", '{"total": 3}', None, '{"total": 3}'),
        ("application/json", '{"a": [{"b": "Done."}]}', "json:a.0.b", "Done."),
        ("application/json", '{"a": []}', "json:$.a[0].b", ""),
        ("text/event-stream", 'data: {"t": "Do"}\n\ndata: {"t": "ne."}\n\n', "json:t", "Done."),
        ("text/event-stream", "data: anything\n\n", None, "anything"),
        ("text/event-stream", "data: Hm. The model's\n\ndata:words.", None, "The model's words."),
        ("text/event-stream", 'data: {"t": "Do"}\n\ndata: {"t": "ne."}\n\n', None, "Done."),
        ("text/event-stream", 'data: {"type": "error", "message": "down"}\n\n', None, ""),
        ("text/event-stream", 'data: {"type": "text", "id": "a", "delta": ""}\n\n', None, ""),
        ("application/x-ndjson", '{"delta": "Do"}\n{"delta": "ne."}\n', None, "Done."),
        ("text/event-stream", "", None, ""),
    ],
)
def test_the_answer_is_what_the_user_was_told(content_type, body, path, answer):
    headers = [("content-type", content_type), ("content-encoding", "gzip")]
    response = Response(200, headers, gzip.compress(body.encode()))
    run = Run("1", turns=[Turn(text="The model's words.")])
    assert answer_of(run, response, path, 1000) == answer


@pytest.mark.parametrize(
    ("name", "is_told"),
    [
        ("execution_time_sec", False),
        ("processingTimeSeconds", False),
        ("query_duration", False),
        ("time_taken", False),
        ("cook_time_seconds", True),
        ("delivery_time", True),
    ],
)
def test_how_long_the_run_took_is_not_told_to_the_user(name, is_told):
    body = json.dumps({"answer": "Soon.", name: 1.25}).encode()
    run = Run("1")
    read_response(run, Response(200, [("content-type", "application/json")], body), None, 1000)
    assert (name in run.told) == is_told
