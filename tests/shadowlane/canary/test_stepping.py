"""Runs, through Redis and the job's step, to an alert and a rollback."""

import json
import os
import time

import pytest

from shadow_core.run import Call, Run
from shadow_store.types import Fields
from shadowlane.canary.conditions import firing
from shadowlane.canary.ingest import observe_runs
from shadowlane.canary.records import MAX_ARGUMENTS, Assignment, CanaryObservation
from shadowlane.canary.store import Canary
from tests.shadowlane.canary import test_status

rig = test_status.rig


async def write(rig, side, conversations, arguments, idle):
    canary = Canary(rig.store.link)
    rollout = await canary.rollout()
    keys = [os.urandom(12).hex() for _ in range(conversations)]
    assignments = [Assignment(rollout.id, rollout.stage, side, key) for key in keys]
    request = {"requests": 1, "watched": 1, "served": 1}
    await canary.observe([CanaryObservation(each, idle, request) for each in assignments])
    calls = [Call("refund", arguments, "write")]
    await observe_runs(rig.store, [Run(each.new_run_id(), calls=calls) for each in assignments])
    return keys


@pytest.mark.parametrize("idle", [0, 600])
async def test_wrong_writes_alert_and_then_roll_back_whether_or_not_conversations_end(rig, idle):
    await write(rig, "primary", 40, {"amount": 50}, idle)
    assert (await rig.look())[1] == []
    keys = await write(rig, "canary", 3, {"amount": 100}, idle)
    status, alerts = await rig.look()
    assert (status.rollout.status, alerts) == ("running", ["canary_suspect"])
    [alert] = await firing(rig.store)
    assert "the median is 100 against 50" in alert.detail
    keys += await write(rig, "canary", 10, {"amount": 100}, idle)
    status, alerts = await rig.look()
    assert alerts == ["canary_rollback"]
    [check] = [each for each in status.transitions[0].checks if each.state == "harm"]
    assert len(check.examples) == 3
    assert set(check.examples) <= set(keys)
    assert status.rollout.reason.startswith("argument:refund:amount at 60%: numbers over")
    assert status.rollout.reason.endswith(", ".join(check.examples))


async def test_made_up_arguments_take_bounded_room(rig):
    for name in ("a", "b", "c"):
        await write(rig, "canary", 1, {f"{name}_{n}": True for n in range(90)}, 0)
    await rig.look()
    counts = await Canary(rig.store.link).counts()
    names = {check.partition("|")[0] for _, _, check in counts if check.startswith("argument:")}
    assert len(names) == MAX_ARGUMENTS


async def test_a_rollout_that_the_release_stored_goes_on(rig):
    state = Fields(rig.store.link, "canary")
    stored = json.loads((await state.get("rollout"))[0])
    stored.pop("allowed", None)
    await state.put("rollout", json.dumps(stored | {"stage_started_at": time.time() - 7200}))
    fields = ("1|traffic", "1|with_runs", "0|errors", "0|rules", "2|latency", "0|write:(other)")
    counts = {f"0|{side}|{field}": "400" for side in ("primary", "canary") for field in fields}
    await Fields(rig.store.link, "canary", "counts").put_all(counts)
    assert (await rig.look())[0].stage == "80%"
