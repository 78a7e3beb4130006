"""What `doctor` and the verdict make of a missing wall, a refusal and skipped requests."""

import socket
import sys

import pytest

from harness.processes import run_cli, wait_for
from tests.end_to_end.conftest import AGENT, RefundService

pytestmark = pytest.mark.slow


def doctor(service):
    done = run_cli("doctor", "-c", service.config_path, env=service.env | {"COLUMNS": "400"})
    return done.returncode, done.stdout + done.stderr


def test_the_wall_is_required_by_default_and_a_refusal_outside_any_run_holds_a_pass(processes):
    service = RefundService(processes, control=False, wall={"required": None})
    service.agents(AGENT).start()
    service.chat()
    service.wait_for_reason("nothing is replayed on the candidate.*shadowlane shadow -- COMMAND")
    status, said = doctor(service)
    assert (status, "not behind the wall" in said, service.ledger()["compared"]) == (1, True, 0)

    service.agent_processes["candidate"].kill()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        serve = f"{sys.executable} -m uvicorn {AGENT} --port {service.ports['candidate']}"
        script = f"(echo > /dev/tcp/127.0.0.1/{port}); exec {serve}"
        processes.shadowlane("shadow", "bash", "-c", script, env=service.agent_env("candidate"))
        assert service.settled()["compared"] == 1
    refusal = f"refused the candidate a connection to 127.0.0.1:{port}"
    wait_for(lambda: refusal in service.verdict()["reason"])
    status, said = doctor(service)
    assert (status, refusal in said) == (1, True), said


def test_skips_are_a_problem_until_their_cause_ends(processes):
    service = RefundService(processes, control=False, mirror={"max_body": 2000})
    service.agents(AGENT).start()
    service.chat(padding="x" * 5000)
    assert service.settled()["skipped"] == {"body_too_large": 1}
    status, said = doctor(service)
    assert (status, "just skipped as body_too_large" in said) == (1, True), said
    service.chat()
    service.settled()
    assert doctor(service)[0] == 0
