import asyncio

import pytest

from shadowlane.config import Config, Store
from shadowlane.pacing.plan import share_to_choose
from shadowlane.pacing.store import Paces


async def test_a_returning_conversation_is_drawn_again_after_an_idle_hour(redis_url, agent_name):
    agent = {"url": "http://127.0.0.1:9"}
    config = Config(name=agent_name, redis_url=redis_url, primary=agent, candidate=agent)
    async with Store(config) as store:
        await store.link.redis.hset(store.link.key("status"), "pair", "p")
        paces = Paces(store.link)
        await paces.set_rate("p", 0)  # as during a fail
        assert not await paces.choose("ann", "1", 0)
        await paces.set_rate("p", 1)
        assert not await paces.choose("ann", "2", 3000)
        assert not await paces.choose("ann", "3", 6000)
        assert await paces.choose("ann", "4", 10_000)
        await paces.set_rate("p", 0)
        assert await paces.choose("ann", "5", 10_100)
        assert not await paces.choose("ann", "6", 20_000)


@pytest.fixture
async def store(redis_url, agent_name):
    agent = {"url": "http://127.0.0.1:9"}
    config = Config(name=agent_name, redis_url=redis_url, primary=agent, candidate=agent)
    async with Store(config) as store:
        await store.link.redis.hset(store.link.key("status"), "pair", "p")
        await Paces(store.link).set_rate("p", 0.5)
        yield store


async def test_the_stored_pace_follows_the_rule_that_simulations_use(store):
    paces, crowd = Paces(store.link), 0
    for number in range(1, 201):
        await paces.choose(f"c{number}", "", number / 4)
        share, crowd = share_to_choose(0.5, crowd, 1 / 4, number)
    stored = await store.link.hash("pair", "p", "pace")
    assert share < 0.2
    assert [float(stored["share"]), float(stored["crowd"])] == pytest.approx([share, crowd])


async def test_requests_that_arrive_together_are_paced_and_share_their_choice(store):
    paces, choices = Paces(store.link), []
    for start in range(0, 400, 20):
        keys = [f"c{number}" for number in range(start, start + 20) for _ in range(2)]
        choices += await asyncio.gather(*(paces.choose(key, "", 1) for key in keys))
    assert choices[::2] == choices[1::2]
    stored = await store.link.hash("pair", "p", "pace")
    assert (int(stored["offered"]), float(stored["crowd"])) == (400, 400)
    assert 40 <= int(stored["chosen"]) == sum(choices[::2]) < 80  # 50, and about 10 of the rest
