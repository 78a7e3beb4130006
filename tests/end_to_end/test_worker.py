"""Workers that stop, die or meet their limits."""

import pytest
import redis

from harness.processes import wait_for
from tests.end_to_end.conftest import AGENT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running(refund_service):
    settings = {"reclaim_after": 1.5, "control_wait": 20}
    return refund_service(worker=settings).agents(AGENT).start("gateway", "hub")


@pytest.fixture
def service(running):
    """Each test starts its own workers."""
    running.before = running.ledger()
    started = len(running.processes.started)
    yield running
    for process in running.processes.started[started:]:
        process.kill()


def start_worker(service, **changes):
    return service.role("worker", service.write_config(**changes))


def gained(service):
    after = service.settled()
    counts = {"compared": after["compared"] - service.before["compared"]}
    for reason, count in after["skipped"].items():
        counts[reason] = count - service.before["skipped"].get(reason, 0)
    return {name: count for name, count in counts.items() if count}


def stream(service):
    key = f"shadowlane:{{{service.config['name']}}}:backlog"
    return redis.Redis(port=service.ports["redis"], protocol=2), key


def wait_until_taken(service, count):
    client, key = stream(service)
    wait_for(
        lambda: client.exists(key) and any(g["pending"] >= count for g in client.xinfo_groups(key))
    )


def test_a_dead_workers_entries_are_reclaimed_and_counted_once(service):
    worker = start_worker(service)
    for _ in range(5):
        service.chat(shadow={"sleep": 3})
    wait_until_taken(service, 5)
    worker.kill()
    start_worker(service)
    assert gained(service) == {"compared": 5}
    assert len(service.real_writes()) == service.sent


def test_sigterm_lets_replays_in_flight_finish(service):
    worker = start_worker(service)
    service.chat(shadow={"sleep": 1})
    wait_until_taken(service, 1)
    assert worker.stop() == 0
    assert service.ledger()["compared"] == service.before["compared"] + 1


def test_unreadable_entries_are_set_aside_with_their_cause(service):
    client, key = stream(service)
    client.xadd(key, {"id": "broken", "record": "{", "request": "", "response": ""})
    client.xadd(key, {"id": "later", "record": '{"format": 99}', "request": "", "response": ""})
    service.sent += 2
    start_worker(service, worker={"max_attempts": 2})
    assert gained(service) == {"corrupt": 1, "newer_format": 1}
    causes = {each["id"]: each["cause"] for each in service.get("/v1/status")["set_aside"]}
    assert "invalid JSON" in causes["broken"]
    assert "upgrade Shadowlane" in causes["later"]


def test_an_entry_that_keeps_failing_is_set_aside(service):
    client, key = stream(service)
    service.chat()
    wait_for(lambda: client.xlen(key))
    if not client.xinfo_groups(key):
        client.xgroup_create(key, "workers", "0")
    [[_, [(entry, _)]]] = client.xreadgroup("workers", "doomed", {key: ">"})
    client.xclaim(key, "workers", "doomed", 0, [entry], retrycount=3)
    start_worker(service)
    assert gained(service) == {"kept_failing": 1}


def test_entries_past_the_maximum_age_are_skipped(service):
    service.chat()
    start_worker(service, worker={"max_age": "10ms"})
    assert gained(service) == {"too_old": 1}


def test_replays_stop_once_the_days_tokens_are_spent(service):
    spent = service.get("/v1/status")["tokens_today"]
    for _ in range(6):
        service.chat()
    start_worker(service, worker={"tokens_per_day": spent + 400, "concurrency": 1})
    assert gained(service) == {"compared": 2, "budget_spent": 4}


def test_a_replay_past_its_deadline_is_an_error_and_configured_headers_reach_the_app(service):
    headers = {"headers": {"Authorization": "Bearer shadow"}}
    start_worker(service, worker={"deadline": 1}, candidate=headers, control=headers)
    service.chat(v2={"sleep": 60}, shadow={"needs": "Bearer shadow"})
    assert gained(service) == {"compared": 1}
    comparison = service.comparisons()[-1]["comparison"]
    assert comparison["candidate"]["error"]["kind"] == "timeout"
    assert comparison["control_diff"]["effects_match"]


def test_a_control_that_is_away_holds_up_no_comparison(service):
    service.agent_processes["control"].kill()
    start_worker(service, worker={"control_wait": 0})
    service.chat()
    assert gained(service) == {"compared": 1}
    assert service.comparisons()[-1]["comparison"]["control"]["error"]["kind"] == "unusable"
    assert service.wait_for_reason("the control at .* is unreachable")["verdict"] == "wait"
