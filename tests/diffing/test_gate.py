import dataclasses
import math
import random
from collections import Counter

import pytest
from hypothesis import given, strategies as st

from diffing.comparing._comparison import compare
from diffing.gate._capture_evidence import evidence_of
from diffing.gate._counts import RequestCounts, observe, tally
from diffing.gate._decide import decide
from diffing.gate._verdict import TrafficStatus
from diffing.stats._betting import FAIL_BETS, PASS_BETS, Below
from harness.gate_traffic import Gate
from shadow_core.config.policy import Policy
from shadow_core.run import Run, RunError, Turn
from tests.diffing.runs import call, policy, run

REFUND = call("refund", id=1)
USUAL, IDLE, EXTRA = run(REFUND), run(), run(REFUND, call("email"))
CHANGED = run(call("refund", id=2))
CRASHED = run(error=RunError("crash"))
UNUSABLE = Run("1", error=RunError("unusable"))
SAME = (USUAL, USUAL, USUAL)


def gate(*traffic, config=None):
    """`traffic` is pairs of a count and a triple of runs."""
    made = Gate(config or policy())
    for count, triple in traffic:
        scenario = evidence_of(*triple, made.policy)
        for _ in range(count):
            made.add(scenario)
    return made


def check(verdict, name):
    return next(each for each in verdict.checks if each.name == name)


def limits(**given_limits):
    return policy(gate={"limits": given_limits})


def test_an_equal_candidate_passes_at_the_minimum_and_waits_before():
    assert gate((200, SAME)).verdict().verdict == "pass"
    early = gate((100, SAME)).verdict()
    assert (early.verdict, early.needed, early.exit_status) == ("wait", 100, 3)


def test_no_evidence_is_wait_even_with_no_minimum():
    assert gate(config=Policy(gate={"min_compared": 0})).verdict().verdict == "wait"


@pytest.mark.parametrize(
    ("bad", "name", "reason"),
    [
        (EXTRA, "extra_effects", "extra email in 25% of conversations"),
        (IDLE, "missing_effects", "missing refund in 25% of conversations with a write"),
        (CHANGED, "changed_effects", "refund: id differs in 25% of conversations with a write"),
        (CRASHED, "errors", "a crash in 25% of conversations"),
    ],
)
def test_a_fail_names_its_finding(bad, name, reason):
    verdict = gate((300, SAME), (100, (USUAL, bad, USUAL))).verdict()
    found = check(verdict, name)
    assert (verdict.verdict, verdict.reason, found.verdict) == ("fail", reason, "fail")
    assert found.limit < found.low < found.estimate == 0.25 < found.high


def test_noise_that_the_control_shares_is_no_excess():
    noisy = gate((1000, SAME), (300, (USUAL, EXTRA, USUAL)), (300, (USUAL, USUAL, EXTRA))).verdict()
    assert (noisy.verdict, check(noisy, "extra_effects").estimate) == ("pass", 0)


def test_a_candidate_that_never_writes_fails_though_writes_are_rare():
    assert gate((960, (IDLE,) * 3), (40, (USUAL, IDLE, USUAL))).verdict().verdict == "fail"


def test_unused_write_tools_wait_and_having_none_is_said_aloud():
    unused = gate((500, (IDLE,) * 3)).verdict()
    assert unused.verdict == "wait"
    assert "has not used one yet" in unused.reason
    none = gate((500, (IDLE,) * 3), config=Policy()).verdict()
    assert (none.verdict, check(none, "extra_effects").verdict) == ("pass", "n/a")
    assert "nothing to measure for missing_effects" in none.reason


def test_conversations_that_fail_on_both_sides_are_named_and_are_no_evidence():
    outage = gate((240, (CRASHED,) * 3)).verdict()
    assert "both failed in 240 of 240 conversations" in outage.reason
    diluted, alone = gate((1000, (CRASHED,) * 3), (300, SAME)), gate((300, SAME))
    assert diluted.verdict().unseen == alone.verdict().unseen
    assert check(diluted.verdict(), "extra_effects").n == 300


def test_an_undeclared_write_counts_for_an_agent_said_to_have_none():
    assert gate((300, (IDLE, USUAL, IDLE)), config=Policy()).verdict().verdict == "fail"


def test_without_a_control_effects_fail_only_on_a_limit_that_the_user_set():
    traffic = (300, (USUAL, EXTRA, None))
    assert "add a control" in gate(traffic).verdict().reason
    assert gate(traffic).verdict().verdict == "wait"
    assert gate(traffic, config=limits(extra_effects=0.05)).verdict().verdict == "fail"
    assert gate((300, (USUAL, USUAL, None))).verdict().verdict == "pass"
    assert gate((300, (USUAL, CRASHED, None))).verdict().verdict == "fail"


@pytest.mark.parametrize("broken", [CRASHED, UNUSABLE])
def test_a_broken_control_neither_hides_a_bad_candidate_nor_fails_a_good_one(broken):
    tolerant = policy(gate={"max_control_errors": 1})
    hidden = gate((700, SAME), (300, (USUAL, IDLE, broken)), config=tolerant)
    assert check(hidden.verdict(), "missing_effects").verdict == "wait"
    elsewhere = gate((400, SAME), (300, (USUAL, IDLE, USUAL)), (300, (USUAL, USUAL, broken)))
    assert elsewhere.verdict().verdict == "fail"
    noisy = gate((400, (USUAL, EXTRA, EXTRA)), (600, (USUAL, EXTRA, broken))).verdict()
    assert noisy.verdict == "wait"
    assert "the control erred in 60%" in noisy.reason


def test_an_outage_that_hits_both_shadows_waits_and_an_absent_control_excuses_no_crash():
    assert gate((300, (USUAL, CRASHED, CRASHED))).verdict().verdict == "wait"
    assert gate((300, (USUAL, CRASHED, UNUSABLE))).verdict().verdict == "fail"


def test_a_rule_that_the_control_breaks_does_not_pay_for_crashes():
    config = policy(rules={"never": "search"})
    breaking, crashing = run(REFUND, call("search")), run(REFUND, error=RunError("crash"))
    noise = (5000, SAME), (200, (USUAL, USUAL, breaking))
    assert gate(*noise, (200, (USUAL, breaking, USUAL)), config=config).verdict().verdict == "pass"
    assert gate(*noise, (200, (USUAL, crashing, USUAL)), config=config).verdict().verdict == "wait"


def test_an_agent_that_only_fails_never_passes():
    assert gate((500, (CRASHED,) * 3), config=Policy()).verdict().verdict == "wait"


def test_a_candidate_that_stops_answering_fails():
    spoken, mute = run(REFUND, answer="Done."), run(REFUND, answer="")
    assert gate((100, (spoken, mute, None))).verdict().reason.startswith("an empty answer in 100%")


@pytest.mark.parametrize("control", [USUAL, None])
@pytest.mark.parametrize(("tokens", "expected"), [(50, "pass"), (112, "pass"), (150, "fail")])
def test_tokens_gate_on_their_ratio(tokens, expected, control):
    verdict = gate((400, (USUAL, run(REFUND, tokens=tokens), control))).verdict()
    assert verdict.verdict == expected
    assert check(verdict, "tokens").estimate == pytest.approx(tokens / 100)


def test_noisy_token_counts_alone_do_not_fail_a_candidate_without_a_control():
    large = run(REFUND, tokens=400)
    assert (
        gate((500, (USUAL, large, None)), (500, (large, USUAL, None))).verdict().verdict == "wait"
    )


def test_unknown_usage_is_not_zero():
    unknown = run(REFUND, tokens=None)
    assert check(gate((300, (USUAL, unknown, USUAL))).verdict(), "tokens").verdict == "n/a"


def test_other_reads_hold_the_pass_and_fail_only_with_a_limit():
    traffic = (300, (USUAL, run(call("get"), REFUND), USUAL))
    held = gate(traffic).verdict()
    assert (held.verdict, check(held, "tools").estimate) == ("wait", 1)
    with_limit = gate(traffic, config=limits(tools=0.5))
    assert with_limit.verdict().reason.startswith("extra call of get")
    assert with_limit.verdict({"extra_call:get"}).verdict == "pass"


def test_accepting_a_finding_rescores_the_past_and_only_that_finding():
    both = run(REFUND, REFUND, call("email"))
    traffic = (200, SAME), (200, (USUAL, EXTRA, USUAL))
    assert gate(*traffic).verdict({"extra_effect:email"}).verdict == "pass"
    masked = gate(*traffic, (200, (USUAL, both, USUAL))).verdict({"extra_effect:email"})
    assert masked.reason.startswith("extra refund")


def test_an_accepted_finding_stops_counting_for_the_control_too():
    twice = run(REFUND, REFUND)
    offset = gate((600, SAME), (300, (USUAL, twice, EXTRA)))
    assert offset.verdict({"extra_effect:email"}).verdict == "fail"


@pytest.mark.parametrize("accepted", [set(), {"extra_effect:email"}, {"extra_effect:refund"}])
def test_fallback_keys_never_turn_a_verdict_into_another_decision(accepted):
    for triple in ((USUAL, run(REFUND, REFUND), EXTRA), (USUAL, EXTRA, USUAL)):
        exact = gate((600, SAME), (300, triple))
        full = gate((600, SAME), (300, triple))
        for count in evidence_of(*triple, full.policy).counts:
            full.counts[count.key] -= 300 * count.amount
            full.counts[count.fallback] += 300 * count.amount
        allowed = {exact.verdict(accepted).verdict} | ({"wait"} if accepted else set())
        assert full.verdict(accepted).verdict in allowed


def test_a_critical_tool_has_a_tighter_limit_and_a_rare_finding_needs_review():
    config = policy({"email": {"critical": True}})
    often = (2900, SAME), (100, (USUAL, EXTRA, USUAL))
    assert check(gate(*often).verdict(), "extra_effects").verdict == "pass"
    assert check(gate(*often, config=config).verdict(), "extra_effects:email").verdict == "fail"
    once = gate((2000, SAME), (1, (USUAL, EXTRA, USUAL)), config=config)
    assert "accept extra_effect:email" in once.verdict().reason
    assert once.verdict({"extra_effect:email"}).verdict == "pass"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"sampled": 1000}, "only 300 of 1,000"),
        ({"seconds_observed": 90}, "observed for 1.5m, and gate.min_duration is 24h"),
        ({"oldest_pending_seconds": 900}, "pending for 15m"),
        ({"seconds_since_compared": 7200}, "no fresh traffic for 2h"),
        ({"problems": ["the control is v6"]}, "the control is v6"),
    ],
)
def test_a_circumstance_holds_back_a_pass_and_never_a_fail(change, reason):
    config = policy(gate={"min_duration": "24h"})
    good, bad = gate((300, SAME), config=config), gate((300, (USUAL, EXTRA, USUAL)), config=config)
    assert good.verdict().verdict == "pass"
    for each in (good, bad):
        each.status = dataclasses.replace(each.status, **change)
    assert (good.verdict().verdict, bad.verdict().verdict) == ("wait", "fail")
    assert reason in good.verdict().reason


def test_a_conversation_counts_once_however_many_of_its_requests_differ():
    triples = [SAME] * 150 + [(USUAL, EXTRA, USUAL)] * 50
    seen = [observe(compare(*triple, policy()), policy()) for triple in triples]
    stored = [RequestCounts.from_json(observation.to_json()) for observation in seen]
    counts = {count.key: count.amount for count in tally(stored)}
    circumstances = TrafficStatus(has_control=True, compared=200)
    verdict = decide(counts, [], set(), circumstances, policy())
    found = check(verdict, "extra_effects")
    assert (verdict.verdict, found.n, found.estimate) == ("wait", 1, 1)


def test_the_estimate_of_traffic_is_enough_when_more_of_the_same_arrives():
    mix = [(80, SAME), (10, (USUAL, EXTRA, USUAL)), (10, (USUAL, USUAL, EXTRA))]
    needed = gate(*((3 * count, triple) for count, triple in mix)).verdict().needed
    for share, expected in ((0.5, "wait"), (1, "pass")):
        hundreds = 3 + math.ceil(share * needed / 100)
        more = gate(*((hundreds * count, triple) for count, triple in mix))
        assert more.verdict().verdict == expected


def test_the_fingerprint_follows_the_diff_rules_and_not_the_limits():
    assert policy().fingerprint() == limits(errors=0.5).fingerprint()
    others = [policy({"refund": {"ignore": "a"}}), policy(rules={"never": "a"}), policy()]
    assert len({each.fingerprint() for each in others}) == 3


@pytest.mark.parametrize("bets", [PASS_BETS, FAIL_BETS])
def test_the_bets_start_with_a_wealth_of_one_and_never_stake_it_all(bets):
    assert sum(share for _, share in bets) == pytest.approx(1)
    assert all(0 < stake < 1 for stake, _ in bets)


@given(st.lists(st.integers(0, 500), min_size=3, max_size=3).filter(any), st.floats(0.001, 0.9))
def test_a_limit_is_shown_exactly_when_it_is_above_the_bound(weights, limit):
    claim = Below(dict(zip((-1, 0, 1), weights, strict=True)), 1, 0.05, PASS_BETS)
    assert claim.bound() >= claim.mean
    if abs(claim.bound() - limit) > 1e-5:
        assert claim.shown(limit) == (claim.bound() < limit)


def test_sharing_a_conversations_weight_never_wins_more_than_its_mean_would():
    rng = random.Random(1)
    shared, averaged = Counter(), Counter()
    for _ in range(300):
        requests = [rng.choice((-1, 0, 0, 0, 1)) for _ in range(rng.randint(1, 6))]
        averaged[sum(requests) / len(requests)] += 1
        for value in requests:
            shared[value] += 1 / len(requests)
    ours, exact = (Below(weights, 1, 0.05, PASS_BETS) for weights in (shared, averaged))
    assert ours.mean == pytest.approx(exact.mean)
    assert ours.bound() >= exact.bound()


@pytest.mark.parametrize("broken", [CRASHED, UNUSABLE])
def test_a_control_that_never_worked_holds_up_nothing_that_fails_without_one(broken):
    config = limits(extra_effects=0.05)
    assert gate((100, (USUAL, EXTRA, broken)), config=config).verdict().verdict == "fail"
    assert gate((100, (USUAL, EXTRA, broken))).verdict().verdict == "wait"
    flaky = gate((50, (USUAL, EXTRA, EXTRA)), (100, (USUAL, EXTRA, broken)), config=config)
    assert flaky.verdict().verdict == "wait"


def test_an_outage_of_both_shadows_does_not_fail_on_the_writes_that_it_lost():
    outage = gate((300, (USUAL, CRASHED, CRASHED)), config=limits(missing_effects=0.1))
    assert outage.verdict().verdict == "wait"


def test_a_failed_model_call_is_an_error_though_the_app_apologised_with_a_200():
    fine = run(answer="Hello.", status=200)
    sorry = Run("1", turns=[Turn(error="HTTP 401")], answer="Sorry.", status=200)
    both = gate((300, (fine, sorry, sorry)), config=Policy()).verdict()
    assert both.verdict == "wait"
    assert both.reason.endswith(
        "100% of comparisons, like the candidate: the last model call fails"
    )
    alone = gate((300, (fine, sorry, fine)), config=Policy()).verdict()
    assert (alone.verdict, alone.reason[:25]) == ("fail", "the last model call fails")


def test_a_control_that_recorded_nothing_excuses_no_missing_write():
    verdict = gate((700, SAME), (300, (USUAL, IDLE, Run("1")))).verdict()
    assert (verdict.verdict, check(verdict, "missing_effects").verdict) == ("wait", "wait")
    assert "the control erred in 30%" in verdict.reason


def test_replays_that_never_make_the_primarys_writes_do_not_pass():
    verdict = gate((500, (USUAL, IDLE, IDLE))).verdict()
    assert verdict.verdict == "wait"
    assert "no candidate could fail it" in verdict.reason


def test_a_field_that_always_differs_does_not_hide_a_wrong_amount():
    primary, control = (run(call("refund", amount=5, at=at)) for at in (1, 2))
    right, wrong = (run(call("refund", amount=amount, at=3)) for amount in (5, 500))
    assert gate((300, (primary, right, control))).verdict().verdict == "pass"
    hidden = gate((300, (primary, wrong, control)))
    assert hidden.verdict().verdict == "wait"
    assert [(item.key, item.candidate) for item in hidden.verdict().review] == [
        ("changed_effect:refund:amount", 1)
    ]
    assert hidden.verdict({"changed_effect:refund:amount"}).verdict == "pass"
    ruled = policy({"refund": {"ignore": "at"}})
    assert gate((300, (primary, wrong, control)), config=ruled).verdict().verdict == "fail"
