from diffing import EvidenceTally, TrafficStatus, evidence_of
from shadow_core.traffic import Request
from shadow_store.config import ServiceConfig
from shadowlane.backtest._groups import GroupField, GroupTally
from tests.diffing.runs import call, policy, run


def test_a_tool_that_the_primary_uses_in_another_group_is_not_called_new():
    config = ServiceConfig(name="shop", primary={"url": "http://127.0.0.1:1"})
    groups = GroupTally(GroupField("path", config), 10, frozenset())
    whole = EvidenceTally(policy(), TrafficStatus())
    refunds, talks = run(call("refund", amount=5)), run()
    for path, primary in (("/orders", refunds), ("/faq", talks)):
        evidence = evidence_of(primary, refunds, primary, policy())
        whole.add(evidence)
        groups.add(Request("POST", path), evidence.comparison)
    faq, orders = groups.results(whole.counts)
    assert [total.finding.key for total in faq.findings] == ["extra_effect:refund"]
    assert orders.findings == []
