import asyncio
import functools

import pytest

from shadow_core.run import Call, Run
from shadow_store import Store
from shadowlane.canary._judging import conversation_values
from shadowlane.canary.ingest import observe_runs
from shadowlane.canary.records import Assignment, CanaryObservation, Rollout
from shadowlane.canary.store import Canary
from shadowlane.config import Config

AGENT = {"url": "http://127.0.0.1:1"}
REQUEST = {"requests": 1, "seconds": 2, "errors": 0, "served": 1}


@pytest.fixture
async def store(redis_url, agent_name):
    config = Config(
        name=agent_name,
        redis_url=redis_url,
        primary=AGENT,
        candidate=AGENT,
        canary=AGENT | {"max_conversations": 3},
        worker={"run_wait": 0},
        rules={"never": ["delete"]},
    )
    async with Store(config) as store:
        yield store


@pytest.fixture
def canary(store):
    return Canary(store.link)


@pytest.fixture
async def rollout(store, canary):
    planned = Rollout("0" * 8, "v2", "b", "v1", store.config.canary.plan(), ["refund"])
    started, transition = planned.after("start", 0, "", "", [])
    assert await canary.move(None, started, transition)
    return started


def assigned(number, side="canary", rollout="0" * 8):
    return Assignment(rollout, 0, side, f"{number:024x}")


async def counted(canary, rollout):
    values = functools.partial(conversation_values, rollout)
    await asyncio.gather(*(canary.count_idle(rollout, values) for _ in range(3)))
    return {check: sample for (_, _, check), sample in (await canary.counts()).items()}


async def test_of_many_runners_only_one_takes_a_step(canary, rollout):
    step = rollout.after("advance", 1, "", "", [])
    assert sum(await asyncio.gather(*(canary.move(rollout, *step) for _ in range(8)))) == 1
    assert [each.action for each in await canary.transitions(9)] == ["advance", "start"]


async def test_a_step_decided_before_a_rollback_does_not_undo_it(canary, rollout):
    assert await canary.move(rollout, *rollout.after("rollback", 1, "", "", []))
    assert not await canary.move(rollout, *rollout.after("advance", 1, "", "", []))
    assert (await canary.rollout()).status == "rolled_back"


async def test_a_conversation_counts_once_however_often_things_are_delivered(
    store, canary, rollout
):
    calls = [Call("refund"), Call("refund", outcome="rejected"), Call("delete")]
    runs = [Run(assigned(1).new_run_id(), calls=calls), Run(assigned(1).new_run_id())]
    for _ in range(2):
        await canary.observe([CanaryObservation(assigned(1), 0, REQUEST)] * 2, "sender", 1)
        await observe_runs(store, runs)
    counts = await counted(canary, rollout)
    assert counts["latency"] == {2: 1}
    assert counts["write:refund"] == counts["write:(other)"] == counts["rules"] == {0.5: 1}
    assert "tokens" not in counts
    await canary.observe([CanaryObservation(assigned(1), 0, REQUEST)], "sender", 2)
    assert await counted(canary, rollout) == counts


async def test_a_canarys_run_is_never_kept_as_a_tape(store, rollout):
    runs = [Run("plain"), *(Run(assigned(1, side).new_run_id()) for side in ("primary", "canary"))]
    assert await observe_runs(store, runs) == runs[:2]


async def test_an_active_conversation_and_another_rollouts_are_not_counted(canary, rollout):
    stale = assigned(2, rollout="1" * 8)
    await canary.observe(
        [CanaryObservation(assigned(1), 600, REQUEST), CanaryObservation(stale, 0, REQUEST)]
    )
    assert await counted(canary, rollout) == {}


async def test_conversations_past_the_limit_are_dropped_and_counted(store, canary, rollout):
    await canary.observe([CanaryObservation(assigned(number), 0, REQUEST) for number in range(5)])
    assert (await counted(canary, rollout))["errors"] == {0: 3}
    assert (await store.status.read()).totals == {"limit|canary_max_conversations": 2}
    await canary.observe([CanaryObservation(assigned(9), 0, REQUEST)])
    assert (await counted(canary, rollout))["errors"] == {0: 4}
