"""A case holds a version to what the user receives."""

import pytest

from diffing.cases.grading import grade
from shadow_core.answers import read_response
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Run
from shadow_core.traffic import Response
from tests.shadowlane.cases.support import case_from

JSON, SHAPE = "application/json", "{response: {type: json, fields: {answer: text}}}"


def problems(expect, content_type, body, status=200, calls=()):
    run = Run("r", calls=[*calls])
    read_response(run, Response(status, [("content-type", content_type)], body), None, 1000)
    return grade(case_from(f"requests:\n- path: /\n  expect: {expect}"), [run], Policy()).problems


@pytest.mark.parametrize(
    ("expect", "response", "found"),
    [
        ("{}", (JSON, b'{"error": "down"}'), ["the response reports an error"]),
        ("{}", ("text/event-stream", b"event: error\n\n"), ["the response reports an error"]),
        ("{response: {error: allow}}", (JSON, b'{"error": "no such order"}'), []),
        ("{status: 404}", (JSON, b'{"error": "no such order"}', 404), []),
        (SHAPE, (JSON, b'{"answer": "Done.", "more": 1}'), []),
        (SHAPE, (JSON, b'{"reply": "Done."}'), ["the response has no `answer`"]),
        (SHAPE, ("text/html", b"<p>"), ["the response has another type: json became html"]),
    ],
)
def test_the_response_is_checked(expect, response, found):
    assert problems(expect, *response) == found


def test_a_guardrail_trips_only_where_the_case_says_so():
    tripped = [Call("on_topic", {}, "read", handoff=True, guardrail=True)]
    assert problems("{}", JSON, b"{}", calls=tripped) == ["the guardrail on_topic trips"]
    assert problems("{guardrails: on_topic, handoffs: []}", JSON, b"{}", calls=tripped) == []
    assert problems("{guardrails: on_topic}", JSON, b"{}") == [
        "the guardrail on_topic does not trip"
    ]
