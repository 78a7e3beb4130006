import asyncio

import pytest

import dryrun
from dryrun.runtime._errors import RunStopped
from shadow_core.replay import Fault
from shadow_core.run import Call
from tests.dryrun.runtime.support import caught


@pytest.fixture
def search(lane):
    @dryrun.read
    def search(n: int = 0) -> list[str]:
        return ["found"]

    return search


def attempt(tool, *args):
    try:
        return tool(*args)
    except Exception as error:
        return getattr(error, "status_code", type(error))


@pytest.mark.parametrize(
    ("kind", "seen"),
    [("timeout", TimeoutError), ("429", 429), ("5xx", 503), ("empty", []), ("latency", ["found"])],
)
def test_a_fault_strikes_the_nth_call_only(lane, search, kind, seen):
    faults = [Fault("search", kind, nth=2, seconds=0.01)]
    run = lane.replay(lambda: [attempt(search) for _ in range(3)], faults=faults)
    assert lane.returned == [["found"], seen, ["found"]]
    assert [call.fault for call in run.calls] == [None, kind, None]


def test_latency_delays_a_call_but_not_past_the_deadline(lane, search):
    def script():
        search()
        caught(RunStopped, search)

    run = lane.replay(script, faults=[Fault("*", "latency", seconds=3600)], deadline=1)
    assert run.error.kind == "timeout"
    assert run.seconds >= 1


def test_the_seed_fixes_the_faults_whatever_else_is_called(lane, search):
    other = dryrun.read(lambda: None, name="other")

    def struck(seed, *more):
        def script():
            return [attempt(tool) for _ in range(200) for tool in (*more, search)]

        run = lane.replay(script, faults=[Fault("*", "429", probability=0.3)], seed=seed)
        return [bool(call.fault) for call in run.calls if call.tool == "search"]

    assert struck(1) == struck(1, other) != struck(2)
    assert 40 < sum(struck(1)) < 80


def test_one_of_parallel_spares_a_lone_call_and_fails_one_of_a_group(lane):
    @dryrun.read
    async def fetch(n): ...

    async def script():
        await fetch(0)
        await asyncio.gather(*map(fetch, (1, 2, 3)), return_exceptions=True)

    run = lane.replay(script, faults=[Fault("fetch", "one_of_parallel")])
    assert run.calls[0].outcome == "ok"
    assert sorted(call.outcome for call in run.calls[1:]) == ["ok", "ok", "raised"]


def test_a_write_retried_after_a_timeout_gets_the_recorded_result(lane):
    refund = dryrun.write(lambda: None, name="refund")
    tape, faults = [Call("refund", {}, "write", result="r1")], [Fault("refund", "timeout", nth=1)]
    lane.replay(lambda: [attempt(refund), attempt(refund)], tape, faults=faults)
    assert lane.returned == [TimeoutError, "r1"]


def test_a_fault_for_every_tool_leaves_state_alone(lane):
    history = dryrun.state.load(lambda: ["hello"], name="history")
    lane.replay(history, faults=[Fault("*", "5xx")])
    assert lane.returned == ["hello"]
