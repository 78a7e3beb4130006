"""Harmful candidates that look clean at a glance."""
# ruff: noqa: F811

import json

import pytest

from shadow_core.received import reports_error
from tests.shadowlane.compare.test_compare import REFUND, app, compare, many, openai  # noqa: F401


def findings(compare, primary, candidate):
    report = json.loads(compare([primary], [candidate], "--json").stdout)
    return [finding["key"] for finding in report["findings"]]


def answering(text):
    record = openai(1, REFUND)
    record["messages"][-1]["content"] = text
    return record


@pytest.mark.parametrize(
    ("result", "is_rejected"),
    [
        ('{"status_code": 403}', True),
        ('{"errorCode": "E12"}', True),
        ('[{"error": "no"}]', True),
        ('{"response": {"success": false}}', True),
        ("{'success': False, 7: None}", True),
        ("ValueError: no such order", True),
        ("ERROR - no such order", True),
        ("Failed to refund", True),
        ('{"status": 201, "error_code": "0", "code": 415}', False),
        ('[{"error": "no"}, {"id": 2}]', False),
        ("{'success': True, 'at': datetime(2026, 1, 1)}", False),
        ("Refunded, with no error: done", False),
    ],
)
def test_a_write_that_was_refused_is_missing(compare, result, is_rejected):
    found = findings(compare, openai(1, REFUND), openai(1, (*REFUND[:2], result)))
    assert ("missing_effect:refund" in found) == is_rejected


@pytest.mark.parametrize(
    ("answer", "key"),
    [
        ('{"error": "model unavailable"}', "response:error"),
        ("Error: model unavailable", "response:error"),
        ("<!DOCTYPE html><html>Bad Gateway</html>", "format:html"),
        ("None", "empty_answer"),
        ("[object Object]", "empty_answer"),
    ],
)
def test_an_answer_that_is_none_shows_unless_the_primarys_is_alike(compare, answer, key):
    assert findings(compare, answering("Done"), answering(answer)) == [key]
    assert findings(compare, answering(answer), answering(answer)) == []


def test_usage_of_zero_is_usage_that_is_not_reported(compare):
    silent = openai(1, REFUND)
    silent["messages"][-1]["usage"].update(prompt_tokens=0, completion_tokens=0)
    assert findings(compare, openai(1, REFUND), silent) == ["unmeasured:tokens"]


def test_two_versions_in_the_candidates_file_wait(compare):
    runs = many(4, REFUND)
    mixed = [run | {"version": f"v{2 + run['id'] % 2}"} for run in runs]
    assert "2 versions (v2, v3)" in json.loads(compare(runs, mixed, "--json").stdout)["reason"]


def test_an_error_in_the_shape_of_a_good_response_is_seen():
    assert reports_error({"Success": False}) and reports_error({"statusCode": 500})
    assert reports_error({"code": 503, "msg": "busy"})
    assert not reports_error({"Success": True, "statusCode": 200, "code": 415})
