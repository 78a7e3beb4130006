from pathlib import Path

import agent
import pytest

from dryrun.testing import Reply

SCRIPT = Reply(calls=[("refund", {"order_id": "A-7"})]), "Refunded."


def test_a_stub_takes_the_write(dry_run):
    dry_run.model.then(*SCRIPT)
    refunds = dry_run.stub(agent.refund)
    assert agent.answer("Refund A-7") == "Refunded."
    assert refunds.calls == [{"order_id": "A-7"}]
    assert not Path("refunded.txt").exists()


@pytest.mark.dryrun_cases("refund.yaml")
def test_a_case_is_replayed_and_diffed(case, dry_run):
    dry_run.model.then(*SCRIPT)
    [run] = dry_run.check(case, agent.app)
    assert [call.tool for call in run.calls] == ["refund"]
    assert not Path("refunded.txt").exists()
