import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

import dryrun
from dryrun.runtime._errors import NotOnTape
from dryrun.runtime._process import process
from dryrun.runtime._tool import Answer, Tool
from dryrun.tools._dispatch import call_tool, kind_of
from shadow_core.arguments import ArgumentRules
from shadow_core.replay import ToolPolicy
from shadow_core.run import Call
from tests.dryrun.runtime.support import caught, steps


class AlreadyRefunded(Exception):
    pass


@pytest.fixture
def shop(lane):
    ledger = []

    @dryrun.read
    def status(order: str) -> str:
        return "refunded" if order in ledger else "paid"

    @dryrun.write(impact=lambda amount: f"refunds {amount:.2f} EUR")
    def refund(order: str, amount: float = 120, reason: str = "") -> str:
        if order in ledger:
            raise AlreadyRefunded(order)
        ledger.append(order)
        return f"receipt {len(ledger)}"

    return SimpleNamespace(ledger=ledger, status=status, refund=refund)


def test_a_replay_sees_the_world_as_the_primary_did(lane, shop):
    def script():
        return shop.status("A"), shop.refund("A"), shop.status("A")

    run = lane.replay(script, lane.primary(script))
    assert lane.returned == ("paid", "receipt 1", "refunded")
    assert {call.source for call in run.calls} == {"tape"}
    assert run.calls[1].impact == "refunds 120.00 EUR"
    assert shop.ledger == ["A"]
    assert not run.tainted


def test_a_result_seen_after_a_write_needs_that_write(lane, shop):
    tape = lane.primary(lambda: (shop.status("A"), shop.refund("A"), shop.status("A")))
    lane.replay(lambda: [shop.status("A") for _ in range(3)], tape)
    assert lane.returned == ["paid"] * 3


def test_a_run_that_skips_the_first_read_gets_the_one_after_its_write(lane, shop):
    tape = lane.primary(lambda: (shop.status("A"), shop.refund("A"), shop.status("A")))
    lane.replay(lambda: (shop.refund("A"), shop.status("A")), tape)
    assert lane.returned[1] == "refunded"


def test_a_read_moved_after_another_write_is_still_served(lane, shop):
    tape = lane.primary(lambda: (shop.status("B"), shop.refund("A"), shop.refund("B")))
    lane.replay(lambda: (shop.refund("A"), shop.status("B")), tape)
    assert lane.returned[1] == "paid"


def test_reading_again_to_check_a_write_does_not_get_the_old_answer(lane, shop):
    tape = lane.primary(lambda: (shop.status("A"), shop.refund("A")))
    run = lane.replay(lambda: (shop.status("A"), shop.refund("A"), shop.status("A")), tape)
    assert lane.returned[2] == "refunded"
    assert run.tainted


@pytest.mark.parametrize(("primary", "candidate"), [(0, 0), (1, 0), (0, 1)])
def test_a_live_read_taints_the_run_if_either_side_wrote(lane, shop, primary, candidate):
    tape = lane.primary(lambda: primary and shop.refund("A"))
    run = lane.replay(lambda: (candidate and shop.refund("B"), shop.status("C")), tape)
    assert run.calls[-1].source == "live"
    assert run.tainted == bool(primary or candidate)


def test_identical_reads_get_their_results_in_order_and_then_the_last(lane):
    answers = iter(["queued", "running", "done"])
    poll = dryrun.read(lambda: next(answers), name="poll")
    tape = lane.primary(lambda: [poll() for _ in range(3)])
    lane.replay(lambda: [poll() for _ in range(4)], tape)
    assert lane.returned == ["queued", "running", "done", "done"]


def test_each_recorded_write_answers_once(lane, shop):
    def refund_times(times):
        for _ in range(times):
            with contextlib.suppress(AlreadyRefunded):
                shop.refund("A")

    run = lane.replay(lambda: refund_times(3), lane.primary(lambda: refund_times(2)))
    assert [(call.source, call.outcome) for call in run.calls] == [
        ("tape", "ok"),
        ("tape", "raised"),
        ("simulated", "ok"),
    ]


def test_writes_in_another_order_still_earn_the_reads_after_them(lane, shop):
    tape = lane.primary(lambda: (shop.refund("A"), shop.refund("B"), shop.status("B")))
    run = lane.replay(lambda: (shop.refund("B"), shop.refund("A"), shop.status("B")), tape)
    assert [call.source for call in run.calls] == ["simulated", "tape", "tape"]


def test_parallel_writes_are_served_in_any_order(lane):
    @dryrun.write
    async def book(seat: str) -> str:
        await asyncio.sleep(0)
        return f"booked {seat}"

    async def both(*seats):
        return await asyncio.gather(*map(book, seats))

    lane.replay(lambda: both("2B", "1A"), lane.primary(lambda: both("1A", "2B")))
    assert lane.returned == ["booked 2B", "booked 1A"]


def test_a_default_spelled_out_is_the_same_call(lane, shop):
    tape = lane.primary(lambda: shop.refund("A"))
    run = lane.replay(lambda: shop.refund(amount=120.0, order="A"), tape)
    assert steps(run) == [("refund", "tape")]


def test_the_configs_rules_and_aliases_decide_what_matches(lane, shop):
    tape = [Call("old_refund", {"order": "A", "amount": 120.004, "reason": "x"}, result="taped")]
    rules = ArgumentRules(ignore=["reason"], tolerance={"amount": 0.01})
    tools = {"refund": ToolPolicy(aliases=["old_refund"], rules=rules)}
    calls = lambda: (shop.refund("A", 121), shop.refund("A", reason="y"))  # noqa: E731
    run = lane.replay(calls, tape, tools=tools)
    assert steps(run) == [("refund", "simulated"), ("refund", "tape")]


def test_tape_false_always_runs_the_read(lane, shop):
    tape = lane.primary(lambda: shop.status("A"))
    run = lane.replay(lambda: shop.status("A"), tape, tools={"status": ToolPolicy(tape=False)})
    assert steps(run) == [("status", "live")]


def test_without_live_reads_a_miss_fails(lane, shop):
    run = lane.replay(lambda: caught(NotOnTape, shop.status, "A"), live_reads=False)
    assert run.calls[0].outcome == "raised"


@pytest.mark.parametrize(
    ("code", "config", "on_tape", "kind"),
    [
        (None, None, None, "write"),
        (None, "read", None, "read"),
        ("read", None, None, "read"),
        ("read", "write", None, "write"),
        ("write", "read", None, "write"),
        ("read", "read", "write", "write"),
        (None, "read", "write", "write"),
        (None, "state", None, "state"),
    ],
)
def test_only_a_tool_that_nobody_calls_a_write_can_run(lane, code, config, on_tape, kind):
    tool, ran = Tool("t", code), []

    def script():
        call_tool(tool, {"n": 2}, lambda: ran.append(1))
        return kind_of(tool)

    lane.replay(script, [Call("t", {"n": 1}, on_tape)], tools={"t": ToolPolicy(config)})
    assert lane.returned == kind
    assert bool(ran) == (kind == "read")


def test_no_write_runs_outside_a_run_either(lane, shop):
    lane.become("shadow")
    assert (shop.refund("A"), shop.status("A")) == ("ok", "paid")
    assert process.counters["writes_outside_a_run"] == 1


def test_a_write_inside_a_read_is_replayed_and_held_back(lane, shop):
    @dryrun.read
    def delegate(order):
        return shop.status(order), shop.refund(order)

    tape = lane.primary(lambda: delegate("A"))
    run = lane.replay(lambda: (delegate("A"), delegate("B")), tape)
    assert [call.source for call in run.calls] == [
        *("live", "tape", "tape"),
        *("live", "live", "simulated"),
    ]
    assert shop.ledger == ["A"]


@pytest.mark.parametrize("live_reads", [True, False])
def test_a_sub_agent_always_runs_and_does_not_taint(lane, shop, live_reads):
    delegate = dryrun.read(lambda task: shop.refund("A"), name="delegate")
    tape = lane.primary(lambda: delegate("refund A"))
    run = lane.replay(lambda: delegate("reworded"), tape, live_reads=live_reads)
    assert steps(run) == [("delegate", "live"), ("refund", "tape")]
    assert not run.tainted


def test_a_read_with_a_turn_inside_is_run_again(lane):
    research = dryrun.read(lambda: dryrun.turn(input_tokens=5, output_tokens=1), name="research")
    assert lane.replay(research, lane.primary(research)).tokens == 6


def test_calls_inside_a_served_read_come_along(lane, shop):
    summary = dryrun.read(lambda: shop.status("A").upper(), name="summary")
    run = lane.replay(summary, lane.primary(summary))
    assert steps(run) == [("summary", "tape"), ("status", "tape")]
    assert run.calls[1].parent == 0


def test_calls_inside_a_write_are_not_steps_of_their_own(lane, shop):
    check = dryrun.read(lambda: shop.status("A"), name="check")
    cancel = dryrun.write(lambda: (check(), shop.refund("A")), name="cancel")
    assert steps(lane.primary(cancel)) == [("cancel", "live")]


def test_a_decorated_function_under_a_frameworks_tool_is_recorded_once(lane, shop):
    def script():
        return call_tool(Tool("refund"), {"order": "A"}, lambda: shop.refund("A"))

    assert [(call.tool, call.kind) for call in lane.primary(script).calls] == [("refund", "write")]


def test_a_test_can_answer_calls_itself(lane, shop):
    process.intercept = lambda invocation: Answer("simulated", invocation.arguments["order"] * 2)
    assert shop.refund("A") == "AA"
    assert shop.ledger == []


def test_any_script_replayed_on_its_own_tape_gets_the_same_results_and_writes_nothing(lane, shop):
    scripts = st.lists(st.tuples(st.sampled_from(["status", "refund"]), st.sampled_from("ABC")))

    def play(script):
        results = []
        for tool, order in script:
            try:
                results.append(getattr(shop, tool)(order))
            except AlreadyRefunded as error:
                results.append(repr(error))
        return results

    @given(scripts, scripts)
    def check(script, other):
        shop.ledger.clear()
        tape = lane.primary(lambda: play(script))
        results, written = lane.returned, list(shop.ledger)
        run = lane.replay(lambda: play(script), tape)
        assert lane.returned == results
        assert all(call.source == "tape" for call in run.calls)
        lane.replay(lambda: play(other), tape)
        assert shop.ledger == written

    check()
