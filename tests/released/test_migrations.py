"""The migrations, on what formats 1 and 2 left in a real server."""

import asyncio
import json
import time
from datetime import timedelta

import pytest
import redis
from rq import Queue, Retry, SimpleWorker
from rq.serializers import JSONSerializer

from harness.processes import free_port
from harness.redis_cluster import RedisCluster
from shadow_store import Store, StoreError, migrations
from shadow_store.link import blocking_client, key_prefix
from shadowlane.alerts._mailing import due
from shadowlane.alerts.store import Alerts
from shadowlane.canary.records import Rollout
from shadowlane.canary.store import Canary
from shadowlane.jobs.queues import queue
from tests.shadowlane.alerts.rig import Inbox, config_of, firing, receiver, settings
from tests.shadowlane.alerts.test_jobs import start_jobs

RELEASED_ENTRY_POINT = "shadow_worker._job_runner.perform"


def released_queue(client, agent):
    return Queue(f"shadowlane-{agent}-alerts", connection=client, serializer=JSONSerializer)


def enqueue_as_released(old, ttl=None, **payload):
    """The call that both releases made."""
    return old.enqueue_call(
        RELEASED_ENTRY_POINT,
        args=("deliver_alerts", payload),
        description="deliver_alerts",
        timeout=61,
        result_ttl=0,
        failure_ttl=86400,
        ttl=ttl,
        retry=Retry(2, [1, 600]),
    )


def worker_of(old):
    return SimpleWorker([old], connection=old.connection, serializer=JSONSerializer)


def schedule(old, job, seconds):
    old.remove(job)
    old.schedule_job(job, job.created_at + timedelta(seconds=seconds))


def fail_once(old, job):
    old.remove(job)
    worker_of(old).handle_job_failure(job, old, exc_string="HTTP 503")


async def start_a_role(config):
    async with Store(config, migrating=True) as store:
        await store.ping()


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url, protocol=2) as client:
        yield client


async def test_jobs_keep_their_order_state_and_expiry_while_roles_start_at_once(
    client, redis_url, agent_name
):
    config = config_of(name=agent_name, redis_url=redis_url)
    old, neighbour = released_queue(client, agent_name), released_queue(client, f"{agent_name}-2")
    first, second, later, retrying, begun, failed = (
        enqueue_as_released(old, ttl=500, number=number) for number in range(6)
    )
    schedule(old, later, 300)
    fail_once(old, retrying)
    failed.retries_left = 0
    fail_once(old, failed)
    old.remove(begun)
    worker_of(old).prepare_execution(begun)
    times = client.zrange(old.scheduled_job_registry.key, 0, -1, withscores=True)
    theirs = enqueue_as_released(neighbour)
    new = queue(config, "alerts")
    newest = enqueue_as_released(new)

    await asyncio.gather(*(start_a_role(config) for _ in range(8)))

    assert new.job_ids == [first.id, second.id, newest.id]
    assert new.fetch_job(second.id).args == ["deliver_alerts", {"number": 1}]
    assert 0 < new.connection.ttl(first.key) <= 500
    assert len(times) == 2
    assert new.connection.zrange(new.scheduled_job_registry.key, 0, -1, withscores=True) == times
    assert new.fetch_job(retrying.id).retries_left == 1
    assert new.started_job_registry.get_job_ids(cleanup=False) == [begun.id]
    assert new.fetch_job(begun.id) is not None
    assert new.failed_job_registry.get_job_ids() == [failed.id]
    assert new.fetch_job(failed.id).latest_result().exc_string == "HTTP 503"
    assert client.keys(f"rq:*{old.name}*") == []
    assert client.exists(*(job.key for job in (first, later, retrying, begun, failed))) == 0
    assert [job.id for job in neighbour.jobs] == [theirs.id]


@pytest.mark.slow
@pytest.mark.parametrize("server", ["tcp", "unix", "cluster"])
async def test_queued_scheduled_and_retrying_jobs_of_a_release_are_run(
    server, request, processes, client, redis_url, agent_name
):
    if server == "unix":  # as the embedded Valkey is reached
        processes.valkey(free_port(), "--unixsocket", path := processes.folder / "s")
        client = redis.Redis.from_url(redis_url := f"unix://{path}", protocol=2)
    if server == "cluster":  # where format 2 already prefixed the keys, and format 1 did not run
        cluster = RedisCluster(processes, request.getfixturevalue("program")("redis-server"))
        redis_url = f"redis://127.0.0.1:{cluster.owner(agent_name)}"
        client = blocking_client(redis_url, key_prefix(config_of(name=agent_name)))
    old = released_queue(client, agent_name)
    with Inbox() as inbox:
        hooks = [receiver("webhook", inbox.url) | {"name": f"hook-{n}"} for n in range(3)]
        given = settings(*hooks, alerts={"every": 300}, name=agent_name, redis_url=redis_url)
        config, jobs = config_of(**given), {}
        async with Store(config) as store:
            for hook in config.alerts.receivers:
                delivery = await Alerts(store.link).change_mailbox(
                    hook.name,
                    lambda box, hook=hook: due(box, [firing()], hook, config.alerts, time.time()),
                )
                jobs[delivery] = enqueue_as_released(old, receiver=hook.name, delivery=delivery)
        _, later, retrying = jobs.values()
        schedule(old, later, 1)
        fail_once(old, retrying)
        start_jobs(processes, given)
        assert {each.headers["webhook-id"] for each in inbox.wait(3)} == set(jobs)


async def test_one_that_failed_runs_again_and_one_that_ended_never_does(
    monkeypatch, redis_url, agent_name
):
    ran = []

    async def first(link):
        ran.append("first")

    async def second(link):
        ran.append("second")
        if ran.count("second") == 1:
            raise StoreError("gone half-way")

    monkeypatch.setattr(migrations, "MIGRATIONS", {"first": first, "second": second})
    config = config_of(name=agent_name, redis_url=redis_url)
    async with Store(config, migrating=True) as store:
        with pytest.raises(StoreError, match="half-way"):
            await store.status.add_total("early")
        states = await asyncio.gather(*(store.status.read() for _ in range(5)))
    await start_a_role(config)
    assert ran == ["first", "second", "second"]
    assert states[0].totals == {}


async def test_a_crash_before_a_migration_is_marked_moves_nothing_twice(
    client, redis_url, agent_name
):
    config = config_of(name=agent_name, redis_url=redis_url)
    job = enqueue_as_released(released_queue(client, agent_name))
    await start_a_role(config)
    assert client.delete(f"{key_prefix(config)}migrations") == 1
    await start_a_role(config)
    assert [each.id for each in queue(config, "alerts").jobs] == [job.id]


@pytest.mark.parametrize(
    "limit", ["ACL SETUSER default resetkeys ~shadowlane:*", "CONFIG SET maxmemory 1"]
)
async def test_a_role_that_started_before_a_narrow_or_full_redis_migrates(processes, limit):
    config = config_of(redis_url=f"redis://127.0.0.1:{(port := free_port())}")
    async with Store(config, migrating=True) as store:
        with pytest.raises(StoreError):
            await store.ping()
        processes.valkey(port)
        redis.Redis(port=port, protocol=2).execute_command(limit)
        assert set(await store.link.hash("migrations")) == set(migrations.MIGRATIONS)


async def test_the_build_that_format_1_rolled_back_stays_refused(client, redis_url, agent_name):
    config = config_of(name=agent_name, redis_url=redis_url)
    rollout = Rollout("id", "v2 é", "b2", "v1", []).to_dict()
    rollout |= {"status": "rolled_back", "reason": "errors"}
    client.hset(key := f"{key_prefix(config)}canary", "rollout", json.dumps(rollout))
    await start_a_role(config)
    client.hdel(key, "rollout")  # as the next rollout replaces it
    async with Store(config) as store:
        assert await Canary(store.link).why_rolled_back("v2 é", "b2") == "errors"


async def test_a_rollback_that_a_gateway_restores_from_its_file_stays_refused(
    redis_url, agent_name
):
    rollout = Rollout("id", "v2", "b2", "v1", [], status="rolled_back", reason="errors")
    async with Store(config_of(name=agent_name, redis_url=redis_url), migrating=True) as store:
        await Canary(store.link).restore(rollout)
        assert await Canary(store.link).why_rolled_back("v2", "b2") == "errors"
