"""Erasing where the service's own test does not reach: no archive, side stores, and failures."""

import asyncio
import json
import subprocess
import time
import zlib
from dataclasses import asdict

import pytest

from diffing import Theme
from harness.processes import free_port, wait_for
from shadow_core.cases.summary import CaseResult, CasesSummary, Group, SmokeResult
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.embedded import server_command, socket_path
from shadow_store.erasing import Erasure
from shadow_store.status import Pair
from shadow_store.types import TimedSet
from shadowlane.cases.store import CaseResults
from shadowlane.config import Config, Store
from shadowlane.drills.store import DrillExample, DrillFinding, Drills
from shadowlane.erasing import erase
from shadowlane.explain.store import Explanations
from shadowlane.features import Feature
from shadowlane.judge.config import JudgeConfig
from shadowlane.judge.store import JudgedScore, Judgement, Judgements
from shadowlane.verdict.causes import Explanation, Sighting

ANN, BOB = "a" * 24, "b" * 24


def config_in(folder, **settings):
    primary = {"url": "http://127.0.0.1:1"}
    return Config(primary=primary, data_dir=str(folder / "data"), **{"name": "shop"} | settings)


def request(id, conversation):
    return Mirrored(id, 0, Request("POST", "/", [], id.encode()), Response(200), 0, conversation)


def case(folder, name, source):
    path = folder / f"{name}.yaml"
    path.write_text(json.dumps({"source": source, "requests": [{"path": "/chat"}]}))
    return path


def test_a_feature_must_say_how_it_erases():
    class Forgetful(Feature):
        pass

    with pytest.raises(TypeError, match="eraser"):
        Forgetful()


def test_with_no_archive_it_reaches_what_was_set_aside_sent_and_rolled_out(
    tmp_path, redis_url, agent_name
):
    config = config_in(tmp_path, name=agent_name, redis_url=redis_url)
    erasure = Erasure(ANN, [tmp_path])
    old, other = case(tmp_path, "old", {"comparison": "ann-1"}), case(tmp_path, "b", {"note": ANN})

    def total(id):
        return {"finding": {"key": id, "detail": f"said by {id}"}, "examples": [id]}

    async def scenario():
        async with Store(config) as store:
            link = store.link
            await store.backlog.ensure_group()
            await store.backlog.publish("s", 1, [request("ann-1", ANN), request("bob-1", BOB)], {})
            for entry in await store.backlog.take("w", 2, 1):
                await store.backlog.skip(entry, "corrupt", set_aside="unreadable")
            sent = {"candidates": [{"findings": [total("ann-1"), total("bob-1")]}]}
            await link.redis.hset(link.key("backtests"), "b", json.dumps(sent))
            examples = {"errors": [[1, ANN], [1, BOB]], "cost": [[2, ANN]]}
            await link.redis.hset(link.key("canary"), "examples", json.dumps(examples))
            await erase(config, erasure)
            assert [each["id"] for each in await store.backlog.set_aside()] == ["bob-1"]
            sent = (await link.hash("backtests"))["b"]
            assert ("said by ann" in sent, "said by bob" in sent) == (False, True)
            assert json.loads((await link.hash("canary"))["examples"]) == {"errors": [[1, BOB]]}

    asyncio.run(scenario())
    assert erasure.failures == []
    assert (old.exists(), other.exists()) == (False, True)


def test_a_redis_that_is_away_is_named_and_the_files_are_still_erased(tmp_path):
    path, erasure = case(tmp_path, "a", {"conversation": ANN}), Erasure(ANN, [tmp_path])
    url = f"redis://127.0.0.1:{free_port()}"
    asyncio.run(erase(config_in(tmp_path, redis_url=url), erasure))
    assert not path.exists()
    (failure,) = erasure.failures
    assert url in failure


def test_the_embedded_files_lose_a_settled_request_within_the_hour(tmp_path):
    config = config_in(tmp_path)

    def on_disk():
        paths = (tmp_path / "data").glob("appendonlydir/*")
        return subprocess.run(["grep", "-qs", "zebrafish", *paths]).returncode == 0

    async def scenario():
        async with Store(config) as store:
            await store.backlog.ensure_group()
            await store.backlog.publish("s", 1, [request("zebrafish", ANN), request("b", BOB)], {})
            await store.backlog.skip((await store.backlog.take("w", 1, 1))[0], "paused")
            await store.retention.enforce()
            assert on_disk()
            await store.link.redis.set(store.link.key("rewritten"), time.time() - 3601)
            await store.retention.enforce()

    with subprocess.Popen(server_command(config)) as server:
        try:
            wait_for(socket_path(config).exists)
            asyncio.run(scenario())
            wait_for(lambda: not on_disk(), 30)
        finally:
            server.terminate()


def test_it_reaches_drills_themes_scores_explanations_and_results_of_cases(
    tmp_path, redis_url, agent_name
):
    config = config_in(tmp_path, name=agent_name, redis_url=redis_url)
    erasure, pair = Erasure(ANN, [tmp_path]), Pair("v1", "v2", "build", "rules", 0)
    owners = {"ann-1": ANN, "bob-1": BOB}
    judging = JudgeConfig(url="http://127.0.0.1:1", model="unasked")

    async def fill(store):
        link, results = store.link, CaseResults(store.link)
        await TimedSet(link, "pairs").add(pair.id, time.time())
        for id, conversation in owners.items():
            stored = json.dumps({"conversation": conversation, "pair": asdict(pair)})
            await link.redis.hset(link.key("comparisons"), id, zlib.compress(stored.encode()))
            example = DrillExample(id, 0, "candidate", [], [], [])
            await Drills(link).add(pair.id, [DrillFinding("k", "title", "kind")], example)
            score = JudgedScore(id, time.time(), "v2", "build", dict.fromkeys(judging.criteria, 1))
            await Judgements(link, judging).offer(id, b"", 0)
            await Judgements(link, judging).finish(id, Judgement(scored={"primary": score}))
            case(tmp_path, id, {"conversation": conversation})
            await results.put_smoke(SmokeResult(id, "", 0, False))
        cases = [CaseResult(id, "", "", 1, 0) for id in owners]
        await results.report(CasesSummary("v2", 0, Group("", 2, 2, 0, 0, 0, 1), [], cases))
        await store.answers.set_named(pair.id, [Theme("k", "title", 1, 0, [*owners])], b"{}")
        await Explanations(link).add(pair.id, Explanation("k", "changes", ["Ann's prompt"]))
        await Explanations(link).add_sighting(pair.id, Sighting())

    async def shown(store):
        link, results = store.link, CaseResults(store.link)
        return [
            {each.comparison for each in (await Drills(link).report(pair.id)).examples},
            {*(await store.answers.named(pair.id))[0].examples},
            {*(await Judgements(link, judging).quality())[0].worst},
            {each.name for each in await results.smoke()},
            {each.name for each in (await results.reported()).cases},
        ], len(await link.redis.keys(link.key("explain", "*")))

    async def scenario():
        async with Store(config) as store:
            await fill(store)
            assert await shown(store) == ([{*owners}] * 5, 2)
            await erase(config, erasure)
            assert await shown(store) == ([{"bob-1"}] * 5, 0)

    asyncio.run(scenario())
    assert erasure.failures == []
