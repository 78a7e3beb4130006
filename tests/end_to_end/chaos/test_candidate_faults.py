import pytest

from harness.processes import wait_for

pytestmark = pytest.mark.slow


def candidate_errors(rig, kind=None):
    labels = {"kind": kind} if kind else {}
    return rig.metric("shadowlane_run_errors_total", side="candidate", **labels)


@pytest.mark.parametrize("fault", ["hang", "stream_forever"])
def test_a_candidate_that_never_finishes_fails(make_rig, fault):
    rig = make_rig(worker={"deadline": 1})
    rig.extra = {"fault": fault}
    with rig.load():
        rig.hold(1)
    ledger = rig.verify(f"candidate: {fault.replace('_', 's ')}")
    assert candidate_errors(rig) == ledger["compared"] == ledger["seen"]
    assert rig.verdict()["verdict"] == "fail"


def test_a_request_that_kills_the_candidate_counts_against_it(make_rig):
    rig = make_rig(worker={"max_attempts": 2})
    with rig.load():
        rig.client.post("/", json={"fault": "crash"}).raise_for_status()
        rig.others += 1
        for _ in range(2):
            rig.agent_processes["candidate"].popen.wait(60)
            rig.start_agent("candidate")
    assert rig.verify("candidate: crashes")["skipped"] == {}
    assert candidate_errors(rig, "crash") >= 1


def test_a_candidate_that_returns_garbage_fails(make_rig):
    rig = make_rig(worker={"max_attempts": 2})
    rig.start_agent("candidate", "tests.end_to_end.chaos.agent:garbage")
    with rig.load():
        rig.hold(1)
    assert rig.verify("candidate: garbage")["seen"] == candidate_errors(rig, "crash")
    assert rig.verdict()["verdict"] == "fail"


def test_a_candidate_redeployed_mid_run_is_not_blamed_and_starts_from_nothing(make_rig):
    rig = make_rig({"REPLAY_SECONDS": "0.3"})
    with rig.load():
        wait_for(lambda: rig.ledger()["compared"])
        rig.start_agent("candidate", SHADOWLANE_VERSION="v3")
    ledger = rig.verify("candidate: redeployed")
    assert (ledger["skipped"], candidate_errors(rig)) == ({}, 0)
    assert rig.verdict()["candidate"] == "v3"
    assert 0 < rig.verdict()["compared"] < ledger["compared"]


def test_expired_credentials_are_reported_as_that(rig):
    with rig.load():
        rig.extra = {"fault": "expired"}
        rig.serve_more(100)
    assert rig.verify("expired credentials")["skipped"].keys() == {"credentials_refused"}
    verdict = rig.verdict()
    assert (verdict["verdict"], "missing or expired" in verdict["reason"]) == ("wait", True)
