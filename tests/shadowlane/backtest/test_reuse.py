"""Several candidates of one backtest, which reuse different turns beside one kept control."""

import asyncio
import json

import pytest

from harness.desk_traffic import start_desk
from shadow_core.capture import Captured
from shadow_core.replay import Envelope
from shadow_core.run import Run
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.config import AgentConfig, ServiceConfig
from shadow_store.status import Spend
from shadow_worker.agent_target import client_session
from shadow_worker.door import Door
from shadow_worker.replaying import ReplayStep
from shadow_worker.reuse import reused_turns
from shadowlane.backtest.candidates import lane_for
from shadowlane.backtest.kept import KeptByLane, KeptReplays

pytestmark = pytest.mark.slow

CHANGES = {"v1": "", "same": "", "generous": "generous", "stamped": "stamped"}
REUSED = {"same": [0, 1], "generous": [0], "stamped": []}


@pytest.fixture(scope="module")
def desks(module_processes):
    return {
        version: AgentConfig(url=start_desk(module_processes, version, CHANGE=change))
        for version, change in CHANGES.items()
    }


@pytest.mark.parametrize("primary", ["v1", "generous"], ids=["today's", "earlier"])
async def test_each_candidate_gets_a_control_that_reused_its_own_turns(desks, tmp_path, primary):
    config = ServiceConfig(
        name="desk", primary={"url": "http://127.0.0.1:9"}, data_dir=str(tmp_path)
    )
    replays = KeptReplays(config)

    async def ready(door, side, version, is_kept=True):
        name = version if side == "candidate" else ""
        lane = lane_for(side, desks[version], config, session, door, name)
        await lane.watch.refresh()
        lane.kept = KeptByLane(replays, lane, version, desks[version]) if is_kept else None
        return lane

    async def capture_of(order):
        body = json.dumps({"order": order}).encode()
        request = Request("POST", "/chat", [("content-type", "application/json")], body)
        seen = Mirrored(order, 0, request, Response(200), 1)
        unrun = Captured(seen, Run(order))
        run = await recorder.run(unrun, Envelope(order, request), 30, Spend())
        return Captured(seen, run)

    async def backtest(*versions):
        door = Door.of(config)
        control = await ready(door, "control", "v1")
        lanes = [await ready(door, "candidate", version) for version in versions]
        step = ReplayStep(config, control, door)
        found = set()
        for capture in captures:
            outcomes = await step.weigh(
                capture, lanes, 30, Spend(), control_is_reference=primary != "v1"
            )
            for version, each in zip(versions, outcomes, strict=True):
                assert (each.reference.version, each.control.error) == ("v1", None)
                assert reused_turns(each.control) == reused_turns(each.candidate)
                found.add((version, *reused_turns(each.candidate)))
                if 1 in reused_turns(each.candidate):
                    amounts = [run.calls[0].arguments for run in (each.candidate, each.control)]
                    assert amounts == [each.reference.calls[0].arguments] * 2
        assert found >= {(version, *REUSED[version]) for version in versions}
        for lane in (*lanes, control):
            lane.kept.finish()
        return control.replays

    async with client_session() as session:
        recorder = await ready(Door.of(config), "control", primary, is_kept=False)
        captures = await asyncio.gather(*(capture_of(f"A-{n}") for n in range(12)))
        assert await backtest("same") > 0
        assert await backtest(*REUSED) > 0
        assert await backtest(*reversed(REUSED)) == 0
    replays.close()
