"""The candidate's URL leads somewhere that must not be replayed on."""

import pytest

from tests.pipeline.conftest import AGENT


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
            "tests.pipeline.refund_agent:uninstrumented",
            "shadow",
            "candidate at .* not instrumented",
        ),
    ],
)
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
