"""Every replay goes through `shadow_worker.door`, and the door's rule on old agents."""

import ast
import json

import pytest

from harness import live_gate
from harness.processes import ROOT
from harness.runs import made_up
from shadow_core.replay import PROTOCOL, Handshake
from shadow_core.run import Call
from shadow_store import Store
from shadow_store.status import AgentStatus
from shadowlane.verdict.live import assess
from tests.shadowlane.alerts.rig import config_of

TRANSPORT = "shadow_worker/agent_target.py"
# What it takes to send a replay, and the only files that may use each.
ALLOWED = {
    "replay": {"shadow_worker/door.py"},
    "seal()": {TRANSPORT},
    "ENVELOPE_TYPE": {TRANSPORT},
    # The other two only ask for a handshake.
    "REPLAY_PATH": {TRANSPORT, "shadow_worker/_model_target.py", "shadowlane/launcher/agents.py"},
}
SPELT_OUT = ("x-shadowlane-envelope", "/.shadowlane/replay")


def ways_round(path, source):
    for node in ast.walk(ast.parse(source)):
        name = None
        if isinstance(node, ast.Attribute):
            is_the_door = node.attr == "replay" and ast.unparse(node.value).endswith("door")
            name = None if is_the_door else node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node).endswith(".seal()"):
            name = "seal()"  # the archive's `seal` takes arguments
        elif isinstance(node, ast.alias) and node.name != "replay":
            name = node.name
        elif isinstance(node, ast.Constant) and any(e in str(node.value) for e in SPELT_OUT):
            yield f"{path}:{node.lineno} spells out the replay endpoint"
        if name in ALLOWED and path not in ALLOWED[name]:
            yield f"{path}:{node.lineno} uses {name}: replay through shadow_worker.door"


def test_nothing_replays_but_through_the_door():
    packages = "gateway", "shadow_worker", "shadowlane"
    found = [
        each
        for package in packages
        for path in (ROOT / package).rglob("*.py")
        for each in ways_round(path.relative_to(ROOT).as_posix(), path.read_text())
    ]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "target.replay(envelope)",
        "play(case, AgentTarget(side, agent, session).replay)",
        "self._door._targets[side].replay(envelope)",
        "session.post(url, data=envelope.seal())",
        "session.post(url + replay.REPLAY_PATH)",
        "from shadow_core.replay import ENVELOPE_TYPE as KIND",
        "session.post(f'{url}/.shadowlane/replay')",
    ],
)
def test_a_way_round_is_found(source):
    assert list(ways_round("shadowlane/drills/worker.py", source))


@pytest.mark.parametrize("side", ["primary", "candidate"])
async def test_an_agent_that_is_too_old_gets_no_pass(redis_url, agent_name, side):
    usual = made_up(Call("refund", {"order": 1}))
    async with Store(config_of(name=agent_name, redis_url=redis_url)) as store:
        pair = await live_gate.deploy(store, "first")
        await live_gate.record(store, pair, [(usual, usual, usual)], repeats=300)
        assert (await assess(store)).verdict.verdict == "pass"

        mode, version = ("live", "v1") if side == "primary" else ("shadow", "v2")
        old = Handshake.from_json(json.dumps({"mode": mode, "version": version, "build": "first"}))
        await store.status.report("a worker", 60, {side: AgentStatus(0, old)}, pair)
        verdict = (await assess(store)).verdict
        assert verdict.verdict == "wait"
        assert verdict.waiting_for == [
            f"the {side} speaks protocol 1, and the safety checks need {PROTOCOL}: "
            "upgrade its `dryrun`"
        ]
