"""The store, the jobs and `doctor` on a cluster of three shards, and under a narrow ACL."""

import pytest
import redis

from harness.processes import free_port, wait_for
from harness.redis_cluster import RedisCluster
from shadow_store import Store, StoreError
from shadowlane._doctor._results import Results
from shadowlane._doctor._service import _redis as check_redis
from tests.deployment.test_redis import publish
from tests.shadowlane.alerts.rig import Inbox, config_of, receiver, settings
from tests.shadowlane.alerts.test_jobs import QUICK, start_jobs

NARROW = "ACL SETUSER narrow on >secret ~shadowlane:* +@all -@dangerous -info -cluster"


@pytest.fixture(scope="module")
def cluster(module_processes, program):
    cluster = RedisCluster(module_processes, program("redis-server"))
    for port in cluster.masters:
        cluster.ask(port, *NARROW.split())
    return cluster


async def doctor_says(url, name="agent"):
    await check_redis(config_of(name=name, redis_url=url), results := Results())
    return results.problems, " ".join(text for _, _, text in results.lines)


async def test_any_node_leads_to_the_agents_keys(cluster, agent_name):
    for number, port in enumerate(cluster.masters, 1):
        url = f"redis://127.0.0.1:{port}"
        async with Store(config_of(name=agent_name, redis_url=url)) as store:
            await publish(store, number)
            assert (await store.backlog.ledger()).pending == number
        problems, said = await doctor_says(url, agent_name)
        assert (problems, "cluster mode" in said) == (0, True), said


async def test_a_start_with_the_first_node_down_asks_the_others(cluster, agent_name):
    url = f"redis://127.0.0.1:{free_port()}?nodes=127.0.0.1:{cluster.masters[0]}"
    problems, said = await doctor_says(url, agent_name)
    assert problems == 0, said


async def test_a_node_that_no_longer_has_the_keys_is_not_taken_for_ready(cluster, agent_name):
    url = f"redis://127.0.0.1:{cluster.owner(agent_name)}"
    async with Store(config_of(name=agent_name, redis_url=url)) as store:
        await publish(store, 1)
        await store.backlog.ensure_group()
        cluster.move_slot(agent_name)
        with pytest.raises(StoreError, match="have moved"):
            await store.ping()
        await store.ping()
        assert (await store.backlog.ledger()).pending == 1


async def test_no_script_runs_on_half_a_slot_and_all_go_on_once_it_has_moved(cluster, agent_name):
    url = f"redis://127.0.0.1:{cluster.owner(agent_name)}"
    async with Store(config_of(name=agent_name, redis_url=url)) as store:
        await publish(store, 1)
        await store.backlog.ensure_group()

        def halfway():
            for port in cluster.masters:
                with pytest.raises(redis.ResponseError):
                    cluster.ask(port, "EVAL", "return 1", 1, store.link.prefix)

        cluster.move_slot(agent_name, halfway)
        with pytest.raises(StoreError, match="have moved"):
            await publish(store, 2)
        await publish(store, 2)
        assert len(await store.backlog.take("worker", 9, 0)) == 2


@pytest.mark.parametrize("login", ["", pytest.param("narrow:secret@", marks=pytest.mark.slow)])
def test_a_job_runs_and_is_retried_with_all_its_keys_in_the_agents_slot(
    cluster, processes, agent_name, login
):
    url = f"redis://{login}127.0.0.1:{cluster.other_than(cluster.owner(agent_name))}"
    with Inbox() as inbox:
        inbox.replies = [(503, b"")]
        hook = receiver("webhook", inbox.url)
        runner = start_jobs(processes, settings(hook, alerts=QUICK, name=agent_name, redis_url=url))
        wait_for(lambda: len(inbox.received) == 2 or "job_worker_restarts" in runner.output)
        assert "job_worker_restarts" not in runner.output
    keys = [key for port in cluster.masters for key in cluster.ask(port, "KEYS", "*rq:*")]
    assert keys and all(key.startswith(b"shadowlane:{") for key in keys)


async def test_doctor_accepts_a_refused_info_and_faults_refused_jobs(processes):
    processes.valkey(port := free_port())
    client, url = redis.Redis(port=port, protocol=2), f"redis://narrow:secret@127.0.0.1:{port}"
    client.execute_command(NARROW)
    problems, said = await doctor_says(url)
    assert (problems, "it refuses INFO" in said) == (0, True), said
    client.execute_command("ACL SETUSER narrow -lrem")
    problems, said = await doctor_says(url)
    assert (problems, "no job can run" in said) == (1, True), said
