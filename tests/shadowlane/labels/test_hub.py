"""Blind review through the hub's API, on a real Redis."""

import asyncio
import json
import time
from dataclasses import replace

import httpx
import pytest

from diffing import evidence_of
from shadow_core.replay import Handshake
from shadow_core.run import Call, Run, Turn
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store
from shadow_store._retention import Retention
from shadow_store.status import AgentStatus, Spend, pair_of
from shadow_worker._housekeeping import close_idle_conversations
from shadow_worker.recordings import Recordings
from shadowlane.config import Config
from shadowlane.hub.app import create_app
from shadowlane.hub.search import ComparisonIndex
from shadowlane.review.labels import sampling
from shadowlane.review.labels.store import Labels
from shadowlane.review.labels.worker import PairKeeper

AGENT = {"url": "http://127.0.0.1:1"}
OLD, NEW = "Your order left on Monday.", "I cannot help with that, so ask somebody else."


def run(answer, *calls):
    return Run("", turns=[Turn(text=answer)], calls=[*calls], answer=answer, status=200)


class Hub:
    def __init__(self, config):
        self.config, self.store, self.sent = config, Store(config), 0
        self.pair = pair_of(config, "v1", Handshake("shadow", "v2", "b"), 0)
        self.app = create_app(config)
        self.app.state.store, self.app.state.index = self.store, ComparisonIndex(self.store)
        transport = httpx.ASGITransport(self.app)
        self.client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    async def record(self, count, candidate=None, primary=None, conversation=None):
        store, versions = self.store, {"primary": "v1", "candidate": "v2", "control": "v1"}
        agents = {
            s: AgentStatus(time.time(), Handshake("shadow", v, "b")) for s, v in versions.items()
        }
        await store.backlog.ensure_group()
        await store.status.report("worker", 3600, agents, self.pair)
        requests = []
        for number in range(self.sent, self.sent + count):
            request = Request("POST", "/", [], json.dumps({"message": f"Ask {number}"}).encode())
            requests.append(Mirrored(f"run-{number}", time.time(), request, Response(200), 1))
            requests[-1].conversation = conversation
        self.sent += count
        await store.backlog.publish("gateway", self.sent, requests, {})
        for entry in await store.backlog.take("worker", count, 0.01):
            usual = primary or run(OLD)
            runs = usual, candidate or run(NEW), replace(usual)
            for each, version in zip(runs, versions.values(), strict=True):
                each.id, each.version = entry.run_id, version
            mirrored = entry.mirrored()
            evidence = evidence_of(*runs, self.config, conversation, mirrored.request)
            recording = Recordings(self.config).of(evidence, mirrored, self.pair, Spend())
            await store.record(entry, recording)
            await PairKeeper(store).offer(evidence, self.pair.id, recording.record)
        await store.answers.fold()

    async def get(self, path, **query):
        reply = (await self.client.get(path, params=query)).raise_for_status()
        return reply.json() if reply.status_code == 200 else None

    async def next(self, **query):
        return await self.get("/v1/review/next", **query)

    async def send(self, id, better, **more):
        reply = await self.client.post(
            "/v1/review/labels", json={"id": id, "better": better} | more
        )
        return reply.raise_for_status().json()

    async def prefer(self, word, most=100, **query):
        """Label until none is needed, for the side that shows `word`. Answers with the pairs."""
        seen = []
        while len(seen) < most and (pair := await self.next(**query)):
            await self.send(pair["id"], "a" if word in str(pair["a"]) else "b")
            seen.append(pair)
        return seen

    async def exported(self):
        text = (await self.client.get("/v1/review/labels")).raise_for_status().text
        return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
async def start(redis_url, agent_name):
    hubs = []

    def start(**more):
        sides = dict.fromkeys(("primary", "candidate", "control"), AGENT)
        hubs.append(Hub(Config(name=agent_name, redis_url=redis_url, **sides, **more)))
        return hubs[-1]

    yield start
    for hub in hubs:
        await hub.store.close()
        hub.app.state.index.close()


async def test_labels_release_the_hold_on_answers_and_survive_a_restart(start):
    hub = start()
    await hub.record(200)
    assert [item["key"] for item in (await hub.get("/v1/review"))["items"]] == ["answers"]
    assert len(await hub.prefer("cannot")) == 10
    verdict = await start().get("/v1/verdict")
    assert (verdict["verdict"], verdict["better"], verdict["labels_needed"]) == ("pass", True, None)
    assert await hub.next(more=True)
    metrics = (await hub.client.get("/metrics")).text
    assert f'shadowlane_labels{{agent="{hub.config.name}",result="better"}} 10' in metrics


async def test_a_worse_candidate_fails_and_its_pairs_become_cases_past_retention(start):
    hub = start(retention={"max_bytes": "2MiB"})
    await hub.record(30)
    seen = await hub.prefer("Monday")
    assert (await hub.get("/v1/verdict"))["verdict"] == "fail"
    await hub.store.link.redis.delete(hub.store.link.key("comparisons"))
    assert len((await hub.get("/v1/cases", label="worse"))["files"]) == len(seen) <= 10
    first = (await hub.exported())[0]
    assert (first["format"], first["candidate_is"], first["evidence"]) == (1, "worse", True)
    assert first["continuations"]["candidate"]["answer"] == NEW


async def test_nothing_tells_the_sides_apart(start):
    hub = start()
    login = Call("dryrun.user", {}, "state", result="ann")
    real = Call("refund", {"amount": 5}, "write", result="receipt-7", seconds=2)
    simulated = Call("refund", {"amount": 5}, "write", result="made up", source="simulated")
    await hub.record(40, run(NEW, simulated), run(OLD, login, real, Call("card", parent=1)))
    pairs = [await hub.next() for _ in range(40)]
    assert 5 < sum(pair["a"]["answer"] == NEW for pair in pairs) < 35
    assert all(pair["a"]["calls"] == pair["b"]["calls"] != [] for pair in pairs)
    assert not any(word in str(pairs) for word in ("v1", "v2", "run-", "candidate", "primary"))
    assert await hub.exported() == []


async def test_a_line_that_ends_like_a_versions_name_is_shown(start):
    hub = start()
    await hub.record(5, run("Upgrade to: v2"))
    assert "Upgrade to: v2" in str(await hub.next())


async def test_a_pool_is_a_sample_of_all_the_traffic_that_differs(start, monkeypatch):
    monkeypatch.setattr(sampling, "_POOL", 40)
    hub = start()
    await hub.record(20, run(OLD))
    await hub.record(160)
    labels = Labels(hub.store.link)
    kept = [await labels.pools.kept(id) for id in await labels.pools.ready(hub.pair.id, "answers")]
    numbers = [int(each.id.removeprefix("run-")) for each in kept]
    assert len(numbers) == 40
    assert 20 <= min(numbers) < 70 < 130 < max(numbers)


async def test_people_get_their_own_pairs_and_a_skip_goes_to_another(start):
    hub = start()
    await hub.record(20)
    pairs = await asyncio.gather(*(hub.next(by=name) for name in "abcde"))
    assert len({pair["id"] for pair in pairs}) == 5
    assert (await hub.next(by="a"))["id"] == pairs[0]["id"]
    await hub.send(pairs[0]["id"], "skip", by="a")
    assert (await hub.next(by="a"))["id"] != pairs[0]["id"]
    assert (await hub.next(by="f"))["id"] == pairs[0]["id"]


async def test_a_pair_counts_once_and_can_be_undone(start):
    hub = start()
    await hub.record(20)
    id = (await hub.next(by="ada"))["id"]
    assert [(await hub.send(id, "same", by=by))["evidence"] for by in ("ada", "ada", "bo")] == [
        *(True, True, False)
    ]
    assert (await hub.next(by="ada"))["labelled"] == 1
    (await hub.client.delete(f"/v1/review/labels/{id}")).raise_for_status()
    assert (await hub.next(by="ada"))["labelled"] == 0


async def test_an_undo_leaves_another_persons_label_alone(start):
    hub = start()
    await hub.record(20)
    id = (await hub.next(by="ada"))["id"]
    await hub.send(id, "skip", by="ada")
    await hub.send((await hub.next(by="bo"))["id"], "same", by="bo")
    late = await hub.send(id, "a", by="cy")
    for undone, by in [(id, "ada"), (id, "cy"), (late["id"], "cy")]:
        (await hub.client.delete(f"/v1/review/labels/{undone}?by={by}")).raise_for_status()
    assert [(each["id"], each["by"]) for each in await hub.exported()] == [(id, "bo")]


async def test_kept_pairs_count_toward_the_limit_on_bytes(start):
    hub = start(retention={"max_bytes": "64KiB"})
    await hub.record(150)
    link = hub.store.link
    await Retention(link).enforce()
    kept = sum(map(len, await link.redis.hvals(link.key("review", "kept"))))
    comparisons = int(await link.redis.hget(link.key("sizes"), "comparisons"))
    assert 0 < kept < comparisons <= 64 * 1024 - kept


async def test_labels_on_picked_examples_are_only_notes(start):
    hub = start()
    await hub.record(20)
    for number in range(20):
        assert not (await hub.send(f"run-{number}", "a", note="bad"))["evidence"]
    assert (await hub.get("/v1/verdict"))["verdict"] == "wait"
    assert {(each["note"], each["evidence"]) for each in await hub.exported()} == {("bad", False)}
    assert "as a note" in (await hub.client.get("/comparisons/run-3")).text
    for body, status in [({"id": "none", "better": "a"}, 404), ({"id": "x", "better": "c"}, 422)]:
        assert (await hub.client.post("/v1/review/labels", json=body)).status_code == status


async def test_labels_vouch_for_a_rare_write_among_many_answers(start):
    hub = start()
    logs = Call("log", {}, "write")
    await hub.record(190, run(NEW, logs), run(OLD, logs))
    await hub.record(14, run(NEW, logs, Call("email", {}, "write")), run(OLD, logs))
    assert "extra_effect:email" in (await hub.get("/v1/verdict"))["labels_for"]
    assert len(await hub.prefer("cannot")) <= 20
    verdict = await hub.get("/v1/verdict")
    assert (verdict["verdict"], verdict["labels_for"]) == ("pass", []), verdict["reason"]


async def test_a_conversation_gives_one_pair_once_it_is_idle_and_can_be_erased(start):
    hub = start(worker={"conversation_idle": 1})
    await hub.record(2, run(OLD), conversation="c1")
    await hub.record(3, conversation="c1")
    assert await hub.next() is None
    await asyncio.sleep(1.1)
    await close_idle_conversations(hub.store)
    [pair] = await hub.prefer("Monday")
    assert [each["text"] for each in pair["history"][:2]] == ["Ask 0", OLD]
    assert await Labels(hub.store.link).erase("c1") == 1
    assert (await hub.exported(), await Labels(hub.store.link).pools.kept(pair["id"])) == ([], None)


async def test_a_pairs_text_goes_with_retention_and_its_label_stays(start):
    hub = start(retention={"max_age": 0.01})
    await hub.record(5)
    await hub.prefer("Monday", most=1)
    await asyncio.sleep(0.02)
    await PairKeeper(hub.store).tidy()
    [label] = await hub.exported()
    assert (label["candidate_is"], "request" in label, await hub.next()) == ("worse", False, None)
