import pytest

from tests.dryrun.frameworks.lab import call
from tests.libraries.every_framework import EveryFramework, WithMcp, texts

SCENARIOS = "adk"


@pytest.fixture
def scenario():
    return "adk.run"


class TestTools(EveryFramework, WithMcp):
    pass


def test_state_that_a_taped_tool_set_reaches_the_next_prompt(lab):
    primary = lab.live("adk.run", call("get_order", order_id="A7"), "done")
    assert "Order: A7." in lab.shadow(primary, reads=["get_order"]).prompts[1].system


@pytest.mark.parametrize(
    "transfer", [call("transfer_to_agent", agent_name="billing"), call("escalate")]
)
def test_a_transfer_is_a_handoff_and_the_next_agents_writes_are_stopped(lab, transfer):
    primary = lab.live("adk.run", transfer, call("refund", order_id="A"), "done")
    shadow = lab.shadow(primary)
    for run in (primary, shadow):
        assert [(c.tool, c.handoff) for c in run.calls][-2:] == [
            ("billing", True),
            ("refund", False),
        ]
    assert (shadow.ledger, shadow.seen) == ([], primary.seen)


def test_a_sub_agent_runs_in_shadow_with_its_own_writes_stopped(lab):
    asks = call("ask_billing", request="refund it")
    primary = lab.live("adk.run", asks, call("refund", order_id="A"), "refunded", "done")
    shadow = lab.shadow(primary, asks, call("refund", order_id="B"), "refunded", "done")
    assert (primary.ledger, shadow.ledger) == (["refund A"], [])
    assert (shadow.steps, shadow.run.tainted) == ([("refund", "simulated")], False)


def test_a_write_that_needs_confirming_still_asks(lab):
    shadow = lab.shadow(lab.live("adk.run", "hello"), call("wire", cents=5), "done")
    assert (shadow.ledger, shadow.calls) == ([], [])


def test_a_write_that_needs_confirming_is_compared(lab):
    primary = lab.live("adk.run", call("wire", cents=5), "done")
    assert lab.shadow(primary).differs_from(primary) == []
    dearer = lab.shadow(primary, call("wire", cents=500), "done")
    assert dearer.differs_from(primary) == ["changed_effect:wire:cents"]


def test_a_long_running_tool_is_compared(lab):
    primary = lab.live("adk.long_running", call("open_ticket", cents=5), "done")
    dearer = lab.shadow(primary, call("open_ticket", cents=500), "done")
    assert (dearer.ledger, dearer.differs_from(primary)) == (
        [],
        ["changed_effect:open_ticket:cents"],
    )


def test_code_is_not_executed(lab):
    primary = lab.live("adk.with_code", "```python\nprint(42)\n```", "done")
    shadow = lab.shadow(primary)
    assert (primary.ledger, shadow.ledger, shadow.seen) == (["executed"], [], primary.seen)
    other = lab.shadow(primary, "```python\nprint(7)\n```", "done")
    assert (other.ledger, other.steps) == ([], [("execute_code", "simulated")])


@pytest.mark.parametrize(
    ("kind", "creates_first"), [("memory", False), ("memory", True), ("database", False)]
)
def test_a_replay_starts_from_the_primarys_session_and_leaves_it_alone(lab, kind, creates_first):
    where = {"session_id": f"{kind}{creates_first}", "kind": kind}
    first = lab.live("adk.chat", "one", says=["first"], creates_first=creates_first, **where)
    says = {"says": ["second", "third"], "creates_first": creates_first}
    primary = lab.live("adk.chat", "two", "three", **says, **where)
    shadow, again = lab.shadow(primary, "own", "last"), lab.shadow(first)
    assert texts(shadow.seen[1]) == ["first", "one", "second", "own", "third"]
    assert (shadow.result, again.seen) == (["last"], first.seen)
    assert (shadow.run.tainted, again.run.tainted) == (False, False)
    stored = lab.live("adk.stored", **where)
    assert lab.shadow(stored, delete=True).result == [None, False]
    assert lab.live("adk.stored", **where).result == [6, True]


@pytest.mark.parametrize("before", [[], ["first", "one"]])
@pytest.mark.parametrize("creates_first", [False, True])
def test_a_follow_up_has_the_shadows_own_session(lab, creates_first, before):
    where = {"session_id": f"asks{creates_first}{len(before)}", "creates_first": creates_first}
    if before:
        lab.live("adk.chat", "one", says=["first"], **where)
    primary = lab.live("adk.chat", "two", says=["second"], **where)
    asks = ("own", {}), ("sure?", {"says": ["yes"]}), ("done", {"says": ["do"]})
    seen = texts(lab.followed_up(primary, *asks).seen[0])
    assert seen == [*before, "second", "own", "yes", "sure?", "do"]


def test_a_new_session_has_the_users_state_as_the_primary_saw_it(lab):
    lab.live("adk.chat", "one", session_id="a", says=["hi"], state={"user:plan": "gold"})
    primary = lab.live("adk.chat", "one", session_id="b", says=["hi"])
    assert "Plan: gold." in lab.shadow(primary).prompts[0].system


def test_memory_is_state(lab):
    lab.live("adk.chat", "noted", session_id="tea", says=["I like tea"])
    assert lab.shadow(lab.live("adk.stored", session_id="tea", remember=True)).result == [2, True]
    replies = call("load_memory", query="tea"), "done"
    lab.model.prompts.clear()
    primary = lab._run("live", "adk.run", {}, replies)  # a memory's time differs without dryrun
    shadow = lab.shadow(primary)
    assert "I like tea" in shadow.prompts[1].last
    assert (shadow.seen, shadow.calls) == (primary.seen, [])


def test_artifacts_are_state(lab):
    lab.live("adk.note", text="first")
    primary = lab.live("adk.note", text="second")
    assert lab.shadow(primary, text="own").result == [1, "first", "own"]
    assert lab.live("adk.note").result == b"\xffsecond".hex()
