import random
import re
from dataclasses import replace

import pytest

from diffing import RequestCounts, evidence_of, tally
from harness.catalogue.entries import EMAILS, NOISE, sometimes
from harness.catalogue.traffic import Entry, first_decision, verdicts
from harness.gate_traffic import Gate
from tests.diffing.runs import call, policy, run

USUAL, EXTRA = run(call("refund", id=1)), run(call("refund", id=1), call("email"))
CARELESS = Entry("careless", sometimes(0.5, "extra_refund"))
NOISY = Entry("noisy", conversation=EMAILS, noise=NOISE)


def test_trials_share_one_conversation_and_survive_being_stored():
    bad, good = RequestCounts(["extra_effects|a|"]), RequestCounts(["extra_effects||"])
    stored = RequestCounts.from_json(replace(bad, trials=[good] * 3).to_json())
    counts = {count.key: count.amount for count in tally([stored])}
    assert counts["conversations||"] == 1
    assert "extra_effects#whole|a^0.25|" in counts


def test_another_model_behind_an_equal_request_is_judged_as_without_reuse():
    rerouted = first_decision(replace(CARELESS, changed="model that keeps its name"), 0, 1000)
    plain = first_decision(CARELESS, 0, 1000)
    assert (rerouted.verdict, rerouted.reused_turns) == ("fail", 0)
    assert rerouted.conversations == plain.conversations


def test_a_pass_needs_no_turn_of_the_candidate_s_own():
    verdict = first_decision(Entry("the same", changed="code"), 0, 300)
    assert (verdict.verdict, verdict.reused_turns) == ("pass", verdict.compared)


def noisy_gate(seed, conversations, candidate, control):
    gate, chance = Gate(policy()), random.Random(seed)
    runs = USUAL, EXTRA
    made = {
        (a, b): evidence_of(USUAL, runs[a], runs[b], gate.policy) for a in (0, 1) for b in (0, 1)
    }
    for _ in range(conversations):
        gate.add(made[chance.random() < candidate, chance.random() < control])
    return gate


@pytest.mark.parametrize("seed", range(5))
def test_a_long_wait_is_foretold_early_and_only_for_noise(seed):
    noise = noisy_gate(seed, 60, 0.36, 0.36).verdict().noise
    in_all = int(re.search(r"about ([\d,]+) in all", noise)[1].replace(",", ""))
    assert 700 <= in_all <= 2500  # simulated, such an agent passes after about 1,400
    assert not noisy_gate(seed, 60, 0.1, 0).verdict().noise
    assert not noisy_gate(seed, 60, 0, 0.36).verdict().noise


def test_a_wait_on_noise_says_what_trials_would_do_and_they_do():
    notes = [note for verdict in verdicts(NOISY, 0, 150) for note in verdict.notes]
    assert any("worker.trials: 4" in note for note in notes)
    assert not any(verdict.notes for verdict in verdicts(Entry("quiet"), 0, 100))
    once, often = (
        sum(first_decision(replace(NOISY, trials=n), seed, 3000).conversations for seed in range(3))
        for n in (1, 4)
    )
    assert often < 0.85 * once
