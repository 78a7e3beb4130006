"""The checks on labels and on the judge, from given opinions."""

import random
from collections import Counter

import pytest

from diffing import DrawnPair, JudgeOpinion, Opinions, TrafficStatus, evidence_of
from diffing.gate._capture_evidence import EvidenceTally
from diffing.gate._opinions import agreement_of
from diffing.stats._assisted import is_shown_above, is_shown_below
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Run, Turn

BETTER, SAME, WORSE = -1, 0, 1
TRUSTED = [(WORSE, WORSE), (BETTER, BETTER)] * 20


def run(answer, *calls):
    return Run("r", turns=[Turn(text=answer)], calls=[*calls], answer=answer, status=200)


LOGS = Call("log", {}, "write")
USUAL = run("Your order left the warehouse on Monday.", LOGS)
OTHER = run("I cannot help with that, so please ask somebody else.", LOGS)
MAILS = run(USUAL.answer, LOGS, Call("email", {}, "write"))


def gate(candidate=OTHER, differing=300, conversations=300, **limits):
    policy = Policy(gate={"limits": limits})
    tally = EvidenceTally(policy, TrafficStatus(sampled=conversations))
    changed, same = (evidence_of(USUAL, each, USUAL, policy) for each in (candidate, USUAL))
    for number in range(conversations):
        tally.add(changed if number < differing else same)

    def verdict(drawn=(), judge=None, accepted=(), **on_findings):
        tally.status.opinions = Opinions([*drawn], on_findings.get("on", {}), judge)
        return tally.verdict({*accepted})

    return verdict


def labels(*scores, judged=None, among=300):
    return [
        DrawnPair(score, score if judged == "alike" else judged, among=among) for score in scores
    ]


def judge(record=(), trouble="", **said):
    return JudgeOpinion("scripted", said, trouble, [*record])


@pytest.fixture(scope="module")
def held():
    return gate()


def test_an_equal_candidate_needs_no_label_and_no_working_judge():
    verdict = gate(differing=0)(judge=judge(trouble="HTTP 401"))
    assert (verdict.verdict, verdict.labels_needed, verdict.better) == ("pass", None, False)
    assert "the judge, scripted, is not working: HTTP 401" in verdict.notes


def test_the_verdict_says_how_many_labels_it_needs(held):
    first = held()
    assert (first.verdict, first.labels_for) == ("wait", ["answers"])
    assert held(labels(*[SAME] * (first.labels_needed - 2))).verdict == "wait"
    passed = held(labels(*[SAME] * first.labels_needed))
    assert (passed.verdict, passed.better, passed.labels_needed) == ("pass", False, None)


def test_labels_show_a_better_candidate_and_fail_a_worse_one_even_if_accepted(held):
    better = held(labels(*[BETTER] * 10))
    assert (better.verdict, better.better) == ("pass", True)
    assert held(labels(*[WORSE] * 10), accepted=["answers"]).verdict == "fail"


def test_labels_that_lean_worse_hold_what_a_bare_accept_would_pass(held):
    verdict = held(labels(*[WORSE] * 5), accepted=["answers"])
    assert (verdict.verdict, [item.key for item in verdict.review]) == ("wait", ["labels"])


def test_few_differing_conversations_need_few_labels_but_are_not_waved_through():
    rare = gate(differing=20)
    assert rare().verdict == "wait"
    assert rare(labels(*[SAME] * 10)).verdict == "pass"
    assert rare(labels(*[WORSE] * 20)).verdict == "wait"


@pytest.mark.parametrize("skipped", [True, False])
def test_passing_over_the_bad_pairs_gives_no_pass(held, skipped):
    drawn = [*labels(SAME, SAME, SAME, SAME), DrawnPair(skipped=skipped)] * 40
    assert held(drawn).verdict == "wait"
    assert held([DrawnPair(skipped=skipped), *labels(*[BETTER] * 20)]).verdict == "pass"


def test_a_pair_that_someone_is_still_reading_does_not_take_back_a_pass(held):
    assert held([*labels(*[BETTER] * 10), DrawnPair(), *labels(BETTER)]).verdict == "pass"
    assert held([*labels(*[BETTER] * 10), DrawnPair(), *labels(*[WORSE] * 6)]).verdict == "wait"


def test_early_labels_do_not_speak_for_any_amount_of_later_traffic():
    grown, early = gate(differing=1100, conversations=1100), labels(*[BETTER] * 10, among=50)
    assert (grown(early).verdict, grown(early).labels_needed) == ("wait", 5)
    assert grown(early + labels(*[BETTER] * 5, among=1100)).verdict == "pass"


@pytest.mark.parametrize(("score", "expected"), [(BETTER, "pass"), (WORSE, "fail")])
def test_labels_can_vouch_for_a_finding_on_writes(score, expected):
    mails = gate(MAILS, differing=150)
    verdict = mails(accepted=["answers"])
    assert (verdict.verdict, verdict.labels_for) == ("fail", ["extra_effect:email"])
    verdict = mails(accepted=["answers"], on={"extra_effect:email": labels(*[score] * 10)})
    assert (verdict.verdict, verdict.labels_for) == (expected, [])


def test_labels_on_answers_are_asked_for_only_where_they_could_help(held):
    def asks(verdict):
        return any("more labels are needed" in note for note in verdict.notes)

    mails_and_refuses = gate(run(OTHER.answer, *MAILS.calls))()
    assert (mails_and_refuses.verdict, asks(mails_and_refuses)) == ("fail", False)
    assert asks(held())
    assert asks(held(judge=judge(worse=73, same=27)))


def test_a_judge_fails_a_candidate_by_default_until_people_overrule_it(held):
    harsh = judge(worse=73, same=27)
    assert held(judge=harsh).verdict == "fail"
    assert held(judge=harsh, accepted=["answers"]).verdict == "fail"
    assert held(labels(*[BETTER] * 12), harsh).verdict == "pass"
    assert gate(judge=None)(judge=harsh, accepted=["answers"]).verdict == "pass"


def test_a_judge_holds_a_candidate_that_is_worse_in_too_few_conversations_to_fail():
    verdict = gate(differing=15)(judge=judge(worse=15), accepted=["answers"])
    assert (verdict.verdict, [item.key for item in verdict.review]) == ("wait", ["judge"])


@pytest.mark.parametrize(
    "broken", [judge(trouble="HTTP 401"), judge(same=30, unknown=10), judge(contradictory=200)]
)
def test_a_judge_that_does_not_work_is_named_and_holds_the_pass(held, broken):
    verdict = held(judge=broken, accepted=["answers"])
    assert (verdict.verdict, "scripted, is not working" in verdict.reason) == ("wait", True)
    assert held(judge=broken, accepted=["answers", "judge:down"]).verdict == "pass"


def test_a_judge_stands_in_only_with_trust_and_spot_checks(held):
    spot = labels(*[SAME] * 15, judged="alike")
    assert held(spot, judge(TRUSTED, same=300)).verdict == "pass"
    assert held(judge=judge(TRUSTED, same=300)).labels_needed == 15
    assert held(spot[:14], judge(TRUSTED, same=300)).verdict == "wait"
    assert held(spot, judge(same=300)).verdict == "wait"
    missed = [*labels(WORSE, judged=SAME), *spot]
    assert held(missed, judge(TRUSTED, same=300)).verdict == "wait"


def test_trust_comes_from_choices_and_goes_when_they_stop_agreeing():
    assert agreement_of(TRUSTED).trust > 0.5
    assert not agreement_of([(SAME, SAME)] * 500).trust
    assert not agreement_of([(WORSE, WORSE)] * 5).trust
    assert not agreement_of(TRUSTED * 5 + [(WORSE, BETTER)] * 7).trust


@pytest.mark.parametrize("right", [0.9, 0.5, 0.1])
@pytest.mark.parametrize("is_shown", [is_shown_below, is_shown_above])
def test_at_the_limit_the_error_rate_holds_under_polling_however_right_the_judge(is_shown, right):
    wrong = 0
    for seed in range(100):
        luck = random.Random(seed)
        truths = [WORSE if luck.random() < 0.55 else BETTER for _ in range(300)]
        pairs = [(each, each if luck.random() < right else -each) for each in truths]
        labelled, predicted = Counter(), Counter(guess for _, guess in pairs)
        for number, pair in enumerate(pairs[:200]):
            labelled[pair] += 1
            predicted[pair[1]] -= 1
            if number % 4 == 0 and is_shown(labelled, predicted, 0.1, 0.05):
                wrong += 1
                break
    assert wrong <= 6


@pytest.mark.parametrize("first", [(WORSE,), (SAME, WORSE), (WORSE, BETTER, SAME, SAME, SAME)])
def test_the_first_labels_do_not_send_the_estimate_out_of_reach(held, first):
    assert held([DrawnPair(skipped=True), *labels(*first)]).labels_needed <= 75
