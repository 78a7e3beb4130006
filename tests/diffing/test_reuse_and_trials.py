from dataclasses import replace

import pytest

from diffing import RequestCounts, ReuseTally, evidence_of, tally
from harness.catalogue.entries import EMAILS, NOISE, sometimes
from harness.catalogue.traffic import Entry, first_decision, verdicts
from harness.gate_traffic import Gate
from harness.simulated_traffic import POLICY, USUAL
from shadow_core.config.policy import GateConfig

CARELESS = Entry("careless", sometimes(0.5, "extra_refund"))
NOISY = Entry("noisy", conversation=EMAILS, noise=NOISE)


def test_trials_share_one_conversation_and_survive_being_stored():
    bad, good = RequestCounts(["extra_effects|a|"]), RequestCounts(["extra_effects||"])
    stored = RequestCounts.from_json(replace(bad, trials=[good] * 3).to_json())
    counts = {count.key: count.amount for count in tally([stored])}
    assert counts["conversations||"] == 1
    assert "extra_effects#whole|a^0.25|" in counts


def test_only_a_conversation_that_could_reuse_nothing_is_counted_apart():
    def is_apart(*choices):
        requests = [RequestCounts(["errors||"], reuse=choice) for choice in choices]
        return "unreused/conversations||" in [count.key for count in tally(requests)]

    assert is_apart("withheld", "")
    assert not is_apart("withheld", "allowed")
    assert not is_apart("")


def test_the_conversations_without_reuse_fail_a_candidate_that_the_rest_would_pass():
    entry = replace(CARELESS, changed="model that keeps its name")
    verdict = first_decision(entry, 0, 1000)
    assert verdict.verdict == "fail"
    assert "conversations that reused no turn" in verdict.reason


def test_after_another_model_has_answered_reused_conversations_are_no_evidence():
    verdict = first_decision(replace(CARELESS, changed="model"), 0, 1000)
    assert verdict.verdict == "fail"
    assert verdict.conversations == verdict.compared - verdict.reused_turns < verdict.compared


def test_a_pass_waits_for_conversations_without_reuse():
    entry = Entry("the same", changed="code", config={"gate": {"min_unreused": 100}})
    assert "gate.min_unreused is 100" in first_decision(entry, 0, 300).reason
    assert first_decision(replace(entry, config={}), 0, 300).verdict == "pass"


def test_a_wait_for_conversations_without_reuse_says_how_many_more_it_takes():
    entry = Entry("the same", changed="code", config={"gate": {"min_unreused": 100}})
    waiting, passed = first_decision(entry, 0, 400), first_decision(entry, 0, 2000)
    assert (waiting.verdict, passed.verdict) == ("wait", "pass")
    assert 0.6 < waiting.needed / (passed.conversations - 400) < 1.6


@pytest.mark.parametrize(("share", "needed"), [(0.1, 1100), (0.01, 10_100), (0.001, 100_100)])
def test_until_one_is_counted_they_are_expected_at_the_configured_share(share, needed):
    gate = Gate(POLICY.model_copy(update={"gate": GateConfig(min_unreused=100)}))
    gate.status.unreused_share = share
    evidence = evidence_of(USUAL, USUAL, USUAL, POLICY)
    counts = replace(evidence.request_counts, reuse="allowed", sums=ReuseTally.of_turns(1, 1))
    gate.add(replace(evidence, request_counts=counts))
    assert gate.verdict().needed == pytest.approx(needed, rel=0.1)


def test_a_wait_on_noise_says_what_trials_would_do_and_they_do():
    notes = [note for verdict in verdicts(NOISY, 0, 150) for note in verdict.notes]
    assert any("worker.trials: 4" in note for note in notes)
    assert not any(verdict.notes for verdict in verdicts(Entry("quiet"), 0, 100))
    once, often = (
        sum(first_decision(replace(NOISY, trials=n), seed, 3000).conversations for seed in range(3))
        for n in (1, 4)
    )
    assert often < 0.85 * once
