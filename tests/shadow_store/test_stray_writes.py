import pytest

from diffing import evidence_of
from harness.gate_traffic import Gate
from shadow_core.replay import Handshake
from shadow_store.stray_writes import stray_writes
from tests.diffing.runs import call, policy, run


@pytest.mark.parametrize("counter", ["writes_outside_a_run", "writes_after_a_run", "other"])
def test_a_write_in_no_run_holds_the_pass_until_it_is_accepted(counter):
    gate, same = Gate(config := policy()), run(call("refund", id=1))
    evidence = evidence_of(same, same, same, config)
    for _ in range(300):
        gate.add(evidence)
    gate.status.review = stray_writes(Handshake("shadow", "v2", "b", counters={counter: 3}))
    assert gate.verdict().verdict == ("pass" if counter == "other" else "wait")
    assert gate.verdict({"writes_outside_a_run"}).verdict == "pass"
