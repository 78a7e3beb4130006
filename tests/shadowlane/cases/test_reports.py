"""The reports of cases that the hub keeps."""

import pytest

from shadow_core.cases.summary import CaseResult, CasesSummary, Group
from shadow_store import Store
from shadowlane.cases.store import MAX_REPORTS, CaseResults, for_the_hub
from shadowlane.config import Config
from shadowlane.examples.records import Example, Exchange, example_id
from shadowlane.examples.store import Examples


def summary(at, version="v2", passed=False, **fields):
    case = CaseResult("a", "", "", 1, int(passed), {"quotes a user": 1}, example_id("case", at))
    total = Group("all", 1, 1, int(passed), int(passed), 0, 1)
    return CasesSummary(version, at, total, [], [case], passed=passed, **fields)


@pytest.fixture
def config(redis_url, agent_name):
    return Config(name=agent_name, redis_url=redis_url, primary={"url": "http://unused"})


async def test_a_report_replaces_only_its_like(config):
    others = {"version": "v3"}, {"passed": True}, {"build": "b2"}, {"suite": "other"}
    reports = [summary(1), *(summary(at, **each) for at, each in enumerate(others, 2)), summary(6)]
    ids = [each.cases[0].example for each in reports]
    async with Store(config) as store:
        results, examples = CaseResults(store.link), Examples(store.link)
        await examples.keep(Example(id, "", [Exchange("r", 0)]) for id in ids)
        for each in reports:
            await results.report(for_the_hub(each))
        kept = await results.reports()
        assert [each.at for each in kept] == [6, 5, 4, 3, 2]
        assert [(case.name, case.problems) for case in kept[0].cases] == [("a", {})]
        assert await examples.kept(ids) == {*ids[1:]}
        for at in range(7, 7 + MAX_REPORTS):
            await results.report(summary(at, f"v{at}"))
        assert (len(await results.reports()), await examples.kept(ids)) == (MAX_REPORTS, set())


async def test_the_report_that_a_release_kept_outlasts_the_next_one(config):
    async with Store(config) as store:
        await store.link.redis.set(store.link.key("cases", "reported"), summary(1).to_json())
    async with Store(config, migrating=True) as store:
        await CaseResults(store.link).report(summary(2, "v3", passed=True))
        assert [each.version for each in await CaseResults(store.link).reports()] == ["v3", "v2"]
