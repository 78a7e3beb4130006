"""Pacing on a running service, with a scripted agent."""

import itertools
from collections import Counter

import httpx
import pytest

from harness.processes import wait_for
from harness.service import Service
from tests.shadowlane.verdict.test_live import AGENT, LOOSE

pytestmark = pytest.mark.slow

orders = itertools.count()


@pytest.fixture(scope="module")
def running(module_processes):
    service = Service(
        module_processes,
        gate={"min_compared": 20, "min_duration": "24h", "limits": LOOSE},
        mirror={"sample": "auto", "conversation": "json:thread", "max_body": 2000},
        archive={"flush_every": "1s"},
    )
    service.env["SHADOWLANE_ARCHIVE_KEY"] = "ab" * 32
    service.agents(AGENT, primary={"SHADOWLANE_MIRROR": "1"}).start()
    wait_for(lambda: service.verdict()["pair"], 90)
    return service


@pytest.fixture(params=["gateway", "primary"])
def send(request, running):
    """Through the gateway, or to a primary that mirrors by itself."""
    before = running.verdict()["pair"]
    running.hub.post("/v1/reset")
    wait_for(lambda: before != running.get("/v1/pairs")["pairs"][0]["id"])

    def send(threads, **body):
        seen = running.ledger()["seen"]
        for thread in threads:
            client.post("/chat", json={"order": next(orders), "thread": thread} | body)
        running.settle(seen + len(threads))
        wait_for(lambda: not running.get("/v1/status")["open_conversations"])
        return running.verdict()

    with httpx.Client(base_url=running.url(request.param)) as client:
        yield send


def test_conversations_stay_whole_and_the_rest_leave_no_gap(running, send):
    threads = [f"t{number}" for number in range(150)]
    first = send(threads)
    assert 50 <= first["compared"] < 80 and first["coverage"] == 1
    verdict = send(threads[::-1])
    assert verdict["compared"] == 2 * first["compared"]
    listed = running.get("/v1/comparisons", limit=1000)["comparisons"]
    assert set(Counter(each["conversation"] for each in listed).values()) == {2}
    assert [why[:12] for why in verdict["waiting_for"]] == ["observed for"]
    assert 86_000 < verdict["seconds_needed"] < 86_400 and verdict["tokens_needed"] > 0

    # Requests that are lost before the choice weigh only as much as the chosen ones.
    coverage = send([None] * 40, padding="x" * 3000)["coverage"]
    assert 1 <= round(verdict["compared"] / coverage) - verdict["compared"] <= 3


def test_a_fail_stops_replays_until_its_finding_is_accepted(running, send):
    failed = send([None] * 30, v2={"refunds": 2})
    assert failed["verdict"] == "fail"
    wait_for(lambda: running.verdict()["compared"] == send([None])["compared"])
    assert running.verdict()["compared"] == send([None] * 30)["compared"]
    assert "No new conversation is replayed" in running.cli("check").stdout
    for finding in running.get("/v1/findings")["findings"]:
        running.hub.post("/v1/findings/accept", json={"key": finding["key"]})
    wait_for(lambda: running.verdict()["compared"] < send([None])["compared"])


def test_the_archive_gets_what_was_not_replayed(running, send):
    send([None] * 80)
    ledger = running.ledger()
    mirrored = ledger["compared"] + ledger["skipped"]["paced"]
    wait_for(lambda: running.metric("shadowlane_archive_written_total") == mirrored, 30)
