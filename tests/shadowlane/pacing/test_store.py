from shadowlane.config import Config, Store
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
