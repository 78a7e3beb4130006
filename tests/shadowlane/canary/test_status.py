"""The status and the alerts follow what is running. The agents only shake hands."""

import asyncio
import os
import time

import pytest

from harness.processes import free_port
from harness.raw_gateway import RawUpstream, reply_with
from shadow_core.errors import ShadowlaneError
from shadow_core.replay import Handshake
from shadow_core.run import Call, Run
from shadow_store import Store
from shadowlane.canary import _control as control
from shadowlane.canary.conditions import firing
from shadowlane.canary.ingest import observe_runs
from shadowlane.canary.jobs import canary_step, step
from shadowlane.canary.records import Assignment, CanaryObservation
from shadowlane.canary.status import canary_status
from shadowlane.canary.store import Canary
from shadowlane.config import Config


def deploy(upstream, version, mode="live"):
    body = Handshake(mode, version, "build").to_json()
    head = b"HTTP/1.1 200 OK\r\nx-shadowlane-mode: %b\r\nContent-Length: %d\r\n\r\n"
    upstream.reply = reply_with(head % (mode.encode(), len(body)) + body)


class Rig:
    def __init__(self, store, primary, canary):
        self.store, self.primary, self.canary = store, primary, canary

    async def move(self, *actions):
        canary = Canary(self.store.link)
        for action in actions:
            rollout = await canary.rollout()
            await canary.move(rollout, *rollout.after(action, time.time(), "", "", []))

    async def look(self):
        await step(self.store, self.store.config.canary)
        return await canary_status(self.store), [each.kind for each in await firing(self.store)]

    def changed(self, canary):
        return Store(self.store.config.model_copy(update={"canary": canary}))

    def without_a_process(self):
        nobody = f"http://127.0.0.1:{free_port()}"
        return self.changed(self.store.config.canary.model_copy(update={"url": nobody}))


@pytest.fixture
async def rig(redis_url, agent_name):
    with RawUpstream() as primary, RawUpstream() as canary:
        deploy(primary, "v1")
        deploy(canary, "v2")
        config = Config(
            name=agent_name,
            redis_url=redis_url,
            primary={"url": primary.url},
            candidate={"url": "http://127.0.0.1:1"},
            canary={"url": canary.url, "stages": ["60%", "80%", "100%"]},
            worker={"run_wait": 0},
            rules={"never": ["delete", "wipe"]},
        )
        async with Store(config) as store:
            await control.start(store, "ann", force=True)
            yield Rig(store, primary, canary)


async def converse(rig, conversations, **sums_by_side):
    """`sums_by_side` is added to each conversation of that side, of 100 requests."""
    canary = Canary(rig.store.link)
    rollout = await canary.rollout()
    usual = dict.fromkeys(("requests", "watched", "served", "runs"), 100)
    for side, sums in sums_by_side.items():
        keys = [os.urandom(12).hex() for _ in range(conversations)]
        assignments = [Assignment(rollout.id, rollout.stage, side, key) for key in keys]
        await canary.observe([CanaryObservation(each, 0, usual | sums) for each in assignments])


async def test_one_failure_in_every_long_conversation_rolls_back(rig):
    await converse(rig, 400, primary={}, canary={"responses": 1, "responses|status 404": 1})
    reason = (await rig.look())[0].rollout.reason
    assert reason.startswith("responses:any at 60%: 1 on the canary against 0")
    assert "the commonest cause is status 404, as in conversations" in reason


async def test_shapes_are_not_bounded_before_a_gateway_knows_the_primarys(rig):
    await converse(rig, 400, primary={"unshaped": 100}, canary={"unshaped": 100})
    assert "to learn the shapes" in (await rig.look())[0].progress.waiting_for
    await converse(rig, 400, primary={}, canary={})
    assert (await rig.look())[0].progress.waiting_for.startswith("time: ")


async def test_a_dead_canary_is_shown_and_cannot_be_approved(rig):
    await rig.move("await_approval")
    async with rig.without_a_process() as store:
        with pytest.raises(ShadowlaneError, match="not approved, since the canary is down"):
            await control.approve(store, "ann")
        status, alerts = await Rig(store, None, None).look()
    assert (status.share, status.rollout.stage, alerts) == (0, 0, ["canary_problem"])
    status, alerts = await rig.look()
    assert (status.share, status.problem, alerts) == (0.6, "", ["canary_approval"])


async def test_a_canary_that_dies_or_changes_after_finishing_is_reported(rig):
    await rig.move("advance", "advance", "advance")
    async with rig.without_a_process() as store:
        status, alerts = await Rig(store, None, None).look()
    assert (status.share, alerts) == (0, ["canary_problem"])
    assert "serves everyone" not in status.summary
    deploy(rig.canary, "v3")
    assert "redeployed: it is v3" in (await rig.look())[0].problem


async def test_a_stage_that_has_become_suspect_is_not_approved(rig):
    await rig.move("await_approval")
    await converse(rig, 100, primary={}, canary={})
    await converse(rig, 11, canary={"responses": 100})
    assert "more evidence on responses" in (await rig.look())[0].progress.waiting_for
    with pytest.raises(ShadowlaneError, match="the stage waits for more evidence on responses"):
        await control.approve(rig.store, "ann")
    await converse(rig, 400, primary={}, canary={})
    await rig.look()
    await control.approve(rig.store, "ann")


async def test_a_canary_that_fails_everyone_at_the_last_stage_fires_and_is_not_approved(rig):
    await rig.move("advance", "advance", "await_approval")
    await converse(rig, 2, canary={"responses": 100})
    assert "canary_problem" not in (await rig.look())[1]
    await converse(rig, 30, canary={"responses": 100})
    status, alerts = await rig.look()
    assert (status.problem[:20], alerts) == ("100% of the canary's", ["canary_problem"])
    with pytest.raises(ShadowlaneError, match="not approved"):
        await control.approve(rig.store, "ann")


async def test_a_primary_that_changes_to_a_third_version_is_reported(rig):
    deploy(rig.primary, "v1.1")
    status, alerts = await rig.look()
    assert (status.summary.partition("; ")[2], alerts) == ("the primary now runs v1.1, not v1", [])
    await rig.move("advance", "advance", "advance")
    status, alerts = await rig.look()
    assert ("v1.1, which no user meets" in status.problem, alerts) == (True, ["canary_problem"])


async def test_a_canary_that_is_replaced_during_the_handover_is_left_at_once(rig):
    await rig.move("advance", "advance", "advance")
    deploy(rig.primary, "v2")
    assert (await rig.look())[0].rollout.status == "finished"
    deploy(rig.canary, "v3")
    status, alerts = await rig.look()
    assert (status.rollout.status, status.share, alerts) == ("handed_over", 0, [])


async def test_the_primary_takes_over_though_the_config_has_lost_its_canary(rig):
    await rig.move("advance", "advance", "advance")
    async with rig.changed(None) as store:
        assert canary_step.every(store.config)
        for version, status in [("v1", "finished"), ("v2", "handed_over")]:
            deploy(rig.primary, version)
            await canary_step.body(store)
            assert (await canary_status(store)).rollout.status == status


async def test_without_a_canary_a_step_is_queued_only_while_a_handover_is_due(rig):
    async with rig.changed(None) as store:
        for actions, is_queued in [((), False), (["advance"] * 3, True), (["hand_over"], False)]:
            await rig.move(*actions)
            assert await canary_step.only_if(store) == is_queued
    assert await canary_step.only_if(rig.store)


async def test_a_canary_redeployed_after_finishing_gets_nobody_until_its_build_is_back(rig):
    await rig.move("advance", "advance", "advance")
    deploy(rig.canary, "v3")
    status, alerts = await rig.look()
    assert (status.rollout.status, status.share, alerts) == ("finished", 0, ["canary_problem"])
    rig.canary.reply = reply_with(b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n")
    assert (await rig.look())[0].share == 0
    deploy(rig.canary, "v2")
    status, alerts = await rig.look()
    assert (status.share, alerts) == (1, [])


async def test_a_rollback_that_takes_nothing_back_says_so(rig):
    await rig.move("advance", "advance", "advance")
    deploy(rig.primary, "v2")
    with pytest.raises(ShadowlaneError, match="the primary already runs v2"):
        await control.roll_back(rig.store, "ann")
    await control.roll_back(rig.store, "ann", force=True)
    assert "the primary still serves it" in (await canary_status(rig.store)).summary
    assert "canary_problem" in (await rig.look())[1]
    deploy(rig.primary, "v1")
    assert (await rig.look())[1] == ["canary_rollback"]


async def test_without_its_config_a_rollout_claims_no_share(rig):
    async with rig.changed(None) as store:
        status = await canary_status(store)
        assert (status.share, "no canary" in status.summary) == (0, True)
        await control.roll_back(store, "ann")
        assert (await canary_status(store)).problem == ""


async def test_a_build_that_was_rolled_back_stays_known_and_actions_are_logged(rig):
    for version in ("v3", "v2"):
        await control.roll_back(rig.store, "bob", "complaints")
        deploy(rig.canary, version)
        with pytest.raises(ShadowlaneError, match="--force") as refusal:
            await control.start(rig.store, "ann")
        assert ("rolled back (on request (complaints))" in str(refusal.value)) == (version == "v2")
        await control.start(rig.store, "ann", force=True)
    logged = [(each.action, each.by) for each in await rig.store.status.actions(2)]
    assert logged == [("canary_start", "ann"), ("canary_rollback", "bob")]


async def test_a_stage_is_approved_once_however_many_ask(rig):
    await rig.move("await_approval")
    stage = f"{(await canary_status(rig.store)).rollout.id}:0"
    await asyncio.gather(*(control.approve(rig.store, "ann", stage=stage) for _ in range(3)))
    await rig.move("await_approval")
    await control.approve(rig.store, "ann", stage=stage)
    assert (await canary_status(rig.store)).stage == "80%"


async def test_a_rollback_names_the_rule_that_only_the_canary_breaks(rig):
    canary, wipers = Canary(rig.store.link), set()
    rollout = await canary.rollout()
    for number in range(240):
        side = "canary" if number % 2 else "primary"
        assignment = Assignment(rollout.id, 0, side, f"{number:024x}")
        calls = [Call("delete", kind="read")] if number < 120 else []
        if side == "canary" and number >= 140:
            calls = [Call("wipe", kind="read")]
            wipers.add(assignment.conversation)
        await canary.observe([CanaryObservation(assignment, 0, {"requests": 1, "served": 1})])
        await observe_runs(rig.store, [Run(assignment.new_run_id(), calls=calls)])
    reason = (await rig.look())[0].rollout.reason
    assert "the commonest cause is broken rule: `wipe` is called" in reason
    assert set(reason.partition("as in conversations ")[2].split(", ")) < wipers


async def test_a_read_only_stage_watches_the_candidate(rig):
    async def look(candidate_url, canary_url=rig.canary.url):
        config = rig.store.config
        changed = {
            "candidate": config.candidate.model_copy(update={"url": candidate_url}),
            "canary": config.canary.model_copy(update={"url": canary_url}),
        }
        async with Store(config.model_copy(update=changed)) as store:
            return (await Rig(store, None, None).look())[0]

    canary, nobody = Canary(rig.store.link), f"http://127.0.0.1:{free_port()}"
    before, rollout = await canary.rollout(), await canary.rollout()
    rollout.stages[0].kind = "read_only"
    await canary.move(before, *rollout.after("start", time.time(), "", "", []))
    status = await look(nobody)
    assert status.problem.startswith("the candidate is not ready")
    assert status.progress.waiting_for == "a handshake with the candidate"
    assert status.read_only_share == 0
    with RawUpstream() as candidate:
        deploy(candidate, "v3", "shadow")
        assert "the candidate is now v3" in (await look(candidate.url)).problem
        deploy(candidate, "v2", "shadow")
        status = await look(candidate.url, nobody)
        assert (status.read_only_share, "next stage needs it" in status.problem) == (0.6, True)
        assert (await look(candidate.url)).problem == ""
        await rig.store.status.set_paused(True, "ann")
        assert (await look(candidate.url)).read_only_share == 0
