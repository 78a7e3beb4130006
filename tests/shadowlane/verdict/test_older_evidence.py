from dataclasses import replace

from harness import live_gate
from harness.runs import made_up
from shadow_core.run import Call
from shadow_store import Store
from shadowlane.verdict.live import assess
from tests.shadowlane.alerts.rig import config_of


async def test_evidence_counted_the_old_way_is_shown_and_grants_no_pass(redis_url, agent_name):
    usual = made_up(Call("refund", {"order": 1}))
    async with Store(config_of(name=agent_name, redis_url=redis_url)) as store:
        new = await live_gate.deploy(store, "first")
        old = replace(new, counting=1)
        await store.status.report("an older worker", 60, {}, old)
        await live_gate.record(store, old, [(usual, usual, usual)], repeats=300)
        verdict = (await assess(store)).verdict
        assert (verdict.verdict, verdict.compared, len(verdict.waiting_for)) == ("wait", 300, 1)
        assert "an earlier release counted this evidence" in verdict.reason

        await live_gate.deploy(store, "first")
        assert (await assess(store)).verdict.compared == 0
        assert (await assess(store, old.id)).verdict.compared == 300
        await live_gate.record(store, new, [(usual, usual, usual)], repeats=300)
        assert (await assess(store)).verdict.verdict == "pass"
