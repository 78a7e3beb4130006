import pytest

from shadow_store import Store, recent_skips
from shadow_store.backlog import Ledger
from shadow_store.recent_skips import RecentSkips
from shadowlane.config import Config


@pytest.fixture
async def skips(redis_url, agent_name):
    config = Config(name=agent_name, redis_url=redis_url, primary={"url": "http://127.0.0.1:1"})
    async with Store(config) as store:
        yield RecentSkips(store.link)


def ledger(compared, skipped):
    return Ledger(compared=compared, skipped={"no_primary_run": skipped})


async def test_a_cause_that_took_every_request_ends_with_one_comparison(skips):
    assert await skips.going_on(ledger(0, 5), "p") == {"no_primary_run": 5}
    await skips.note(ledger(0, 5), "p")
    assert await skips.going_on(ledger(0, 5), "p") == {"no_primary_run": 5}
    assert await skips.going_on(ledger(1, 5), "p") == {}


async def test_a_cause_that_takes_one_request_in_ten_outlasts_its_usual_gap(skips):
    for count in range(1, 11):
        await skips.note(ledger(count * 10, count), "p")
    assert await skips.going_on(ledger(115, 10), "p") == {"no_primary_run": 10}
    assert await skips.going_on(ledger(140, 10), "p") == {}


async def test_another_pair_or_an_hour_ends_it_until_the_next_skip(skips, monkeypatch):
    await skips.note(ledger(0, 5), "p")
    assert await skips.going_on(ledger(0, 5), "other") == {}
    assert await skips.going_on(ledger(0, 7), "other") == {"no_primary_run": 2}
    monkeypatch.setattr(recent_skips, "_FORGET_SECONDS", -1)
    assert await skips.going_on(ledger(0, 5), "p") == {}
