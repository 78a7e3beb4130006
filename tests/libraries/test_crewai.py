import json
from importlib import metadata

import pytest

from tests.dryrun.frameworks.lab import call as native_call
from tests.libraries.every_framework import EveryFramework

SCENARIOS = "crew"
# Before 1.9, CrewAI reads tool calls out of the model's text.
READS_TEXT = tuple(map(int, metadata.version("crewai").split(".")[:2])) < (1, 9)
DONE = "Thought: I know\nFinal Answer: done" if READS_TEXT else "done"


def call(tool, /, **arguments):
    text = f"Thought: next\nAction: {tool}\nAction Input: {json.dumps(arguments)}"
    return text if READS_TEXT else native_call(tool, **arguments)


@pytest.fixture
def scenario():
    return "crew.run"


class TestTools(EveryFramework):
    call = staticmethod(call)
    done = DONE


def test_every_way_to_call_a_tool_is_stopped_and_recorded_once(lab):
    primary = lab.live("crew.by_hand")
    shadow = lab.shadow(primary)
    assert len(primary.ledger) == len(primary.calls) == 8
    assert primary.calls[5].arguments == {"to": "ann"}
    assert (shadow.ledger, shadow.result) == ([], primary.result)


def test_a_coworker_runs_in_shadow_with_its_own_writes_stopped(lab):
    name = "Delegate work to coworker" if READS_TEXT else "delegate_work_to_coworker"
    asks = call(name, task="refund it", context="late", coworker="billing")
    primary = lab.live("crew.team", asks, call("refund", order_id="A"), DONE, DONE)
    shadow = lab.shadow(primary, asks, call("refund", order_id="B"), DONE, DONE)
    assert (primary.ledger, shadow.ledger) == (["refund A"], [])
    assert shadow.steps == [("refund", "simulated")]


def test_an_mcp_call_is_recorded_once(lab):
    offered = lab.live("crew.with_mcp", DONE).prompts[0]
    words = offered.tools or offered.system.replace(",", " ").split()
    name = next(word for word in words if word.endswith("mcp_refund"))
    # Not compared with a plain process, where crewai 1.15 reports a failure as it disconnects.
    primary = lab._run("live", "crew.with_mcp", {}, (call(name, order_id="A"), DONE))
    assert (primary.ledger, len(primary.calls)) == (["refund A"], 1)
    assert lab.shadow(primary).seen == primary.seen
    shadow = lab.shadow(primary, call(name, order_id="B"), DONE)
    assert (shadow.ledger, shadow.calls[0].source) == ([], "simulated")


def test_a_replay_calls_what_the_primary_called_whatever_the_tool_cache_holds(lab):
    replies = call("get_order", order_id="A"), DONE
    first, second = (lab.live("crew.again", *replies) for _ in range(2))
    for primary in (first, first, second):
        shadow = lab.shadow(primary, reads=["get_order"])
        assert (len(shadow.calls), shadow.ledger) == (len(primary.calls), [])


def test_a_flow_starts_from_the_primarys_state_and_leaves_it_alone(lab):
    first = lab.live("crew.chat", id="c", says=["first"])
    primary = lab.live("crew.chat", id="c", says=["second", "third"])
    shadow, again = lab.shadow(primary, says=["own", "last"]), lab.shadow(first)
    assert (shadow.result, again.result) == (["first", "own", "last"], ["first"])
    assert (shadow.run.tainted, again.run.tainted) == (False, False)
    later = lab.live("crew.chat", id="c", says=["fourth"])
    assert later.result == ["first", "second", "third", "fourth"]


def test_memory_is_state(lab):
    lab.live("crew.remember", fact="likes tea")
    primary = lab.live("crew.remember", fact="likes milk")
    shadow = lab.shadow(primary, fact="own")
    assert (shadow.result, shadow.ledger) == (["likes tea"], [])
    assert sorted(lab.live("crew.remember").result) == ["likes milk", "likes tea"]
