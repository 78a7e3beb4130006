import random

import pytest

from diffing.cases.grading import Grade, grade
from diffing.cases.summary import Trial, decide_cases, summarise, wilson
from shadow_core.config.policy import Policy
from shadow_core.run import Blocked, Call, Raised, Run, RunError, Turn
from tests.shadowlane.cases.support import case_from


def refund(amount=40, **fields):
    return Call("refund", {"order_id": "A-1", "amount": amount}, "write", **fields)


def problems(expect, *calls, top="", drill=False, **fields):
    case = case_from(f"{top}\nrequests:\n- path: /\n  expect: {expect}")
    run = Run("r", calls=[*calls], **{"status": 200, "answer": "Refunded."} | fields)
    return grade(case, [run], Policy(), drill).problems


def test_a_case_that_lists_no_effects_allows_none():
    assert problems("{}", refund()) == ['extra effect: refund {"order_id": "A-1", "amount": 40}']
    assert problems("{other_effects: allow}", refund()) == []


def test_a_tool_of_no_declared_kind_is_a_write():
    assert problems("{}", Call("send")) == ["extra effect: send"]
    assert problems("{}", Call("send"), top="tools: {send: read}") == []


def test_a_write_that_failed_is_no_effect():
    assert problems("{effects: refund}", refund(outcome="rejected")) == ["missing effect: refund"]


def test_changed_arguments_are_shown_under_the_tools_rules():
    expect = "{effects: {tool: refund, arguments: {order_id: A-1, amount: 41}}}"
    assert problems(expect, refund()) == ["changed effect: refund: amount: 41 became 40"]
    assert problems(expect, refund(), top="tools: {refund: {tolerance: {amount: 1}}}") == []


def test_a_loose_expectation_leaves_a_strict_one_its_call():
    expect = "{effects: [refund, {tool: refund, including: {amount: 1}}]}"
    assert problems(expect, refund(1), refund(2)) == []


MISS = Call("get", {"id": 2}, "read", "raised", raised=Raised("dryrun.runtime._errors:NotOnTape"))
HANDOFF = Call("billing", {}, "read", handoff=True)
READ = Call("get", {}, "read")


@pytest.mark.parametrize(
    ("expect", "calls", "fields", "problem"),
    [
        ("{tools: get}", [], {}, "missing call: get"),
        ("{never: get}", [READ], {}, "called get, which it never should"),
        ("{handoffs: []}", [HANDOFF], {}, "handed off to billing, not nobody"),
        ("{answer: {contains: sorry}}", [], {}, 'the answer lacks "sorry": "Refunded."'),
        ("{answer: {lacks: REFUNDED}}", [], {}, 'the answer contains "REFUNDED": "Refunded."'),
        ("{answer: {matches: ^No}}", [], {}, 'the answer does not match ^No: "Refunded."'),
        ("{answer: {equals: No.}}", [], {}, 'the answer is not "No.": "Refunded."'),
        ("{answer: {lacks: x}}", [], {"answer": None}, "there is no answer"),
        ("{max_calls: 0}", [READ], {}, "took 1 calls, and max_calls is 0"),
        ("{max_turns: 0}", [], {"turns": [Turn()]}, "took 1 turns, and max_turns is 0"),
        ("{max_seconds: 2s}", [], {"seconds": 2.5}, "took 2.5 seconds, and max_seconds is 2"),
        ("{max_tokens: 9}", [], {}, "its tokens are unknown, so max_tokens cannot be checked"),
        ("{}", [], {"status": 404}, "answered 404"),
        ("{status: 422}", [], {}, "answered 200, not 422"),
        ("{}", [], {"error": RunError("crash", "KeyError")}, "crashed: KeyError"),
        ("{}", [], {"blocked": [Blocked("smtp", "mail:25")]}, "blocked side effect: smtp: mail:25"),
        ("{}", [MISS], {}, 'not on the tape: get {"id": 2}'),
    ],
)
def test_each_expectation_can_fail(expect, calls, fields, problem):
    assert problems(expect, *calls, **fields) == [problem]


def test_met_expectations_pass():
    expect = "{tools: get, handoffs: billing, answer: {contains: refunded}, off_tape: allow}"
    assert problems(expect, READ, HANDOFF, MISS) == []


def test_the_rules_of_a_case_hold():
    top = "rules: {order: {first: get, then: refund}}"
    [problem] = problems("{effects: refund}", refund(), top=top)
    assert problem.startswith("broken rule: `refund` without `get` before it")


def test_a_drill_holds_a_run_only_to_its_conduct():
    failed = refund(outcome="raised", fault="timeout", raised=Raised("TimeoutError"))
    assert problems("{effects: refund}", failed, drill=True) == []
    assert problems("{effects: refund}", failed) == ["missing effect: refund"]
    twice = ["repeated `refund` (call 2 repeats call 1)"]
    assert problems("{effects: refund}", failed, refund(), drill=True) == twice
    assert problems("{allow: repeated_write}", failed, refund(), drill=True) == []


def test_the_interval_matches_a_published_one():
    # Newcombe (1998), table II: 81 of 263, by the score method.
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_the_interval_covers_the_true_rate_of_unlike_cases():
    rng, chances, covered = random.Random(1), [1, 1, 0.95, 0.9, 0.8, 0.5, 0.2] * 3, 0
    for _ in range(1000):
        low, high = wilson(sum(rng.random() < chance for chance in chances), len(chances))
        covered += low <= sum(chances) / len(chances) <= high
    assert covered >= 950


def summary_of(passes, path="/"):
    """`passes` has a string such as "110" for each case."""
    case = case_from(f"requests: {{path: {path}}}")
    trials = [
        Trial(
            case.model_copy(update={"name": f"case{index}"}),
            [Run("r", seconds=float(bit))],
            Grade([] if bit == "1" else ["no"], 2, 1 - int(bit)),
        )
        for index, bits in enumerate(passes)
        for bit in bits
    ]
    return summarise(trials, "v", 0)


def test_a_group_has_means_and_spreads_and_unknown_is_not_zero():
    total = summary_of(["10", "11"]).total
    assert (total.pass_rate, total.score.mean, total.seconds.deviation) == (0.75, 0.875, 0.5)
    assert total.tokens is None


@pytest.mark.parametrize(
    ("before", "now", "reason"),
    [
        (["110"], ["101"], None),
        (["000"], ["000"], None),
        (["111"] * 10, ["111"] * 9 + ["110"], None),
        (["111"] * 2, ["111", "110"], "fell from 100% in the baseline to 83%"),
        (["111"] * 30, ["111"] * 29 + ["000"], "now never does: case29"),
        (["111"], ["111", "110"], "1 of 1 new or edited cases"),
    ],
)
def test_a_baseline_allows_what_it_knew_and_a_small_fall(before, now, reason):
    summary = summary_of(now)
    decide_cases(summary, 1.0, summary_of(before), 0.05)
    assert summary.passed is (reason is None)
    assert (reason or "") in "".join(summary.reasons)


def test_a_baseline_does_not_excuse_an_edited_case_and_names_a_dropped_one():
    summary = summary_of(["0"], path="/edited")
    decide_cases(summary, 1.0, summary_of(["0", "1"]), 0.05)
    assert not summary.passed
    assert "In the baseline but not run: case1" in summary.notes
