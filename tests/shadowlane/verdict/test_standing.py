from diffing import Verdict
from shadow_store.status import Pair
from shadowlane.verdict.standing import History, RolledOut, settle


def test_traffic_after_a_handover_does_not_say_that_the_version_shipped_without_a_pass():
    verdict = Verdict("wait", "12 requests compared", waiting_for=["12 requests compared"])
    pair = Pair("v2", "v2", "build", "", 0)
    settle(verdict, History(pair, True, RolledOut("handed_over", "100%"), "v2"))
    assert (verdict.standing, verdict.verdict) == ("shipped", "wait")
    assert "no pass" not in verdict.reason
