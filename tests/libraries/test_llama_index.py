import pytest

from tests.dryrun.frameworks.lab import call
from tests.libraries.every_framework import EveryFramework, WithMcp, texts

SCENARIOS = "llama"


@pytest.fixture
def scenario():
    return "llama.run"


class TestTools(EveryFramework, WithMcp):
    pass


def test_state_that_a_taped_tool_set_is_set_again(lab):
    primary = lab.live("llama.run", call("get_order", order_id="A7"), "done")
    assert lab.shadow(primary, reads=["get_order"]).result == ["done", {"order": "A7"}]


def test_a_tool_that_code_calls_itself_is_stopped(lab):
    primary = lab.live("llama.by_hand")
    shadow = lab.shadow(primary)
    assert [list(each.arguments.values()) for each in primary.calls] == [[x] for x in "ABC"] + [
        ["ann"]
    ]
    assert (len(primary.ledger), shadow.ledger, shadow.result) == (4, [], "sent")


def test_a_handoff_is_a_step_and_the_next_agents_writes_are_stopped(lab):
    replies = call("handoff", to_agent="billing", reason="money"), call("refund", order_id="A")
    primary = lab.live("llama.team", *replies, "done")
    shadow = lab.shadow(primary)
    for run in (primary, shadow):
        assert [(c.tool, c.handoff) for c in run.calls] == [("billing", True), ("refund", False)]
    assert (shadow.ledger, shadow.seen) == ([], primary.seen)


def test_a_sub_agent_has_a_history_of_its_own(lab):
    replies = call("ask_billing", request="refund it"), call("refund", order_id="A"), "ok", "done"
    primary = lab.live("llama.run", *replies)
    shadow = lab.shadow(primary, reads=["ask_billing"])
    assert (shadow.ledger, shadow.seen, shadow.run.tainted) == ([], primary.seen, False)


@pytest.mark.parametrize("kind", ["database", "unnamed", "copied", "buffer", "engine"])
def test_a_replay_starts_from_the_primarys_history_and_leaves_it_alone(lab, kind):
    first = lab.live("llama.chat", "one", kind=kind, says=["first"])
    primary = lab.live("llama.chat", "two", "three", kind=kind, says=["second", "third"])
    shadow = lab.shadow(primary, "own", "last", says=["changed", "third"])
    assert texts(shadow.seen[1]) == ["first", "one", "changed", "own", "third"]
    again = lab.shadow(first)
    assert (again.seen, shadow.run.tainted, again.run.tainted) == (first.seen, False, False)
    later = lab.live("llama.chat", "four", kind=kind, says=["fourth"])
    assert texts(later.seen[0]) == ["first", "one", "second", "two", "third", "three", "fourth"]


def test_removing_history_is_seen_by_the_run(lab):
    lab.live("llama.chat", "one", kind="old", says=["first"])
    primary = lab.live("llama.forget", kind="old")
    assert lab.shadow(primary).result == primary.result == ["one", 1, []]


def test_memory_blocks_come_from_the_tape_but_a_static_one_is_the_candidates(lab):
    for say in ("first", "second"):
        lab.live("llama.long_chat", "ok", say=say)
    primary = lab.live("llama.long_chat", "ok", say="third")
    shadow = lab.shadow(primary, rule="Be kind")
    assert ("flushed" in primary.ledger, shadow.ledger) == (True, [])
    assert "first" in primary.prompts[0].system
    assert shadow.prompts[0].system == primary.prompts[0].system.replace("brief", "kind")
    assert shadow.seen == primary.seen
