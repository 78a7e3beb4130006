"""What earns a pass, on a running service."""

import itertools
import json

import httpx
import pytest

from harness.processes import free_port, wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

AGENT = "tests.shadowlane.verdict.agent:app"
SHARES = ["missing_effects", "changed_effects", "extra_effects", "errors", "runaways", "answers"]
LOOSE = dict.fromkeys(SHARES, 0.3) | {"tokens": 2, "turns": 2}
orders = itertools.count()


@pytest.fixture(scope="module")
def running(module_processes):
    service = Service(
        module_processes,
        gate={"min_compared": 20, "min_coverage": 0.5, "limits": LOOSE},
        mirror={"conversation": "json:thread", "max_body": 2000},
        worker={"conversation_idle": 2},
    )
    service.agents(AGENT).start()
    wait_for(lambda: service.verdict()["pair"], 90)
    return service


@pytest.fixture
def service(running):
    running.settle(0)
    epoch = running.hub.post("/v1/reset").json()["epoch"]
    wait_for(lambda: any(each["epoch"] == epoch for each in running.get("/v1/pairs")["pairs"]))
    return running


def send(service, count, settle=True, **body):
    seen = service.ledger()["seen"]
    for _ in range(count):
        service.client.post("/chat", json={"order": next(orders)} | body).raise_for_status()
    if settle:
        service.settle(seen + count)
    return service.verdict()


def test_polls_and_repeats_add_nothing_and_lower_no_coverage(service):
    seen = service.ledger()["seen"]
    for number in range(30):
        service.client.get("/job", params={"n": number, "looks": number % 2})
    service.settle(seen + 30)
    verdict = send(service, 30, order=1)
    assert (verdict["verdict"], verdict["conversations"], verdict["coverage"]) == ("wait", 1, 1)
    assert "29 repeat an earlier one and 15 recorded no model call" in verdict["reason"]
    assert send(service, 30)["verdict"] == "pass"


def test_one_extra_write_in_each_conversation_fails(service):
    for thread in range(20):
        send(service, 5, settle=False, thread=f"t{thread}")
        send(service, 1, settle=False, thread=f"t{thread}", v2={"refunds": 2})
    verdict = service.wait_for_reason("^extra refund in 100% of conversations$")
    assert verdict["verdict"] == "fail"


def test_overtaken_replays_hold_a_pass_until_they_are_in(service):
    send(service, 20, settle=False, v2={"sleep": 8})
    send(service, 30, settle=False)
    assert service.wait_for_reason("20 replays that later ones overtook")["verdict"] == "wait"
    service.settle(0)  # an accept covers only the ratio seen so far
    service.wait_for_reason("^latency at")
    accepted = service.hub.post("/v1/findings/accept", json={"key": "higher:latency"})
    assert accepted.status_code == 200
    service.wait_for_reason("every check is below")


def test_skipped_requests_hold_a_pass_until_their_reason_is_accepted(service):
    send(service, 15, padding="x" * 3000)
    assert "accept skipped:body_too_large" in send(service, 30)["reason"]
    assert "now pass" in service.cli("accept", "skipped:body_too_large").stdout
    assert service.hub.post("/v1/findings/accept", json={"key": "skipped:other"}).status_code == 404


@pytest.mark.parametrize(
    ("usual", "broken"),
    [
        ({}, {"reply": {"error": "model unavailable"}}),
        ({"event": {"type": "message", "content": "Done."}}, {"event": {"type": "error"}}),
    ],
)
def test_an_error_with_status_200_fails(service, usual, broken):
    verdict = send(service, 20, **usual, v2=broken)
    assert verdict["reason"] == "the response reports an error in 100% of conversations"


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ("redirect", "credentials_refused"),
        ("page", "credentials_refused"),
        ("unsigned", "shadows_answered_400"),
    ],
)
def test_shadows_that_lack_credentials_are_not_blamed(service, how, why):
    verdict = send(service, 5, shadow={"refuse": how})
    assert (verdict["compared"], why in verdict["reason"]) == (0, True)


def test_runs_as_long_as_the_primarys_are_not_stopped(service):
    assert send(service, 25, turns=60)["verdict"] == "pass"


def test_a_gateways_clock_is_not_believed(service, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time\ntime.time = lambda: real() + 90_000"
    )
    ports = {"listen": free_port(), "admin_listen": free_port()}
    config = service.write_config(gateway={key: f"127.0.0.1:{n}" for key, n in ports.items()})
    environment = service.env | {"PYTHONPATH": str(tmp_path)}
    ahead = service.processes.shadowlane("gateway", "-c", config, env=environment)
    ahead.wait_for_port(ports["listen"])
    send(service, 1)
    httpx.post(f"http://127.0.0.1:{ports['listen']}/chat", json={"order": next(orders)})
    wait_for(lambda: service.verdict()["compared"] == 2)
    ahead.stop()
    (pair,) = (p for p in service.get("/v1/pairs")["pairs"] if p["id"] == service.verdict()["pair"])
    assert pair["last_at"] - pair["first_at"] < 600


def test_two_candidate_versions_hold_even_a_fail_until_one_is_gone(service):
    assert send(service, 20, v2={"refunds": 2})["verdict"] == "fail"
    port, environment = free_port(), service.agent_env("candidate") | {"SHADOWLANE_VERSION": "v3"}
    service.processes.asgi(AGENT, port, environment).wait_for_port(port)
    # Each worker keeps its connection, and so meets one replica only.
    config = service.write_config(candidate={"url": f"http://127.0.0.1:{port}"})
    other = service.processes.shadowlane("worker", "-c", config, env=service.env)
    service.wait_for_reason("two candidate versions answer at candidate.url, v2 and v3")
    wait_for(lambda: service.verdict()["candidate"] == "v2")
    assert json.loads(service.cli("check", "--json").stdout)["verdict"] == "wait"
    other.stop()
    wait_for(lambda: service.verdict()["verdict"] == "fail")
