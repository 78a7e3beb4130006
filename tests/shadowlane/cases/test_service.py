"""Drills on shadow traffic, smoke runs and reported cases, with every role as a process."""

import json
import os
import re
import subprocess
import sys

import pytest

from harness.processes import clean_environment, wait_for
from harness.service import Service
from tests.shadowlane.cases.support import refund_case, shop_environment

pytestmark = pytest.mark.slow

REQUESTS = 3


@pytest.fixture(scope="module")
def service(module_processes, redis_url):
    folder = module_processes.folder
    refund_case(folder / "smoke/refund.yaml")
    service = Service(
        module_processes,
        redis_url=redis_url,
        drills={"share": 1, "faults": ["refund:timeout@1"]},
        smoke={"cases": "smoke", "every": 0.5},
    )
    service.agents("tests.shadowlane.cases.shop:app", shop_environment(folder))
    service.start("gateway", "worker", "hub", "jobs")
    for _ in range(REQUESTS):
        service.client.post("/chat", json={"message": "Refund A-1"}).raise_for_status()
    service.client.post("/chat", json={"message": "Hello"}).raise_for_status()
    service.settle(REQUESTS + 1)
    wait_for(lambda: service.metric("shadowlane_drills_total") == 2 * REQUESTS)
    yield service
    assert {line.split()[0] for line in (folder / "writes").open()} == {"live"}


def test_a_drill_shows_who_refunds_twice_after_a_timeout(service, cli):
    report = service.get("/v1/drills")
    assert report["drills"] == {"candidate": REQUESTS, "control": REQUESTS}
    rows = [(each["key"], each["candidate"], each["control"]) for each in report["findings"]]
    assert rows == [("repeated_write:refund", REQUESTS, 0)]
    assert report["examples"][0]["calls"][-2:] == ["refund: timeout", "refund: ok"]
    labels = {"side": "candidate", "kind": "repeated_write"}
    assert service.metric("shadowlane_drill_findings_total", **labels) == REQUESTS
    printed = cli("drills", "--hub", service.url("hub")).out
    assert "repeated `refund`" in printed
    id = re.search(r"shadowlane show (drill-\w+)", printed)[1]
    shown = cli("show", id, "--hub", service.url("hub")).out
    assert ("user: Refund A-1" in shown, shown.count("[write]")) == (True, 2)
    assert "[fault: timeout]" in shown
    without = cli("show", report["examples"][0]["comparison"], "--hub", service.url("hub")).out
    assert ("user: Refund A-1" in without, "fault" in without) == (True, False)


def test_drills_never_enter_the_gates_evidence(service):
    assert service.get("/v1/findings")["findings"] == []
    assert service.verdict()["compared"] == REQUESTS + 1


def test_a_drills_tokens_are_counted_and_none_are_spent_where_nothing_could_fire(service):
    wait_for(lambda: service.metric("shadowlane_drills_skipped_total", reason="no_such_call") == 1)
    tokens = service.metric("shadowlane_shadow_tokens_total", side="candidate")
    assert tokens == 15 * (REQUESTS + 1 + REQUESTS)


def smoke(service, passed):
    def latest():
        results = service.get("/v1/smoke")["results"]
        return next((each for each in results if each["passed"] is passed), None)

    return wait_for(latest)


def smoke_alerts(service):
    firing = [each.get("alert", each) for each in service.get("/v1/alerts")["firing"]]
    return [alert for alert in firing if alert["kind"] == "smoke_failed"]


def test_a_smoke_run_reads_for_real_and_alerts_while_that_is_broken(service):
    assert smoke(service, passed=True)["version"] == "v1"
    orders = service.processes.folder / "orders.json"
    good = orders.read_text()
    orders.write_text(json.dumps({}))
    [alert] = wait_for(lambda: smoke_alerts(service))
    assert "get_order raised KeyError" in alert["detail"]
    assert service.metric("shadowlane_smoke_consecutive_failures", case="refund") >= 2
    orders.write_text(good)
    assert smoke(service, passed=True)["failures"] == 0
    assert service.metric("shadowlane_smoke_passing", case="refund") == 1
    [exchange] = service.get(f"/v1{alert['link']}")["exchanges"]
    [read] = (call for call in exchange["run"]["calls"] if call["tool"] == "get_order")
    assert "KeyError" in read["raised"]["type"]


def test_a_broken_smoke_file_is_a_failure_and_not_a_silence(service):
    broken = service.processes.folder / "smoke/broken.yaml"
    broken.write_text("requets: []")
    assert "did you mean `requests`" in smoke(service, passed=False)["problems"][0]
    broken.unlink()
    wait_for(lambda: [each["name"] for each in service.get("/v1/smoke")["results"]] == ["refund"])


def test_a_reported_run_of_cases_becomes_metrics(service, cli):
    cases = service.processes.folder / "smoke"
    result = cli("cases", "run", cases, "-c", service.config_path, "--report")
    assert result.status == 0, result.err
    assert service.metric("shadowlane_cases_trials", result="passed") == 3
    assert service.metric("shadowlane_cases_category_pass_ratio", category="uncategorised") == 1
    assert service.hub.post("/v1/cases/results", json={"version": 1}).status_code == 400


def test_the_report_reaches_the_hub_though_head_has_closed_the_pipe(service):
    arguments = ["cases", "run", service.processes.folder / "smoke", "-c", service.config_path]
    arguments += ["-n", "2", "--report", "--hub", service.url("hub")]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        ended = subprocess.run(
            [sys.executable, "-m", "shadowlane", *arguments],
            stdout=closed,
            stderr=subprocess.PIPE,
            env=clean_environment(service.env),
            timeout=120,
        )
    assert b"Traceback" not in ended.stderr
    assert service.metric("shadowlane_cases_trials", result="passed") == 2


def test_a_pause_stops_smoke_runs(service):
    service.hub.post("/v1/pause", json={}).raise_for_status()
    wait_for(lambda: service.metric("shadowlane_smoke_skipped_total", reason="paused"))
    before = service.metric("shadowlane_smoke_runs_total")
    wait_for(lambda: service.metric("shadowlane_smoke_skipped_total", reason="paused") >= 2)
    assert service.metric("shadowlane_smoke_runs_total") == before
