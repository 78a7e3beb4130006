"""A pass accounts for every change: the rule, the bounds of an accept, and what is spent."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

from diffing import ReviewItem, Scope, evidence_of, read_accepts
from shadow_core.run import Call, Run, RunError, Turn
from tests.diffing.runs import call, policy, run
from tests.diffing.test_gate import (
    CRASHED,
    EXTRA,
    IDLE,
    REFUND,
    SAME,
    UNUSABLE,
    USUAL,
    check,
    gate,
    limits,
)

AMOUNT = "changed_effect:refund:amount"
READS = run(call("search"), REFUND)


def listed(made, accepts=frozenset()):
    return [item.key for item in made.verdict(accepts).review]


def all_accepted(made):
    return {item.accept for item in made.verdict().review}


def add(made, count, triple):
    for each in [evidence_of(*triple, made.policy)] * count:
        made.add(each)


def paying(candidate, control=20):
    return tuple(run(call("refund", amount=each)) for each in (20, candidate, control))


def spending(tokens=100, cost=None, seconds=None, calls=(REFUND,)):
    turn = Turn(input_tokens=tokens, output_tokens=0, cost=cost)
    return Run("1", turns=[turn], calls=[*calls], seconds=seconds)


@pytest.mark.parametrize(
    ("usual", "other", "key"),
    [
        (run(call("get", id=1), REFUND), run(call("get", id=2), REFUND), "changed_call:get:id"),
        (READS, USUAL, "missing_call:search"),
        (run(REFUND, answer="Done."), run(REFUND, answer=""), "empty_answer"),
        (USUAL, CRASHED, "error:crash"),
        (USUAL, run(call("refund", id=2)), "changed_effect:refund:id"),
    ],
)
def test_one_sighting_holds_a_steady_agent_until_the_control_shows_it_too(usual, other, key):
    made = gate((1000, (usual,) * 3), (1, (usual, other, usual)))
    verdict = made.verdict()
    assert (verdict.verdict, verdict.held, listed(made)) == ("wait", True, [key])
    assert verdict.review[0].examples == ["1"]
    assert made.verdict(all_accepted(made)).verdict == "pass"
    add(made, 1, (usual, usual, other))
    assert made.verdict().verdict == "pass"


def test_noise_in_reads_excuses_a_rare_read_but_no_write():
    noise = (1000, SAME), (50, (USUAL, READS, USUAL)), (50, (USUAL, USUAL, READS))
    other_read, wrong = run(call("get"), REFUND), run(call("refund", id=2))
    assert gate(*noise, (1, (USUAL, other_read, USUAL))).verdict().verdict == "pass"
    assert listed(gate(*noise, (5, (USUAL, other_read, USUAL)))) == ["extra_call:get"]
    assert listed(gate(*noise, (1, (USUAL, wrong, USUAL)))) == ["changed_effect:refund:id"]


def test_noise_of_a_cent_does_not_hide_amounts_a_hundred_times_too_large():
    noise = (4000, paying(20)), (400, paying(20.01)), (400, paying(20, 20.01))
    assert gate(*noise).verdict().verdict == "pass"
    assert listed(gate(*noise, (8, paying(2000)))) == [AMOUNT]


@pytest.mark.parametrize("broken", [CRASHED, UNUSABLE])
def test_what_always_differs_holds_nothing_where_the_control_broke(broken):
    primary, ours, theirs = (run(call("refund", at=at)) for at in (1000, 1001, 1002))
    made = gate((1000, (primary, ours, theirs)), (3, (primary, ours, broken)))
    assert made.verdict().verdict == "pass"
    assert listed(gate((1000, SAME), (1, (USUAL, EXTRA, broken)))) == ["extra_effect:email"]


def test_a_finding_in_a_conversation_that_is_still_open_holds_the_pass():
    made = gate((300, SAME))
    made.add(evidence_of(USUAL, READS, USUAL, made.policy, "open"))
    assert listed(made) == ["extra_call:search"]


def test_an_agent_that_crashes_alike_on_every_side_passes():
    rng, made = random.Random(1), gate()
    for _ in range(4000):
        add(made, 1, [CRASHED if rng.random() < 0.03 else USUAL for _ in range(3)])
    verdict = made.verdict()
    assert verdict.verdict == "pass"
    lost = made.totals["missing_effect:refund"]
    assert lost.control > 0.7 * lost.candidate
    assert check(verdict, "tools").low < 0 < check(verdict, "tools").high


def test_an_outage_of_both_shadows_is_not_offered_for_an_accept():
    assert "error:crash" not in listed(gate((300, (USUAL, CRASHED, CRASHED))))


def test_crashes_that_only_the_shadows_have_do_not_pass():
    traffic = (4000, SAME), (120, (USUAL, CRASHED, USUAL)), (120, (USUAL, USUAL, CRASHED))
    assert gate(*traffic).verdict().verdict == "wait"


@pytest.mark.parametrize(
    ("later", "verdict"), [(20.02, "pass"), (2000, "wait"), (19.99, "wait"), (22, "wait")]
)
def test_an_accept_covers_the_direction_and_size_that_were_seen(later, verdict):
    made = gate((300, paying(20.01)))
    accepts = all_accepted(made)
    add(made, 1, paying(later))
    assert made.verdict(accepts).verdict == verdict
    again = {item.accept for item in made.verdict(accepts).review}
    assert made.verdict(again or accepts).verdict == "pass"


@pytest.mark.parametrize(("later", "verdict"), [(15, "pass"), (150, "wait")])
def test_an_accept_covers_the_rate_that_was_seen(later, verdict):
    made = gate((285, SAME), (15, (USUAL, EXTRA, USUAL)))
    accepts = all_accepted(made)
    add(made, 300 - later, SAME)
    add(made, later, (USUAL, EXTRA, USUAL))
    assert made.verdict(accepts).verdict == verdict


def test_an_accept_of_skips_covers_their_rate():
    made = gate((1000, SAME))
    made.status.skipped, made.status.sampled = {"too_large": 100}, 1100
    accepts = all_accepted(made)
    assert made.verdict(accepts).verdict == "pass"
    made.status.skipped, made.status.sampled = {"too_large": 1000}, 2000
    assert (made.verdict(accepts).verdict, listed(made, accepts)) == ("wait", ["skipped:too_large"])


def test_an_accept_of_an_item_covers_only_its_parts():
    made = gate((300, SAME))
    made.status.review = [ReviewItem("untested:refund", "changed code", parts=["a", "b"])]
    accepts = all_accepted(made)
    for parts, verdict in ((["a"], "pass"), (["a", "c"], "wait")):
        made.status.review[0].parts = parts
        assert made.verdict(accepts).verdict == verdict


def test_a_write_that_the_candidate_never_makes_stays_on_the_list():
    made = gate((300, (USUAL, IDLE, USUAL)))
    assert made.verdict().verdict == "fail"
    assert listed(made) == ["missing_effect:refund", "unexercised:refund"]
    assert listed(made, {"missing_effect:refund"}) == ["unexercised:refund"]
    verdict = made.verdict(all_accepted(made))
    assert verdict.verdict == "pass"
    assert "The candidate made no write with email, refund." in verdict.unseen


def test_a_pass_names_the_fields_of_writes_that_the_config_leaves_out():
    verdict = gate(
        (300, SAME), config=policy({"refund": {"ignore": "id", "kind": "write"}})
    ).verdict()
    assert "The config leaves out id in the writes of refund." in verdict.unseen


def test_one_sitting_releases_everything_that_a_deliberate_change_holds():
    usual = spending(cost=0.01, calls=[call("get"), call("refund", amount=20)])
    new = spending(500, 0.2, calls=[call("search"), call("refund", amount=21), call("email")])
    made = gate((300, (usual, new, usual)))
    assert made.verdict().verdict == "fail"
    assert made.verdict(all_accepted(made)).verdict == "pass"


def test_a_dearer_candidate_fails_at_its_true_ratio_and_an_accept_covers_that_ratio():
    usual = spending(cost=0.01)
    made = gate((300, (usual, spending(cost=0.17), usual)))
    cost = check(made.verdict(), "cost")
    assert (cost.verdict, cost.estimate) == ("fail", pytest.approx(17))
    accepts = all_accepted(made)
    assert made.verdict(accepts).verdict == "pass"
    add(made, 300, (usual, spending(cost=1), usual))
    assert listed(made, accepts) == ["higher:cost"]


def test_a_few_very_dear_requests_hold_the_pass():
    usual = spending(cost=0.01)
    made = gate((980, (usual,) * 3), (20, (usual, spending(cost=1), usual)))
    assert (made.verdict().verdict, listed(made)) == ("wait", ["higher:cost"])


@pytest.mark.parametrize("tokens", [160, 500])
def test_cost_decides_in_place_of_tokens_unless_their_limit_is_set(tokens):
    usual = spending(cost=0.01)
    traffic = (300, (usual, spending(tokens, 0.001), spending(cost=0.02)))
    verdict = gate(traffic).verdict()
    assert (verdict.verdict, check(verdict, "cost").estimate) == ("pass", pytest.approx(0.05))
    assert 0 <= check(verdict, "cost").low <= 0.05 <= check(verdict, "cost").high
    assert gate(traffic, config=limits(tokens=1.25)).verdict().verdict == "fail"


def test_tokens_decide_where_the_candidates_price_is_unknown():
    usual = spending(cost=0.01)
    verdict = gate((300, (usual, spending(), usual))).verdict()
    assert verdict.verdict == "pass"
    assert any("tokens stand in" in line for line in verdict.unseen)
    assert gate((300, (usual, spending(160), usual))).verdict().verdict == "fail"


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [
        ((1, 2, 1), "fail"),
        ((0.02, 1.5, 0.02), "fail"),
        ((0.005, 0.1, 0.005), "pass"),
        ((1, 6, 6), "pass"),
    ],
)
def test_latency_has_a_limit_that_jitter_and_load_do_not_reach(seconds, verdict):
    assert gate((300, [spending(seconds=each) for each in seconds])).verdict().verdict == verdict


def stalling(seconds, stalled):
    return replace(spending(seconds=seconds), stalled=stalled)


@pytest.mark.parametrize(
    ("primary", "candidate", "control", "verdict"),
    [
        (0.05, (1.8, 1.7), (1.0, 0.9), "pass"),
        (0.05, (3.0, 2.9), None, "pass"),
        (4.0, (4.1, 0.0), (4.5, 3.5), "pass"),  # the control stalled while its model was at work
        (0.05, (2.5, 1.0), (1.0, 1.0), "fail"),
        (4.0, (9.0, 1.0), (4.0, 0.0), "fail"),
    ],
)
def test_a_wait_for_the_cpu_is_no_latency(primary, candidate, control, verdict):
    runs = spending(seconds=primary), stalling(*candidate), control and stalling(*control)
    found = gate((300, runs)).verdict()
    assert found.verdict == verdict
    assert any("for a CPU" in line for line in found.unseen) == bool(candidate[1])


def test_hiccups_beside_runs_of_a_few_milliseconds_hold_nothing():
    quick, late = spending(seconds=0.01), spending(seconds=0.35)
    assert gate((200, (quick,) * 3), (100, (quick, late, quick))).verdict().verdict == "pass"


def test_a_call_that_the_tape_answered_counts_for_the_time_that_it_took_the_primary():
    live = Call("get", {}, seconds=4)
    primary = spending(seconds=5, calls=[live, REFUND])
    taped = spending(seconds=1, calls=[replace(live, source="tape", seconds=0), REFUND])
    verdict = gate((300, (primary, primary, taped))).verdict()
    assert (verdict.verdict, check(verdict, "latency").estimate) == ("pass", 1)


def test_an_absurd_duration_cannot_overflow_a_count():
    absurd = replace(spending(seconds=1e300), error=RunError("timeout"))
    counts = evidence_of(spending(seconds=1), absurd, None, policy()).counts
    assert max(count.amount for count in counts) < 2**50


@given(
    st.floats(0, 1),
    st.lists(st.sampled_from(["up=1.02", "up=100", "down=1e+09", "amount:a.*=50", "other=1"])),
    st.lists(st.text(), max_size=3),
)
def test_an_accepts_bounds_survive_being_written_down(rate, sizes, parts):
    scope = Scope.of(rate, sizes, parts)
    assert read_accepts([f"a:b@{scope}"]) == {"a:b": scope}
    assert scope.covers(scope, 1000)


@pytest.mark.parametrize("typed", ["a@rate=", "a@rate=x", "a@up=2", "a@rate=1,up", "a@rate=nan"])
def test_bounds_that_cannot_be_read_accept_nothing(typed):
    assert "a" not in read_accepts([typed])
