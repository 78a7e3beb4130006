"""The `jobs` role as real processes. With no worker running, the stalled pipeline is the alert."""

import signal
import time

import pytest
import redis
import yaml
from standardwebhooks import Webhook

from harness.processes import free_port, wait_for
from shadow_store import Store
from shadow_store.status import AgentStatus
from shadowlane.alerts._mailing import attempt, due
from shadowlane.alerts._sending import DeliveryError
from shadowlane.alerts.store import Alerts
from shadowlane.config import Config
from tests.shadowlane.alerts.rig import SECRET, Inbox, config_of, firing, receiver, settings

QUICK = {"every": 0.1, "group_interval": 0, "resolve_after": 0, "stalled_after": 0, "backoff": 1}


def start_jobs(processes, given):
    path = processes.folder / f"shadowlane-{len(processes.started)}.yaml"
    path.write_text(yaml.safe_dump(given))
    return processes.shadowlane("jobs", "-c", path)


def all_values(url):
    """Everything in Redis, as it would be written to disk."""
    client = redis.Redis.from_url(url, protocol=2)
    client.config_set("rdbcompression", "no")
    return b"".join(key + (client.dump(key) or b"") for key in client.scan_iter())


@pytest.mark.slow
async def test_two_runners_retry_a_delivery_once_each_time_and_then_resolve_it(
    processes, redis_url, agent_name, inbox
):
    inbox.replies = [(503, f"busy at {inbox.url}".encode())]
    with Inbox() as dead:
        dead.default = (500, b"down")
        receivers = receiver("webhook", inbox.url), receiver("slack", dead.url)
        given = settings(*receivers, alerts=QUICK, name=agent_name, redis_url=redis_url)
        runners = [start_jobs(processes, given) for _ in range(2)]
        first, second = inbox.wait(2)
        dead.wait(2)
        wait_for(lambda: all('"started"' in runner.output for runner in runners))
        wait_for(lambda: any("alert_not_delivered" in runner.output for runner in runners))
        async with Store(Config.model_validate(given)) as store:
            await store.status.report("a-worker", 600, {"primary": AgentStatus(0)}, None)
            inbox.wait(3)
            assert [runner.stop() for runner in runners] == [0, 0]
            (failure,) = await Alerts(store.link).failures()
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    assert Webhook(SECRET).verify(second.body, second.headers)
    assert inbox.alerts("firing")[0]["detail"] == "No worker is running."
    assert (len(inbox.received), len(inbox.alerts("resolved")), len(dead.received)) == (3, 1, 2)
    assert (failure.receiver, failure.attempts, failure.gave_up) == ("slack", 2, True)
    assert (failure.title, failure.error) == ("Warning: Shadowing has stalled", "HTTP 500 down")
    seen = all_values(redis_url).decode("latin-1") + "".join(each.output for each in runners)
    assert "HTTP 503 busy" in seen
    assert "s3cretPathToken" not in seen
    assert SECRET.removeprefix("whsec_") not in seen


@pytest.mark.slow
def test_a_runner_waits_for_redis_outlives_its_restart_and_finishes_a_job_on_sigterm(
    processes, inbox
):
    port = free_port()
    given = settings(
        receiver("webhook", inbox.url),
        alerts=QUICK | {"timeout": 60},
        redis_url=f"redis://127.0.0.1:{port}",
    )
    runner = start_jobs(processes, given)
    wait_for(lambda: "redis_unavailable" in runner.output)
    valkey = processes.valkey(port)
    inbox.wait(1)

    valkey.kill()
    inbox.default = (None, b"")
    processes.valkey(port)  # empty, so the alert is news again
    inbox.wait(2)

    runner.signal(signal.SIGTERM)
    wait_for(lambda: '"stopping"' in runner.output)
    inbox.released.set()
    assert runner.popen.wait(60) == 0
    counted = redis.Redis(port=port).hget(
        "shadowlane:{support-agent}:alerts:attempts", "webhook|delivered"
    )
    assert int(counted) >= 1


@pytest.mark.slow
def test_an_error_from_redis_does_not_use_up_a_receivers_retries(processes, inbox):
    port = free_port()
    processes.valkey(port)
    inbox.replies = [(None, b""), (503, b"")]
    hook, url = receiver("webhook", inbox.url), f"redis://127.0.0.1:{port}"
    runner = start_jobs(processes, settings(hook, alerts=QUICK | {"timeout": 60}, redis_url=url))
    inbox.wait(1)

    # Redis refuses the mailboxes alone, so rq still sees the job fail.
    client = redis.Redis(port=port, protocol=2)
    client.execute_command("ACL SETUSER default resetkeys ~*:rq:* ~*lease*")
    inbox.released.set()
    wait_for(lambda: '"job": "deliver_alerts"' in runner.output)
    client.execute_command("ACL SETUSER default allkeys")

    assert len({each.headers["webhook-id"] for each in inbox.wait(3)}) == 1


@pytest.mark.slow
def test_a_runner_stops_on_sigterm_while_redis_is_away(processes):
    runner = start_jobs(processes, settings(redis_url=f"redis://127.0.0.1:{free_port()}"))
    wait_for(lambda: "redis_unavailable" in runner.output)
    assert runner.stop() == 0


async def test_a_failure_is_listed_while_it_is_retried_and_goes_once_delivered(
    redis_url, agent_name, inbox
):
    config = config_of(receiver("webhook", inbox.url), name=agent_name, redis_url=redis_url)
    inbox.replies = [(502, b"")]
    async with Store(config) as store:
        alerts, (hook,) = Alerts(store.link), config.alerts.receivers
        delivery = await plan(store, [firing()], time.time())
        with pytest.raises(DeliveryError):
            await attempt(store, hook, delivery)
        assert [(each.attempts, each.gave_up) for each in await alerts.failures()] == [(1, False)]
        assert await plan(store, [], time.time() + 100) is None  # the resolution must wait
        await attempt(store, hook, delivery)
        await attempt(store, hook, delivery)
        assert (await alerts.failures(), len(inbox.received)) == ([], 2)


@pytest.mark.parametrize("still_firing", [True, False])
async def test_after_giving_up_a_receiver_is_later_brought_up_to_date(
    redis_url, agent_name, inbox, still_firing
):
    config = config_of(receiver("webhook", inbox.url), name=agent_name, redis_url=redis_url)
    inbox.replies = [(403, b"")]
    async with Store(config) as store:
        (hook,), now = config.alerts.receivers, [firing()] * still_firing
        await attempt(store, hook, await plan(store, [firing()], time.time()))
        assert await plan(store, now, time.time() + 60) is None
        await attempt(store, hook, await plan(store, now, time.time() + 301))
        assert [each.gave_up for each in await Alerts(store.link).failures()] == [True]
    (alert,) = inbox.received[1].json["data"]["alerts"]
    assert alert["status"] == ("firing" if still_firing else "resolved")


async def plan(store, alerts, now):
    config = store.config.alerts
    return await Alerts(store.link).change_mailbox(
        "webhook", lambda mailbox: due(mailbox, alerts, config.receivers[0], config, now)
    )
