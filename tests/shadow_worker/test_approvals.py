"""A request that resumes a pause is replayed from each side's own."""

import json
import time
from contextlib import closing
from dataclasses import replace

import pytest

from harness.catalogue.approvals import APPROVALS, Desk, config_with, conversation, verdict_of
from harness.catalogue.shapes import visit
from shadow_core.traffic import Request, Response
from shadow_store import Store
from shadow_store.config import AgentConfig
from shadow_store.erasing import Erasure, StoreEraser
from shadow_store.status import Spend
from shadow_worker._replayer import Replayer
from shadow_worker.door import Door
from shadow_worker.pauses import PauseIndex, marks_of
from shadow_worker.pauses._requests import Copies
from shadow_worker.replaying import Lane, ReplayStep
from shadow_worker.targets import Targets
from shadowlane.backtest.kept import KeptByLane, KeptReplays

ALIASED = {"refund": {"aliases": ["issue_refund"]}}
RENAMED = Desk("v2", "issue_refund")


@pytest.mark.slow
@pytest.mark.parametrize("entry", APPROVALS, ids=lambda entry: entry.name)
async def test_one_visit_passes_the_good_change_and_not_its_twin(entry):
    tools, accepts = visit(entry, (await verdict_of(entry, entry.tools, size=20)).review)
    good = await verdict_of(entry, tools, accepts)
    assert good.verdict == "pass", good.reason
    twin = await verdict_of(entry, tools, accepts, wrong_in=0.03)
    assert twin.verdict != "pass"
    assert any(item.key.startswith("changed_effect") for item in twin.review)


@pytest.mark.parametrize("entry", [APPROVALS[0], APPROVALS[2]], ids=lambda entry: entry.name)
async def test_without_the_pauses_a_change_neither_fails_nor_passes(entry):
    verdict = await verdict_of(entry, entry.tools, size=30, pauses_are_lost=True)
    assert verdict.verdict == "wait", verdict.reason
    assert any("pause_missing" in item.key for item in verdict.review)
    assert not any(item.key.startswith(("error", "missing")) for item in verdict.review)


async def resumed(candidate, control=Desk(), pauses=None, has_pause=True):  # noqa: B008
    config, door = config_with(ALIASED), Door(False)
    pause, resume = await conversation(Desk(), 1001, config)
    index = PauseIndex(lambda _: pause)
    if has_pause:
        index.add(pause)
    lanes = Lane("candidate", candidate, config, door), Lane("control", control, config, door)
    await door.shake_hands()
    step = ReplayStep(config, lanes[1], door, pauses(index, pause) if pauses else index)
    return (await step.weigh(resume, lanes[:1], 5, Spend()))[0]


async def test_a_candidate_that_can_read_the_primarys_pause_needs_none_of_its_own():
    weighed = await resumed(Desk("v2"), has_pause=False)
    assert weighed.evidence.comparison.candidate_diff.findings == []
    assert not weighed.candidate.own_pause


async def test_a_pause_that_another_worker_keeps_a_moment_later_is_found():
    class Late:
        may_grow = True

        def __init__(self, index, pause):
            self.index, self.pause, self.get = index, pause, index.get

        async def marked(self, marks):
            found = await self.index.marked(marks)
            self.index.add(self.pause)
            return found

    weighed = await resumed(RENAMED, pauses=Late, has_pause=False)
    assert weighed.candidate.own_pause and weighed.evidence.comparison.candidate_diff.effects_match


@pytest.mark.parametrize("side", ["candidate", "control"])
async def test_a_side_that_did_not_pause_has_nothing_to_resume(side):
    sides = {"candidate": RENAMED, "control": Desk()}
    sides[side] = replace(sides[side], asks=False)
    assert (await resumed(**sides)).reason == "no_own_pause"


async def test_a_candidate_that_cannot_resume_its_own_pause_is_blamed():
    class Broken(Desk):
        def _decide(self, run, sent, kept):
            raise KeyError("pending")

    assert (await resumed(Broken("v2"))).candidate.error.kind == "crash"


async def test_an_outage_meets_the_resume_of_a_kept_control_too(tmp_path):
    class Down(Desk):
        def _answer(self, run):
            raise KeyError("the model is down")

    config = config_with({}).model_copy(update={"data_dir": str(tmp_path)})
    pause, resume = await conversation(Desk(), 1001, config)
    index, replays = PauseIndex(lambda _: pause), KeptReplays(config)
    index.add(pause)

    async def backtest(desk):
        door = Door(False)
        lanes = Lane("candidate", desk("v2"), config, door), Lane("control", desk(), config, door)
        await door.shake_hands()
        for lane in lanes:
            lane.kept = KeptByLane(replays, lane, lane.side, AgentConfig(url=config.primary.url))
        step = ReplayStep(config, lanes[1], door, index)
        (weighed,) = await step.weigh(resume, lanes[:1], 5, Spend())
        for lane in lanes:
            lane.kept.finish()
        return bool(weighed.candidate.error), bool(weighed.control.error), lanes[1].replays

    with closing(replays):
        assert await backtest(Desk) == (False, False, 2)
        assert await backtest(Desk) == (False, False, 0)
        assert (await backtest(Down))[:2] == (True, True)


def sent_after(primary, own, sent, ids=None, target="/"):
    bodies = (each if isinstance(each, str) else json.dumps(each) for each in (primary, own, sent))
    theirs, ours, body = (each.encode() for each in bodies)
    copies = Copies(Response(200, [], theirs), Response(200, [], ours), ids or {}, 2**20)
    return copies.request(Request("POST", target, [], body))


ASK, OWN = {"name": "pay", "cents": 50}, {"name": "send", "cents": 5000}


@pytest.mark.parametrize(
    ("primary", "own", "sent", "expected"),
    [
        ({"call": ASK}, {"call": OWN}, {"approve": ASK}, {"approve": OWN}),
        ({"log": [1, ASK]}, {"log": [OWN]}, {"log": [1, ASK, "yes"]}, {"log": [OWN, "yes"]}),
        (ASK, OWN, ASK | {"cents": 40, "page": 50}, {"name": "send", "cents": 40, "page": 50}),
        ({"s": json.dumps(ASK)}, {"s": json.dumps(OWN)}, {"state": ASK}, None),
        ({"ok": True}, {"ok": False}, {"ok": True}, {"ok": True}),
        (
            'data: {"t": "a"}\n\ndata: {"t": "b"}\n\ndata: {"id": "run-0001"}\n\n',
            'data: {"t": "c"}\n\ndata: {"id": "run-0002"}\n\n',
            {"run-0001": True},
            {"run-0002": True},
        ),
    ],
)
def test_what_the_client_copied_is_the_shadows_and_what_it_decided_stays(
    primary, own, sent, expected
):
    assert json.loads(sent_after(primary, own, sent).body) == (expected or {"state": OWN})


def test_ids_are_swapped_whole_and_at_once_in_a_path_and_a_form():
    ids = {"call_1": "call_2", "call_2": "call_1"}
    sent = sent_after("", "", "yes=call_1&no=call_2&old=call_12", ids, "/calls/call_1?x=1")
    assert (sent.target, sent.body) == ("/calls/call_2?x=1", b"yes=call_2&no=call_1&old=call_12")


async def test_a_kept_pause_goes_with_its_age_or_its_conversation(redis_url, agent_name):
    config = config_with({}).model_copy(update={"redis_url": redis_url, "name": agent_name})
    old, erased, kept = [(await conversation(Desk(), order, config))[0] for order in (1, 2, 3)]
    erased.mirrored.at = kept.mirrored.at = time.time()
    async with Store(config) as store:
        for each in (old, erased, kept):
            await store.pauses.put(each, marks_of(each))
        await StoreEraser(store, Erasure(erased.mirrored.conversation)).find()
        left = [await store.pauses.get(each.mirrored.id) for each in (old, erased, kept)]
        assert [each and each.mirrored.id for each in left] == [None, None, "3-0"]
        assert {id for id, _ in await store.pauses.marked(marks_of(kept))} == {"3-0"}


@pytest.mark.parametrize("is_replayed", [True, False])
async def test_a_pause_that_pacing_passes_over_is_kept_unless_nothing_is_replayed(
    redis_url, agent_name, is_replayed
):
    class Primary(Desk):
        async def run_of(self, mirrored):
            return pause.primary

    class Participant:
        replaces_replays = not is_replayed

        async def chooses(self, mirrored):
            return False

        async def offer(self, mirrored, primary): ...

    config = config_with({}).model_copy(update={"redis_url": redis_url, "name": agent_name})
    pause, _ = await conversation(Desk(), 1, config)
    async with Store(config) as store:
        await store.backlog.ensure_group()
        await store.backlog.publish("gateway", 1, [pause.mirrored], {})
        replayer = Replayer(store, Targets(Primary(), Desk("v2"), Desk()), [Participant()])
        await replayer.refresh()
        await replayer.handle(*await store.backlog.take("worker", 1, 0))
        skipped = (await store.backlog.ledger()).skipped
        assert skipped == {"paced" if is_replayed else "primary_only": 1}
        assert bool(await store.pauses.marked(marks_of(pause))) == is_replayed
        assert bool(await store.pauses.get(pause.mirrored.id)) == is_replayed


async def test_a_clients_tool_is_known_from_a_preview_whatever_versions_come_between():
    class Watching(Desk):
        async def replay(self, envelope, has_room=None):
            may_ask.append(envelope.known_tools.may_ask)
            return await super().replay(envelope)

    config, door, may_ask = config_with({}), Door(False), []
    waits, _ = await conversation(Desk(tool="open_checkout"), 1, config)
    waits.primary.turns[0].asked[0].cover = None
    (other,) = await conversation(Desk(asks=False), 2, config)
    lane = Lane("candidate", Watching("v2"), config, door)
    await door.shake_hands()
    step = ReplayStep(config, None, door)
    for run in (waits.primary, replace(other.primary, version="v0")):
        step.preview(run)
    await step.weigh(other, [lane], 5, Spend())
    assert may_ask[0] == ["open_checkout"]
