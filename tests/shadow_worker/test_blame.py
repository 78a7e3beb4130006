"""A difference that is not the candidate's doing is put down to its true cause."""

import json
import random
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from diffing import EvidenceTally, TrafficStatus, evidence_of
from shadow_core.capture import Captured
from shadow_core.config.policy import Policy
from shadow_core.errors import ShadowlaneError
from shadow_core.replay import Envelope, Handshake, Replayed
from shadow_core.run import Call, Run, RunError, Turn
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.config import AgentConfig
from shadow_store.skips import against_a_pass, explain_skip
from shadow_store.status import Spend
from shadow_worker._model_target import model_targets
from shadow_worker.agent_target import client_session
from shadow_worker.door import Door
from shadow_worker.replaying import Lane, ReplayStep, complete, live_evidence
from shadow_worker.targets import Skip
from shadowlane.backtest.kept import KeptByLane, KeptReplays
from shadowlane.config import Config
from shadowlane.launcher.agents import PORTS_VARIABLE, free_ports

NOWHERE = "http://127.0.0.1:1"
COUNT = 200


def mirrored(id="1"):
    return Mirrored(id, 0, Request("POST", "/chat"), Response(200), 1)


class Scripted:
    def __init__(self, version, crashes):
        self.version, self.crashes = version, crashes

    async def handshake(self):
        return Handshake("shadow", self.version, "build", instrumented=True)

    async def replay(self, envelope, has_room=None):
        error = RunError("crash") if self.crashes() else None
        return Replayed(Run(envelope.id, self.version, "build", "shadow", [Turn()], error=error))


@pytest.fixture
def backtest(tmp_path):
    config = Config(name="a", primary={"url": NOWHERE}, data_dir=str(tmp_path))
    replays = KeptReplays(config)

    async def crashes_and_control_replays(crashes, control_crashes=None):
        door = Door(False)
        candidate = Lane("candidate", Scripted("v2", crashes), config, door)
        control = Lane("control", Scripted("v1", control_crashes or crashes), config, door)
        await door.shake_hands()
        for lane in (candidate, control):
            lane.kept = KeptByLane(replays, lane, lane.side, AgentConfig(url=NOWHERE))
        step, runs = ReplayStep(config, control, door), []
        for id in map(str, range(COUNT)):
            capture = Captured(mirrored(id), Run(id, "v1", "build", turns=[Turn()]))
            runs += await step.weigh(capture, [candidate], 5, Spend())
        for lane in (candidate, control):
            lane.kept.finish()
        ours = sum(bool(each.candidate.error) for each in runs)
        return ours, sum(bool(each.control.error) for each in runs), control.replays

    yield crashes_and_control_replays
    replays.close()


async def test_a_control_that_crashes_at_random_does_so_in_every_backtest(backtest):
    chance = random.Random(1)
    for _ in range(3):
        ours, theirs, _ = await backtest(lambda: chance.random() < 0.2)
        assert 25 < ours < 55 and 25 < theirs < 55


async def test_an_outage_meets_a_kept_control_too_and_is_then_forgotten(backtest):
    assert await backtest(lambda: False) == (0, 0, COUNT)
    assert await backtest(lambda: False) == (0, 0, 0)
    assert await backtest(lambda: True) == (COUNT, COUNT, COUNT)
    assert await backtest(lambda: True, lambda: False) == (COUNT, 0, COUNT)
    assert await backtest(lambda: False) == (0, 0, 0)


@pytest.mark.parametrize(
    ("status", "reason", "said"),
    [
        (400, "shadows_answered_400", {"detail": "open a data source first"}),
        (404, "shadows_answered_404", {"detail": "open a data source first"}),
        (401, "credentials_refused", None),
        (302, "credentials_refused", None),
    ],
)
def test_a_refusal_from_both_shadows_is_named_by_its_status(status, reason, said):
    config, shadows = Config(name="a", primary={"url": NOWHERE}), [Run("1"), Run("1")]
    body = b'{"detail": "open a data source first"}'
    for run in shadows:
        complete(run, Response(status, [("content-type", "application/json")], body), config)
    with pytest.raises(Skip) as skip:
        live_evidence(Run("1", turns=[Turn()], status=200), *shadows, config, mirrored())
    assert (skip.value.reason, skip.value.said) == (reason, said)
    assert against_a_pass({reason: 1}) and "shadow agents" in explain_skip(reason)


@pytest.mark.parametrize(
    ("turn", "opening", "key"),
    [
        (None, ["user: yes", "user: already paid"], "history:live_read"),
        (None, ["user: yes"], "history:lost"),
        (0, ["user: yes", "user: already paid"], "history:lost"),
    ],
)
def test_a_write_of_the_code_that_both_shadows_skip_is_no_lost_history(turn, opening, key):
    tally = EvidenceTally(Policy(), TrafficStatus())
    for id in "12345":
        paid = [Call("pay", {"key": id}, "write", turn=turn)]
        primary = Run(id, turns=[Turn()], calls=paid, opening=["user: yes", "user: paid"])
        shadows = [Run(id, turns=[Turn()], opening=opening) for _ in range(2)]
        tally.add(evidence_of(primary, *shadows, tally.policy))
    verdict = tally.verdict()
    assert [item.key for item in verdict.review if item.kind == "history"] == [key]
    assert verdict.verdict == "wait" and f"accept {key}" in verdict.reason
    assert ("@dryrun.read" in verdict.reason) == (key == "history:live_read")


@pytest.mark.parametrize(
    ("change", "needs_thinking", "sent"),
    [
        ({"system_prompt": "Be kinder."}, False, [False, False]),
        ({"parameters": {"tools": []}}, False, [False, False]),
        ({"parameters": {"max_tokens": 9}}, False, [True, True]),
        ({"system_prompt": "Be kinder."}, True, [False, True, False, True]),
    ],
)
async def test_under_another_prompt_both_sides_go_without_thinking(change, needs_thinking, sent):
    said, thinking_seen = {"type": "text", "text": "Done."}, []

    async def provider(request):
        blocks = (await request.json())["messages"][1]["content"]
        thinking_seen.append(blocks != [said])
        if needs_thinking and blocks == [said]:
            return web.json_response({"type": "error", "error": {"message": "no"}}, status=400)
        reply = {"type": "message", "role": "assistant", "stop_reason": "end_turn"}
        return web.json_response(reply | {"content": [said]})

    thoughts = [{"type": "thinking", "signature": "s"}, {"type": "redacted_thinking", "data": "d"}]
    user = {"role": "user", "content": "hi"}
    messages = [user, {"role": "assistant", "content": [*thoughts, said]}, user]
    asked = {"model": "m", "max_tokens": 99, "system": "Be kind.", "messages": messages}
    body = json.dumps(asked).encode()
    app = web.Application()
    app.router.add_post("/v1/messages", provider)
    async with Server(app) as server, client_session() as session:
        at = {"url": str(server.make_url(""))}
        config = Config(name="a", kind="model", primary=at, candidate=at | change, control=at)
        targets = model_targets(config, session)
        for target in (targets.candidate, targets.control):
            replayed = await target.replay(Envelope("1", Request("POST", "/v1/messages", [], body)))
            assert replayed.run.error is None
    assert thinking_seen == sent


def test_launched_agents_keep_to_a_range_of_ports(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setenv(PORTS_VARIABLE, f"{port}-{port}")
        with pytest.raises(ShadowlaneError, match="0 free of the 1 ports"):
            free_ports(1)
    assert free_ports(1) == [port]


@pytest.mark.parametrize("ports", ["9100", "9-1", "0-5", "1-70000", "a-b"])
def test_what_is_no_range_of_ports_is_refused(monkeypatch, ports):
    monkeypatch.setenv(PORTS_VARIABLE, ports)
    with pytest.raises(ShadowlaneError, match="give a range"):
        free_ports(1)
