import pytest

from shadow_core.replay import Envelope, Handshake, Replayed
from shadow_core.run import Call, Run, Turn
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store
from shadow_worker.door import Door
from shadow_worker.participants import Compared
from shadow_worker.targets import NotReady
from shadowlane.config import Config
from shadowlane.drills.store import Drills
from shadowlane.drills.worker import DrillRunner


class Looping:
    """Stands in for an agent, to see what it is sent."""

    def __init__(self, away=False):
        self.envelopes, self.away = [], away

    async def handshake(self):
        return Handshake("shadow", "v2", "b")

    async def replay(self, envelope, has_room):
        if self.away:
            raise NotReady("away")
        self.envelopes.append(envelope)
        calls = [Call("get", {}, "read", "raised", fault="429")] * 40
        return Replayed(Run(envelope.id, calls=calls, turns=[Turn("m", "p", 60, 40)]))


@pytest.fixture
async def drill(redis_url, agent_name):
    stores = []

    async def run(requests, control=None, share=1, paused=False, **keys):
        agent, candidate = {"url": "http://unused"}, Looping()
        drills = {"share": share, "faults": "get:429", "max_examples": 2}
        keys |= {"name": agent_name, "redis_url": redis_url, "drills": drills}
        keys |= {"control": agent} if control else {}
        stores.append(store := Store(Config(primary=agent, candidate=agent, **keys)))
        await store.status.set_paused(paused, "test")
        driller, door = DrillRunner(store), Door.of(store.config, store)
        for side, target in (("candidate", candidate), ("control", control)):
            if target:
                await door.add(side, target).refresh()
        for number in range(requests):
            envelope = Envelope(f"r{number}", Request("GET", "/"), [Call("get")])
            mirrored = Mirrored(envelope.id, 1.0, envelope.request, Response(200), 0.1)
            compared = Compared(mirrored, envelope, None, None, None, "pair", door)
            await driller.after_comparison(compared)
        return candidate, await Drills(store.link).report("pair"), await store.status.read()

    yield run
    for store in stores:
        await store.close()


async def test_both_sides_get_the_same_faults_on_the_chosen_share(drill):
    control = Looping()
    candidate, report, _ = await drill(200, control, share=0.2)
    assert candidate.envelopes == control.envelopes
    assert 25 <= report.drills["candidate"] == len(candidate.envelopes) <= 55
    assert [example.calls for example in report.examples] == [["get: 429 (40 times)"]] * 2


async def test_the_budget_counts_drills_and_stops_them(drill):
    candidate, _, state = await drill(5, worker={"tokens_per_day": 150})
    assert (len(candidate.envelopes), state.tokens_today) == (2, 200)
    assert state.totals["drills_skipped|budget_spent"] == 3


async def test_a_pause_stops_drills(drill):
    candidate, _, state = await drill(1, paused=True)
    assert (candidate.envelopes, state.totals) == ([], {"drills_skipped|paused": 1})


async def test_a_control_that_is_away_does_not_hide_the_candidates_drill(drill):
    _, report, state = await drill(1, Looping(away=True))
    assert report.drills == {"candidate": 1}
    assert state.totals["drills_skipped|agent_unavailable"] == 1
