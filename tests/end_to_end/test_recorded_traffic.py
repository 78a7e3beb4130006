"""Real recorded runs through the gateway, the stream, two workers and the hub."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.service import Service
from tests.end_to_end.transcripts import RUNS, transcripts, turns_of

pytestmark = pytest.mark.slow

SIDES = ("primary", "candidate", "control")
TRIPLES = [
    ("gpt-4o.trial0", "gpt-4o.trial1", "gpt-4o.trial2"),
    ("gpt-4o.trial3", "gpt-4o.trial0", "gpt-4o.trial1"),
    ("tau2.claude-opus-4-6.a", "tau2.qwen2.5-7b", "tau2.claude-opus-4-6.b"),
    ("tau2.claude-sonnet-4-5", "tau2.gpt-4o-2024-11-20", "tau2.gpt-5.4"),
]


@pytest.fixture(scope="module")
def requests(shared_data):
    return [
        dict(zip(SIDES, files, strict=True), task=task)
        for files in TRIPLES
        for task in transcripts(files[0])
        if all(task in transcripts(file) for file in files)
    ]


@pytest.fixture(scope="module")
def service(module_processes, requests):
    service = Service(module_processes, worker={"max_turns": 500, "reclaim_after": 30})
    service.ledger_path = module_processes.folder / "ledger"
    service.agents(
        "tests.end_to_end.playback_agent:app",
        {"LEDGER": str(service.ledger_path)},
        **{side: {"SIDE": side} for side in SIDES},
    )
    service.role("worker")
    service.start()
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda body: service.client.post("/play", json=body), requests))
    assert {response.status_code for response in responses} == {200}
    service.settle(len(requests))
    return service


def turns(request, side):
    return list(turns_of(transcripts(request[side])[request["task"]]))


def calls(request, side):
    return [call for _, asked in turns(request, side) for call in asked]


def writes(request, side):
    reads = json.loads((RUNS / "tools.json").read_text())["read"]
    return [call for call in calls(request, side) if call[0] not in reads]


def effects(request, side):
    return Counter(
        json.dumps([tool, arguments], sort_keys=True)
        for tool, arguments, result in writes(request, side)
        if not result.startswith("Error")
    )


def test_every_request_is_compared_once(service, requests):
    ledger = service.ledger()
    assert len(requests) > 190
    assert (ledger["seen"], ledger["compared"], ledger["skipped"]) == (len(requests),) * 2 + ({},)
    listed = service.get("/v1/comparisons", limit=1000)["comparisons"]
    assert len({each["id"] for each in listed}) == len(listed) == len(requests)


def test_the_ledger_holds_the_primarys_writes_and_no_others(service, requests):
    expected = [["primary", *call[:2]] for each in requests for call in writes(each, "primary")]
    assert Counter(service.ledger_path.read_text().splitlines()) == Counter(
        map(json.dumps, expected)
    )


@pytest.mark.parametrize("side", SIDES)
def test_metrics_agree_with_a_count_made_from_the_files(service, requests, side):
    messages = [message for each in requests for message, _ in turns(each, side)]
    usage = [message.get("usage") or {} for message in messages]
    assert service.metric("shadowlane_turns_total", side=side) == len(messages)
    for direction, key in (("input", "prompt_tokens"), ("output", "completion_tokens")):
        counted = service.metric("shadowlane_tokens_total", side=side, direction=direction)
        assert counted == sum(each.get(key) or 0 for each in usage)
    for tool, count in Counter(c[0] for each in requests for c in calls(each, side)).items():
        assert service.metric("shadowlane_tool_calls_total", side=side, tool=tool) == count


def test_the_count_of_effects_agrees_with_the_files(service, requests):
    expected = sum(effects(each, "primary").total() for each in requests)
    assert service.metric("shadowlane_effects_total", side="primary") == expected


@pytest.mark.parametrize("side", SIDES[1:])
def test_the_count_of_divergences_agrees_with_the_files(service, requests, side):
    expected = sum(effects(each, side) != effects(each, "primary") for each in requests)
    assert service.metric("shadowlane_divergences_total", side=side, aspect="effects") == expected


def test_no_email_from_the_transcripts_is_stored(service, requests):
    assert any("@example.com" in call[2] for call in calls(requests[0], "primary"))
    assert "@example.com" not in json.dumps(service.comparisons())
