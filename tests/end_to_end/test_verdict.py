"""The verdict, and what a person can do about it, on a running service with a token."""

import json

import httpx
import pytest

from harness.processes import free_port, run_cli, wait_for
from tests.end_to_end.conftest import AGENT

pytestmark = pytest.mark.slow

LOOSE = dict.fromkeys(
    ["missing_effects", "changed_effects", "extra_effects", "errors", "runaways", "answers"], 0.3
)


@pytest.fixture(scope="module")
def running(refund_service):
    service = refund_service(
        token="sesame",
        mirror={"conversation": "header:X-Conversation-Id"},
        gate={"min_compared": 20, "limits": LOOSE | {"tokens": 2, "turns": 2}},
        redact={"patterns": [r"CUST-\d+"]},
        worker={"conversation_idle": 2},
    )
    service.env["SHADOWLANE_INGEST_TOKEN"] = "ingest-only"
    return service.agents(AGENT).start()


@pytest.fixture
def service(running):
    """With evidence that starts from nothing."""
    running.settled()
    epoch = running.hub.post("/v1/reset").json()["epoch"]
    wait_for(lambda: any(each["epoch"] == epoch for each in running.get("/v1/pairs")["pairs"]))
    return running


def send(service, count, **body):
    for _ in range(count):
        service.chat(**body)
    service.settled()


def test_too_little_evidence_waits_and_enough_passes(service):
    send(service, 5)
    assert service.cli("check").returncode == 3
    send(service, 35)
    checked = service.cli("check", "--json", "--wait", "30s")
    assert checked.returncode == 0
    assert json.loads(checked.stdout).items() >= {"candidate": "v2", "compared": 40}.items()
    other = service.get("/v1/verdict", candidate="v3")
    assert (other["verdict"], other["compared"]) == ("wait", 0)
    assert "is v2, not v3" in other["reason"]


def test_accepting_a_finding_rescores_the_past_and_is_logged(service):
    send(service, 40, v2={"amount": 99})
    failed = service.cli("check")
    assert (failed.returncode, "changed_effect:refund:amount" in failed.stdout) == (1, True)
    accepted = service.cli("accept", "changed_effect:refund:amount", "--note", "new prices")
    assert "the verdict is now pass" in accepted.stdout
    assert service.get("/v1/actions")["actions"][0]["note"] == "new prices"
    undone = service.hub.post("/v1/findings/undo", json={"key": "changed_effect:refund:amount"})
    assert undone.json()["verdict"] == "fail"
    assert service.hub.post("/v1/findings/accept", json={"key": "nope"}).status_code == 404


def test_a_redeploy_under_the_same_version_never_inherits_a_pass(service):
    send(service, 40)
    passed = service.verdict()
    assert passed["verdict"] == "pass"
    service.restart_agent("candidate", SHADOWLANE_BUILD="another")
    fresh = wait_for(lambda: (verdict := service.verdict())["pair"] != passed["pair"] and verdict)
    assert (fresh["verdict"], fresh["candidate"], fresh["compared"]) == ("wait", "v2", 0)
    earlier = service.get("/v1/verdict", pair=passed["pair"])
    assert (earlier["verdict"], earlier["compared"]) == ("wait", 40)


def test_a_conversation_counts_once(service):
    send(service, 4, headers={"x-conversation-id": "one"})
    wait_for(lambda: not service.get("/v1/status")["open_conversations"])
    assert (service.verdict()["compared"], service.verdict()["conversations"]) == (4, 1)


def test_a_pause_skips_requests_until_it_is_lifted(service):
    assert service.cli("pause").returncode == 0
    wait_for(lambda: service.chat() and service.settled()["skipped"].get("paused"))
    assert "paused" in service.verdict()["reason"]
    service.hub.post("/v1/resume").raise_for_status()
    compared = service.ledger()["compared"]
    wait_for(lambda: service.chat() and service.settled()["compared"] > compared)
    assert service.verdict()["coverage"] == 1


def test_runs_that_recorded_nothing_are_no_evidence(service):
    send(service, 3, idle=True)
    verdict = service.verdict()
    assert (verdict["compared"], "nothing_recorded" in verdict["reason"]) == (0, True)


def test_refused_credentials_are_reported_as_that_and_not_as_a_regression(service):
    send(service, 30, headers={"authorization": "Bearer user"}, needs="Bearer user")
    verdict = service.verdict()
    assert (verdict["verdict"], "set candidate.headers" in verdict["reason"]) == ("wait", True)


def test_a_candidate_that_alone_refuses_or_crashes_fails(service):
    send(service, 15, v2={"needs": "something new"})
    send(service, 15, v2={"crash": True})
    assert service.verdict()["verdict"] == "fail"
    assert service.metric("shadowlane_run_errors_total", side="candidate") == 30


def test_what_is_stored_is_redacted(service):
    secrets = ["ann@example.com", "CUST-77", "4242 4242 4242 4242", "sk-" + "a1" * 12]
    text = " and ".join(secrets)
    send(service, 1, note_to=text, answer=text, v2={"note_to": f"{text} again"})
    [stored] = service.comparisons()
    assert stored["comparison"]["candidate"]["calls"][0]["impact"] == "refunds 10 EUR"
    everything = json.dumps([stored, service.get("/v1/findings")])
    assert "[card]" in everything
    assert [secret for secret in secrets if secret in everything] == []
    assert f'"run_id": "{stored["id"]}"' in service.roles["worker"].output


def test_the_token_guards_all_but_the_health_checks(service):
    def status(method, path, token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        url = service.url("hub") + path
        return httpx.request(method, url, headers=headers, json={"runs": []}).status_code

    assert [status("GET", path) for path in ("/healthz", "/readyz")] == [200, 200]
    for path in ("/metrics", "/v1/verdict", "/v1/comparisons", "/openapi.json"):
        assert [status("GET", path, token) for token in (None, "ingest-only")] == [401, 401]
    assert [status("POST", "/v1/runs", token) for token in (None, "ingest-only")] == [401, 202]
    assert status("POST", "/v1/reset", "ingest-only") == 401


def test_doctor_lists_each_process_and_tool(service):
    report = service.cli("doctor", "-c", service.write_config(tools={"refnd": "read"}))
    assert report.returncode == 0
    for expected in ("live, version v1", "shadow, version v2", "@dryrun.write in", "mean refund?"):
        assert expected in report.stdout


def test_check_without_a_hub_ends_with_status_2():
    checked = run_cli("check", "--hub", f"http://127.0.0.1:{free_port()}")
    assert (checked.returncode, checked.stderr.startswith("error: cannot reach")) == (2, True)
