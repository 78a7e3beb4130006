import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import ValidationError

from diffing.stats.two_sample import log_evidence, log_evidence_capped, log_evidence_under
from harness import rollouts as simulation
from shadowlane.canary._burst import Burst
from shadowlane.canary._judging import failing_alone, judge, waiting_for, what_was_shown
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Rollout

SAMPLES = st.dictionaries(st.floats(0, 1), st.integers(1, 10**6), max_size=4)
SHORT = {"min_traffic": 100, "stages": ("25%", "50%", "100%")}


@settings(max_examples=40)
@given(SAMPLES, SAMPLES, st.floats(1, 3))
def test_evidence_is_finite_and_never_points_both_ways(one, other, ratio):
    both = [log_evidence(one, other, ratio), log_evidence(other, one, ratio)]
    assert min(both) == 0
    assert math.isfinite(max(both) + log_evidence_capped(one, other, ratio))


@pytest.mark.parametrize(("rate", "canary_share"), [(0.5, 0.5), (0.05, 0.1)])
def test_looking_again_and_again_keeps_the_error_rate(rate, canary_share):
    rng, alpha, false_alarms = random.Random(1), 0.2, 0
    for _ in range(60):
        higher, lower, most = Counter(), Counter(), 0
        for _ in range(20):
            for _ in range(30):
                (higher if rng.random() < canary_share else lower)[rng.random() < rate] += 1
            most = max(most, log_evidence(higher, lower))
        false_alarms += most >= -math.log(alpha)
    assert false_alarms <= alpha * 60


def test_evidence_is_at_most_what_any_one_common_mean_allows():
    higher, lower = {1: 30, 0: 20}, {1: 50, 0: 450}

    def log_likelihood(ones, zeros):
        return sum(count * math.log(count / (ones + zeros)) for count in (ones, zeros))

    best_possible = log_likelihood(30, 20) + log_likelihood(50, 450) - log_likelihood(80, 470)
    assert best_possible - 6 < log_evidence(higher, lower) < best_possible


def test_a_few_runaways_are_seen_though_most_runs_are_alike():
    assert log_evidence_capped({1000: 950, 100_000: 50}, {1000: 10_000}, 1.25) > 20


def test_an_identical_canary_finishes():
    config, usual = simulation.config_with(stages=SHORT["stages"]), simulation.USUAL
    endings = {simulation.simulate(config, usual, usual, seed, looks=1).status for seed in range(3)}
    assert endings == {"finished"}


@pytest.mark.parametrize(
    "change",
    [
        {"errors": 0.3},
        {"rules": 0.3},
        {"seconds": 16},
        {"tokens": 9000},
        {"refunds": 0.8},
        {"refunds": 0},
        {"resolved": 0.2},
    ],
    ids=str,
)
def test_each_kind_of_harm_is_rolled_back(change):
    config, usual = simulation.config_with(**SHORT), simulation.USUAL
    assert simulation.simulate(config, usual, replace(usual, **change), 0)[0] == "rolled_back"


def lacking(canary, primary, **config):
    config = CanaryConfig(url="http://canary", stages=["50%", "100%"], min_traffic=10, **config)
    rollout = Rollout("0" * 8, "v2", "", "v1", config.plan())
    counts = {
        (0, side, check): {1: 10}
        for side, checks in (("canary", canary), ("primary", primary))
        for check in checks
    }
    return waiting_for(rollout, counts, judge(rollout, counts, config))


def test_a_stage_waits_for_whatever_is_unknown():
    whole = ["traffic", "with_runs", "tokens"]
    assert lacking(whole, whole, bound="off") is None
    assert lacking([], whole).startswith("traffic: 0 of 10")
    assert lacking(whole, []).startswith("the primary's traffic")
    assert lacking(whole[:1], whole).startswith("the canary's runs")
    assert lacking(whole[:2], whole).startswith("the canary's tokens")
    assert lacking(whole[:2], whole, limits={"tokens": "off"}) is None


def test_an_outage_that_both_sides_share_is_no_burst():
    burst, rng = Burst(5), random.Random(0)
    for number in range(2000):
        side = "canary" if rng.random() < 0.05 else "primary"
        assert burst.add(side, str(number), "status 503" if number > 1000 else None) is None


@given(st.floats(0.001, 1), st.floats(0.001, 1), st.text(min_size=1))
def test_a_higher_share_keeps_every_conversation_on_the_canary(one, other, key):
    stages = CanaryConfig(url="http://canary", stages=["100%"]).plan()
    low, high = (
        Rollout("id", "", "", "", [replace(stages[0], share=share)]).side_of(key)
        for share in sorted((one, other))
    )
    assert low != "canary" or high == "canary"


def test_stages_can_be_written_short():
    stages = ["shadow", "read-only 10%", 0.01, {"share": "5 %", "min_duration": "2h"}, "100%"]
    plan = CanaryConfig(url="http://canary", stages=stages).plan()
    assert [stage.name for stage in plan] == ["shadow", "read-only 10%", "1%", "5%", "100%"]
    assert [stage.min_duration for stage in plan[2:4]] == [3600, 7200]


@pytest.mark.parametrize(
    ("stages", "fix"),
    [
        (["5%", "1%", "100%"], "stage 2 does not go further"),
        (["5%", "shadow", "100%"], "list shadow, then"),
        (["5%"], "must be 100%"),
        ([], "must be 100%"),
        (["read-only", "100%"], "needs a share"),
        ([1, 5, 100], "write 0.25 or 25%"),
    ],
)
def test_a_bad_plan_names_the_fix(stages, fix):
    with pytest.raises(ValidationError, match=fix):
        CanaryConfig(url="http://canary", stages=stages)


def test_an_empty_limit_does_not_turn_its_check_off():
    with pytest.raises(ValidationError, match="or write off"):
        CanaryConfig(url="http://canary", limits={"errors": None})


@pytest.mark.parametrize("rate", [0, 0.02, 0.3])
def test_a_canary_on_its_bound_is_seldom_shown_to_be_under_it(rate):
    rng, shown = random.Random(2), 0
    for _ in range(30):
        canary, primary, most = Counter(), Counter(), 0
        for _ in range(10):
            canary.update(rng.random() < 1.25 * rate + 0.035 for _ in range(60))
            primary.update(rng.random() < rate for _ in range(120))
            most = max(most, log_evidence_under(canary, primary, 1.25, 0.035))
        shown += most >= math.log(10)
    assert shown <= 3


def test_a_stage_waits_for_its_bound_and_then_states_it():
    config = CanaryConfig(url="http://canary", stages=["50%", "100%"], min_traffic=10)
    rollout = Rollout("0" * 8, "v2", "", "v1", config.plan())

    def judged(conversations):
        counts = {
            (0, side, check): {int(check != "errors"): conversations}
            for side in ("primary", "canary")
            for check in ("traffic", "with_runs", "errors")
        }
        checks = judge(rollout, counts, config)
        return waiting_for(rollout, counts, checks) or what_was_shown(rollout, checks, 0)

    assert judged(50).startswith("more traffic, to show that the canary's errors are under")
    assert "90% confidence: errors under 1.25 times the primary's plus 0.035" in judged(200)


def test_a_stage_names_what_it_has_bounded_and_what_it_has_not_seen():
    outcomes = {"resolved": {}, "rating": {}}
    config = CanaryConfig(url="http://canary", stages=["50%", "100%"], outcomes=outcomes)
    rollout = Rollout("0" * 8, "v2", "", "v1", config.plan())
    counts = {
        (0, side, check): {0: 300}
        for side in ("primary", "canary")
        for check in ("errors", "outcome:resolved")
    }
    shown, _, unseen = what_was_shown(rollout, judge(rollout, counts, config), 300).partition(
        "data"
    )
    assert "outcome:resolved under 0.1 worse than the primary's" in shown
    assert "outcome:rating" in unseen


def test_a_stage_without_a_primary_does_not_finish_on_refusals():
    config = CanaryConfig(url="http://canary", stages=["50%", "100%"])
    rollout = Rollout("0" * 8, "v2", "", "v1", config.plan(), stage=1)
    counts = {(1, "canary", "responses"): {1: 300}}
    assert "100% of the canary's requests" in failing_alone(rollout, counts, config)
    counts[0, "primary", "responses"] = {1: 300}
    assert failing_alone(rollout, counts, config) is None
