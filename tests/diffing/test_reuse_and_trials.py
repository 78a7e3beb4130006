from dataclasses import replace

from diffing import RequestCounts, tally
from harness.catalogue.entries import EMAILS, NOISE, sometimes
from harness.catalogue.traffic import Entry, first_decision, verdicts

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


def test_a_wait_on_noise_says_what_trials_would_do_and_they_do():
    notes = [note for verdict in verdicts(NOISY, 0, 150) for note in verdict.notes]
    assert any("worker.trials: 4" in note for note in notes)
    assert not any(verdict.notes for verdict in verdicts(Entry("quiet"), 0, 100))
    once, often = (
        sum(first_decision(replace(NOISY, trials=n), seed, 3000).conversations for seed in range(3))
        for n in (1, 4)
    )
    assert often < 0.85 * once
