"""A verdict's rows and promises agree with what it waits for."""

from harness.answer_traffic import HARMS, shop_traffic, verdicts


def test_the_answers_check_does_not_pass_while_its_review_item_holds():
    *_, verdict = verdicts(shop_traffic(HARMS["a wrong price"], 0.3, seed=1, size=250), every=250)
    [check] = [check for check in verdict.checks if check.name == "answers"]
    assert "answers" in [item.key for item in verdict.review]
    assert (check.verdict, check.held, check.high < check.limit) == ("wait", True, True)
    assert verdict.stalled


def test_an_early_wait_for_an_equal_candidate_is_neither_held_nor_stalled():
    [verdict] = verdicts(shop_traffic(None, 0, seed=1, size=20), every=20)
    assert (verdict.verdict, verdict.stalled) == ("wait", False)
    assert not any(check.held for check in verdict.checks)
