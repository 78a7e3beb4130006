"""Each condition, on a real store that the tests fill through the worker's own recording."""

import time
import uuid

import pytest

from diffing.gate._capture_evidence import evidence_of
from shadow_core.replay import Handshake
from shadow_core.run import Blocked, Call, Run, Turn
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store
from shadow_store.status import AgentStatus, Spend, pair_of
from shadow_worker.recordings import Recordings
from shadowlane.alerts._watching import watch
from shadowlane.canary.records import Rollout, Stage
from shadowlane.canary.store import Canary
from shadowlane.judge.store import JudgedScore, Judgement, Judgements
from tests.shadowlane.alerts.rig import config_of


class Pipeline:
    def __init__(self, store):
        self.store, self.sequence = store, 0
        self.handshake = Handshake("shadow", "v8", "build")
        self.pair = pair_of(store.config, "v7", self.handshake, 0)

    async def heartbeat(self, problem=None, alive=600):
        agents = {
            "candidate": AgentStatus(time.time(), self.handshake, problem),
            "control": AgentStatus(time.time(), Handshake("shadow", "v7", "build")),
        }
        await self.store.status.report("worker", alive, agents, self.pair)

    async def publish(self, count=1, at=None):
        request, self.sequence = Request("POST", "/chat"), self.sequence + 1
        entries = [
            Mirrored(uuid.uuid4().hex, at or time.time(), request, Response(200), 1)
            for _ in range(count)
        ]
        await self.store.backlog.publish("gateway", self.sequence, entries, {})
        return await self.store.backlog.take("worker", count, 0)

    async def compare(self, count=1, candidate=(), control=(), blocked=(), tokens=0, at=None):
        config = self.store.config
        for entry in await self.publish(count, at):
            runs = [run(entry.run_id, tools) for tools in ((), candidate, control)]
            runs[1].blocked = list(blocked)
            evidence = evidence_of(*runs, config, entry.mirrored().conversation)
            recording = Recordings(config).of(evidence, entry.mirrored(), self.pair, Spend(tokens))
            await self.store.record(entry, recording)
        return entry.run_id

    async def firing(self, kind):
        return [each.alert for each in await watch(self.store) if each.alert.kind == kind]


def run(run_id, writes):
    calls = [Call("get_order", {}, kind="read")]
    calls += [Call(tool, {"to": "ada@example.com"}, kind="write") for tool in writes]
    return Run(run_id, turns=[Turn()], calls=calls, answer="Done.")


@pytest.fixture
async def pipeline(redis_url, agent_name):
    stores = []

    async def start(stalled_after=0, **keys):
        keys |= {"control": {"url": "http://127.0.0.1:9003"}, "redis_url": redis_url}
        alerts = {"resolve_after": 0, "stalled_after": stalled_after}
        stores.append(Store(config_of(name=agent_name, alerts=alerts, **keys)))
        await stores[-1].backlog.ensure_group()
        started = Pipeline(stores[-1])
        await started.heartbeat()
        return started

    yield start
    for store in stores:
        await store.close()


async def test_a_thousand_equal_divergences_make_one_alert_that_accepting_resolves(pipeline):
    shadowing = await pipeline(tools={"refund": {"kind": "write", "critical": True}})
    latest = await shadowing.compare(1000, candidate=["refund"])
    (alert,) = await shadowing.firing("write_finding")
    assert (alert.title, alert.severity) == ("v8: extra refund", "critical")
    assert "1,000 of 1,000" in alert.detail
    assert alert.link == f"/comparisons/{latest}"
    (verdict,) = await shadowing.firing("verdict")
    assert (verdict.title, verdict.link) == (
        "v8 fails the gate",
        f"/findings?pair={shadowing.pair.id}",
    )

    await shadowing.store.evidence.set_accepted(shadowing.pair.id, alert.facts["finding"], True, "")
    assert await shadowing.firing("write_finding") == []


async def test_a_finding_that_the_control_shares_fires_only_once_it_is_far_more_common(pipeline):
    shadowing = await pipeline()
    await shadowing.compare(3, control=["refund"])
    await shadowing.compare(6, candidate=["refund"])
    assert await shadowing.firing("write_finding") == []
    await shadowing.compare(20, candidate=["refund"])
    assert [alert.severity for alert in await shadowing.firing("write_finding")] == ["warning"]


async def test_a_pass_fires_and_ends_with_a_reset(pipeline):
    limits = {"extra_effects": 0.5, "errors": 0.5, "runaways": 0.5, "answers": 0.5}
    shadowing = await pipeline(gate={"min_compared": 30, "limits": limits})
    await shadowing.compare(5)
    assert await watch(shadowing.store) == []
    await shadowing.compare(60)
    (alert,) = await shadowing.firing("verdict")
    assert (alert.title, alert.severity) == ("v8 passes the gate", "info")
    await shadowing.store.status.reset("someone")
    assert await watch(shadowing.store) == []


async def test_a_blocked_side_effect_fires_without_quoting_its_target(pipeline):
    shadowing = await pipeline()
    await shadowing.compare(blocked=[Blocked("http", "POST https://hooks.example/hunter2")])
    (alert,) = await shadowing.firing("blocked_side_effect")
    assert alert.title == "v8: blocked side effect: http"
    assert b"hunter2" not in alert.to_json()
    assert await shadowing.firing("write_finding") == []


async def test_a_spent_budget_fires(pipeline):
    shadowing = await pipeline(worker={"tokens_per_day": 1000})
    await shadowing.compare(tokens=999)
    assert await shadowing.firing("budget_spent") == []
    await shadowing.compare(tokens=1)
    assert [alert.key for alert in await shadowing.firing("budget_spent")] == ["replays"]


async def test_a_stall_is_one_alert_that_names_its_first_cause(pipeline):
    shadowing = await pipeline()

    async def cause():
        return [alert.detail for alert in await shadowing.firing("pipeline_stalled")]

    assert await cause() == []
    (entry,) = await shadowing.publish()
    time.sleep(0.01)
    assert await cause() == ["1 pending, the oldest for 0 seconds."]
    await shadowing.heartbeat(problem="the candidate is unreachable")
    assert await cause() == ["Replays wait: the candidate is unreachable."]
    await shadowing.heartbeat(alive=-1)
    assert await cause() == ["No worker is running."]
    await shadowing.heartbeat()
    await shadowing.store.backlog.skip(entry, "no_primary_run")
    assert "Every request is skipped, most as no_primary_run" in (await cause())[0]
    await shadowing.compare(at=time.time() - 7200)
    assert await cause() == ["Nothing has been compared for 120 minutes."]
    await shadowing.store.status.set_paused(True, "someone")
    assert await cause() == []


async def test_a_worker_that_is_away_for_a_moment_is_no_stall(pipeline):
    shadowing = await pipeline(stalled_after="5m")
    await shadowing.heartbeat(alive=-1)
    assert await watch(shadowing.store) == []


async def test_a_canary_that_awaits_approval_or_was_rolled_back_fires(pipeline):
    shadowing = await pipeline(canary={"url": "http://127.0.0.1:9004"})
    canary, before = Canary(shadowing.store.link), None
    rollout = Rollout("0a0b0c0d", "v8", "", "v7", [Stage("live", 0.05, 0, 0)])
    titles = []
    for action in ("start", "await_approval", "rollback"):
        rollout, transition = rollout.after(action, time.time(), "shadowlane", "more errors", [])
        assert await canary.move(before, rollout, transition)
        before, firing = rollout, await watch(shadowing.store)
        titles.append([each.alert.title for each in firing])
    assert titles == [[], ["v8 awaits approval"], ["The canary of v8 was rolled back"]]
    assert (firing[0].alert.detail, firing[0].alert.link) == ("more errors", "/canary")


async def test_low_scores_and_a_spent_judge_budget_fire(pipeline):
    judge = {"url": "http://127.0.0.1:9005", "model": "m", "min_scored": 1, "tokens_per_day": 100}
    shadowing = await pipeline(judge=judge)
    judgements = Judgements(shadowing.store.link, shadowing.store.config.judge)
    example = await shadowing.compare()
    scored = JudgedScore(example, time.time(), "v8", "", {"task_completion": 1})
    await shadowing.store.link.redis.zadd(shadowing.store.link.key("judge", "waiting"), {"s": 0})
    assert await judgements.finish("s", Judgement(scored={"candidate": scored}))
    (alert,) = await shadowing.firing("low_quality")
    assert alert.title == "The candidate, v8, scores low on task_completion"
    assert alert.link == f"/examples/{example}"
    assert await judgements.reserve(100)
    assert not await judgements.reserve(1)
    assert [alert.key for alert in await shadowing.firing("budget_spent")] == ["judge"]
