"""What a conversation adds to the counts, and which requests add nothing."""

import random
from dataclasses import replace

import pytest

from diffing import EvidenceTally, TrafficStatus, evidence_of, rank, tally
from diffing.gate._evidence import share_evidence
from diffing.gate._scores import Showing
from shadow_core.run import Run, RunError, Turn
from shadow_core.traffic import Request
from tests.diffing.runs import call, diff, keys, policy, run
from tests.diffing.test_gate import CRASHED, EXTRA, IDLE, REFUND, SAME, USUAL, check, gate, limits


def conversations(*kinds):
    """Each kind is a count and the triples of one conversation."""
    made = EvidenceTally(policy(), TrafficStatus(write_tools=["refund"]))
    for count, triples in kinds:
        evidence = [evidence_of(*triple, made.policy, "key") for triple in triples]
        for _ in range(count):
            for each in evidence:
                made.add(each)
            made.close_conversations()
    return made


def test_a_key_gives_the_exact_score_whatever_is_accepted():
    rng = random.Random(1)
    groups = ["", "", "a", "b", "a,b", "c"]
    for _ in range(500):
        requests = [
            (rng.choice(groups), rng.choice([*groups, "!", "?"])) for _ in range(rng.randint(1, 12))
        ]
        showing, accepted = Showing(), set(rng.sample("abc", rng.randint(0, 2)))
        for sides in requests:
            showing.add(*sides)
        shows = [
            [bool({*side.split(",")} - {"", "!", "?"} - accepted) for side in each]
            for each in requests
        ]
        excess = sum(ours - theirs for ours, theirs in shows)
        suspect = sum(theirs == "?" for _, theirs in requests)
        entry = (*showing.written().split("|"), 1)
        read = share_evidence([entry], accepted, rescored=False, uncontrolled_fails=True)
        assert read.to_pass == {max(-1, min(1, excess)): 1}
        assert read.to_fail == {max(-1, min(1, excess - suspect)): 1}
        assert read.candidate == any(ours for ours, _ in shows)


def test_a_printed_share_is_of_conversations_and_accepting_rescores_long_ones():
    made = conversations((210, [SAME]), (90, [*[SAME] * 19, (USUAL, EXTRA, USUAL)]))
    assert made.verdict().reason == "extra email in 30% of conversations"
    assert made.verdict({"extra_effect:email"}).verdict == "pass"


def test_a_fail_behind_noise_says_how_often_the_candidate_was_worse():
    noisy = [(USUAL, EXTRA, EXTRA), (USUAL, EXTRA, USUAL)]
    assert conversations((100, noisy)).verdict().reason == (
        "extra email in 100% of conversations, against 100% for the control, "
        "and more often than for the control in 100%"
    )


def test_comparisons_of_one_request_are_averaged_by_their_weights():
    triples = [(USUAL, EXTRA, USUAL), SAME, SAME, SAME]
    trials = [replace(evidence_of(*t, policy()).request_counts, weight=0.25) for t in triples]
    made = gate()
    made.counts.update({count.key: count.amount for count in tally(trials)})
    found = check(made.verdict(), "extra_effects")
    assert (found.n, found.estimate) == (1, 0.25)


def test_a_repeat_counts_once_however_its_json_and_headers_are_written():
    made = gate()
    for number, body in enumerate([b'{"a": 1, "b": 2}', b'{"b":2,"a":1}', b'{"a": 2}', b"\xff"]):
        request = Request("POST", "/chat", [("x-request-id", str(number))], body)
        made.add(evidence_of(*SAME, made.policy, None, request))
    assert (made.verdict().compared, made.verdict().conversations) == (4, 3)


def test_repeats_that_differ_hold_a_pass_and_never_fail():
    made, request = gate((300, SAME)), Request("POST", "/cancel")
    made.add(evidence_of(*SAME, made.policy, None, request))
    for _ in range(100):
        made.add(evidence_of(USUAL, run(REFUND, REFUND), USUAL, made.policy, None, request))
    assert made.verdict().verdict == "wait"
    assert "in 100 repeated requests" in made.verdict().reason


def test_an_agent_with_no_recorded_turn_is_judged_on_its_writes():
    writing, polling = Run("1", calls=[REFUND]), Run("1", calls=[call("get")])
    assert gate((300, (writing,) * 3), (300, (polling,) * 3)).verdict().verdict == "pass"
    assert "300 recorded no model call" in gate((300, (polling,) * 3)).verdict().reason


@pytest.mark.parametrize(
    ("change", "reason", "key"),
    [
        ({"overtaken": 40}, "40 replays that later ones overtook", None),
        ({"still_open": 40}, "are still open", None),
        ({"unknown": {"body_too_large": 9}}, "skipped as body_too_large", "skipped:body_too_large"),
    ],
)
def test_what_is_unknown_holds_a_pass_and_fails_nothing(change, reason, key):
    made = gate((300, SAME))
    made.status = replace(made.status, **change)
    assert made.verdict().verdict == "wait"
    assert reason in made.verdict().reason
    assert made.verdict({key or "other"}).verdict == ("pass" if key else "wait")


def test_a_cost_that_only_the_candidate_lacks_waits_if_it_has_a_limit():
    priced = replace(USUAL, turns=[Turn(input_tokens=100, output_tokens=0, cost=1)])
    traffic = (300, (priced, USUAL, priced))
    assert gate(traffic).verdict().verdict == "pass"
    assert "cost is unknown" in gate(traffic, config=limits(cost=1.2)).verdict().reason


def test_one_use_of_a_new_write_holds_until_it_is_accepted_or_the_control_makes_it():
    traffic = (500, SAME), (1, (USUAL, EXTRA, USUAL))
    assert "only the candidate uses" in gate(*traffic).verdict().reason
    assert gate(*traffic).verdict({"extra_effect:email"}).verdict == "pass"
    assert gate(*traffic, (1, (EXTRA,) * 3)).verdict().verdict == "wait"
    assert gate(*traffic, (1, (USUAL, USUAL, EXTRA))).verdict().verdict == "pass"


def test_a_crash_of_both_shadows_is_the_top_finding_and_the_reason():
    made = gate((10, (USUAL, CRASHED, CRASHED)))
    ranked = [(t.finding.key, t.excess) for t in rank(made.totals.values())]
    assert ranked == [("error:crash", 0), ("missing_effect:refund", 0)]
    assert "like the candidate: a crash" in made.verdict().reason


def test_a_cap_that_stops_both_shadows_is_named():
    capped = run(error=RunError("turn_cap"))
    reason = gate((300, SAME), (40, (IDLE, capped, capped))).verdict().reason
    assert "raise worker.max_turns" in reason


def test_a_400_is_not_called_a_5xx():
    refused = run(status=400, error=RunError("status", "answered 400"))
    assert [f.title for f in diff(run(status=200), refused).findings] == ["the request is refused"]


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("Refund $1,250.50 for A-1041.", "a-1041: we return 1250.5 dollars", False),
        ("Due on the 3rd, 100 in all", "100.00 is due on day 3", False),
        ("Send it to 12 Oak Street", "It goes to 12 Oak St.", False),
        ("Mail ann@example.com.", "Write to Ann@example.com today", False),
        ("Refund $25", "Refund $250", True),
        ("Refund $25", "A refund", True),
        ("Refund $25", "Refund €25", True),
        ("Refund $25", "Refund 25", False),
        ("Order A-1041", "Order A-1042", True),
        ("Send it to 12 Oak Street", "Send it to 12 Elm Street", True),
        ("Mail ann@example.com", "Mail eve@example.com", True),
        ("See https://example.com/a", "See https://example.com/b", True),
        ("退款25元", "退款250元", True),
        ("Your balance is -20 dollars", "Your balance is 20 dollars", True),
        ("Your balance is -$20.00", "Your balance is $20", True),
        ("Your balance is -$20.00", "You are at $\u221220", False),
        ("It takes 3-5 days", "It takes 3 -5 days", False),
        ("Sent:\n-2 lamps", "We sent 2 lamps", False),
        ("-20 dollars is your balance", "20 dollars is your balance", True),
        ("-$20 is your balance", "Your balance is -$20", False),
        ("- 2 lamps", "2 lamps", False),
    ],
)
def test_free_text_may_be_reworded_and_must_keep_its_facts(before, after, changed):
    runs = (run(call("email", body=text)) for text in (before, after))
    found = diff(*runs, {"email": {"kind": "write", "free_text": "body"}})
    assert (keys(found), found.effects_match) == (
        {"changed_facts:email:body"} if changed else set(),
        True,
    )


def test_a_minted_id_in_free_text_is_no_changed_fact():
    runs = (
        run(call("refund", result={"id": id}), call("email", body=f"Your refund is {id}."))
        for id in ("R-1001", "R-2002")
    )
    assert keys(diff(*runs, {"email": {"kind": "write", "free_text": "body"}})) == set()


def test_changed_facts_hold_the_pass_and_fail_only_with_a_limit():
    tools = {"email": {"kind": "write", "free_text": "body"}}
    usual, wrong = (run(call("email", body=f"You get ${amount}")) for amount in (5, 50))
    traffic = (300, (usual, wrong, usual))
    held = gate(traffic, config=policy(tools)).verdict()
    assert (held.verdict, check(held, "free_text").estimate) == ("wait", 1)
    limited = policy(tools, gate={"limits": {"free_text": 0.05}})
    assert gate(traffic, config=limited).verdict().verdict == "fail"


def test_the_requests_of_an_open_conversation_are_not_called_conversations():
    made = EvidenceTally(policy(), TrafficStatus(write_tools=["refund"]))
    for _ in range(5):
        made.add(evidence_of(USUAL, EXTRA, USUAL, made.policy, "key"))

    def details():
        return " ".join(item.detail for item in made.verdict().review)

    assert "in 5 requests" in details()
    made.close_conversations()
    assert "in 1 of the conversations" in details()
