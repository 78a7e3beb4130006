"""The candidate's URL leads somewhere that must not be replayed on."""

import pytest

from harness.processes import wait_for
from tests.end_to_end.conftest import AGENT


@pytest.fixture(scope="module")
def service(refund_service):
    service = refund_service(control=False, worker={"handshake_every": 0.5}).agents(AGENT).start()
    service.chat()
    assert service.settled()["compared"] == 1
    return service


@pytest.mark.parametrize(
    ("app", "mode", "reason"),
    [
        (AGENT, "live", "candidate at .* is live, not in shadow mode.*SHADOWLANE_MODE=shadow"),
        (
            "tests.end_to_end.refund_agent:uninstrumented",
            "shadow",
            "candidate at .* not instrumented",
        ),
    ],
)
@pytest.mark.slow
def test_no_write_happens_twice_and_the_reason_says_why(service, app, mode, reason):
    service.restart_agent("candidate", app, SHADOWLANE_MODE=mode)
    for _ in range(5):
        service.chat()
    assert service.wait_for_reason(reason)["verdict"] == "wait"
    doctor = service.cli("doctor", "-c", service.config_path)
    assert (doctor.returncode, "1 problem." in doctor.stdout) == (1, True)

    service.restart_agent("candidate")
    assert service.settled()["compared"] == service.sent
    assert service.real_writes() == [f"A-{number + 1}" for number in range(service.sent)]


def test_a_write_that_the_candidate_mislabels_as_a_read_is_still_stopped(service):
    service.restart_agent("candidate", MISLABELS="1")
    wait_for(lambda: '"read"' in service.hub.get("/v1/status").text)
    service.chat(v2={"cancel": True})
    service.settled()
    assert len(service.real_writes()) == service.sent
    assert service.get("/v1/findings")["findings"][0]["key"] == "extra_effect:cancel"


def test_a_write_that_outlives_its_run_is_stopped_and_holds_back_a_pass(service):
    service.chat(v2={"late": True})
    wait_for(lambda: "writes_outside_a_run" in service.hub.get("/v1/review").text)
    assert service.verdict()["verdict"] == "wait"
    assert len(service.real_writes()) == service.sent


@pytest.mark.slow
def test_a_primary_that_takes_the_gateway_for_the_hub_starts_no_loop_and_doctor_says_so(service):
    service.restart_agent("primary", SHADOWLANE_HUB=service.url("gateway"))
    service.chat()
    wait_for(lambda: service.ledger()["skipped"].get("excluded"))
    wait_for(lambda: "runs_dropped_refused" in service.hub.get("/v1/status").text)
    assert service.ledger()["seen"] == service.sent + 1
    doctor = service.cli("doctor", "-c", service.config_path)
    assert (doctor.returncode, "has taken none of its runs" in doctor.stdout) == (1, True)
