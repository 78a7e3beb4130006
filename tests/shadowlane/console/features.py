"""Puts what the other features keep into the store, with `text` wherever a user's text can be."""

import time

from shadow_core.cases.summary import CasesSummary, Group, SmokeResult
from shadow_core.traffic import Mirrored, Request, Response
from shadowlane.alerts.records import Alert, Failure, Firing
from shadowlane.alerts.store import Alerts
from shadowlane.canary.records import CanaryCheck, Progress, Rollout
from shadowlane.canary.store import Canary
from shadowlane.cases.store import CaseResults
from shadowlane.drills.store import DrillExample, DrillFinding, Drills
from shadowlane.judge.store import JudgedScore, Judgement, Judgements


async def rollout_awaiting_approval(store, text="v2"):
    canary, now = Canary(store.link), time.time()
    checks = [
        CanaryCheck("errors", "5%", "ok", 0.01, 0.012, 2000, 210, "+0.02", 0.0),
        CanaryCheck(f"write:{text}", "5%", "suspect", 0.2, 0.37, 2000, 210, "1.5x", 0.4),
    ]
    stages = store.config.canary.plan()
    planned = Rollout("0123abcd", text, "build", "v1", stages, started_at=now, stage_started_at=now)
    started, transition = planned.after("start", now, text, "the verdict was pass", [])
    await canary.move(None, started, transition)
    await canary.move(started, *started.after("await_approval", now, "", text, checks))
    await canary.set_progress(Progress(started.id, now, 0, 210, "approval", checks))


async def alerts(store, text):
    def fire(watched):
        alert = Alert(
            "verdict", "key", text, "critical", f"Because {text}", link="javascript:alert(1)"
        )
        watched.alerts["id"] = Firing("id", alert, time.time())

    await Alerts(store.link).change_watched(fire)
    failure = Failure(time.time(), "on-call", "slack", text, f"answered 500: {text}", 7, True)
    await Alerts(store.link).count("on-call", "gave_up", failure)


async def set_aside(store, text):
    mirrored = Mirrored("unreadable-run", time.time(), Request("GET", "/"), Response(200), 0.1)
    await store.backlog.publish("another-gateway", 1, [mirrored], {})
    [entry] = await store.backlog.take("worker", 1, 0.01)
    await store.backlog.skip(entry, "corrupt", set_aside=text)


async def judged(store, text, comparison):
    judgements = Judgements(store.link, store.config.judge)
    scored = JudgedScore(comparison, time.time(), text, "build", {"task_completion": 2})
    await judgements.offer("sample", b"{}", 0)
    await judgements.finish("sample", Judgement(scored={"candidate": scored}))


async def cases(store, text, pair, comparison):
    results, group = CaseResults(store.link), Group(text, 2, 10, 7, 0.7, 0.4, 0.89)
    await results.report(CasesSummary(text, time.time(), group, [group], reasons=[text]))
    await results.put_smoke(SmokeResult(text, "", time.time(), False, [text], text, 1.0, 3))
    example = DrillExample(comparison, time.time(), "candidate", [text], [text], [text])
    await Drills(store.link).add(pair, [DrillFinding("loop:refund", text, "loop")], example)


def everything(scene, text, pair, comparison):
    async def work(store):
        await rollout_awaiting_approval(store, text)
        await alerts(store, text)
        await set_aside(store, text)
        await judged(store, text, comparison)
        await cases(store, text, pair, comparison)
        await store.status.set_paused(False, text, text)

    scene.with_store(work)
