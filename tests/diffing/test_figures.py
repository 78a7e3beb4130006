"""Short forms of the benchmarks behind the figures in the docs."""

import pytest

from harness import live_gate, recorded_traffic, run_pairs, simulated_traffic
from harness.gate_traffic import polled, resampled
from harness.runs import RUNS, airline_policy
from harness.service import Service
from shadow_store import Store
from shadowlane.config import load_config


@pytest.mark.parametrize("family", ["gpt-4o", "tau2"])
def test_effects_flag_failures_and_not_successes(shared_data, family):
    names = run_pairs.families(RUNS)[family]
    flagged = run_pairs.flagged(run_pairs.effects_differ, names)
    both, one = (hits / total for hits, total in flagged.values())
    assert both <= 0.01
    assert one >= 0.89


def verdicts(scenarios, size, every=10):
    traffic = (resampled(scenarios, size, seed) for seed in range(5))
    return {polled(airline_policy(), each, every).verdict for each in traffic}


def test_a_weaker_model_fails_within_130_conversations(shared_data):
    assert verdicts(recorded_traffic.weaker_model(), 130) == {"fail"}


@pytest.mark.slow
def test_no_ordering_of_one_agents_trials_fails(shared_data):
    assert {polled(airline_policy(), o, 25).verdict for o in recorded_traffic.orderings()} == {
        "wait"
    }


@pytest.mark.slow
def test_an_agent_passes_against_itself_and_fails_without_its_writes(shared_data):
    assert verdicts(recorded_traffic.itself(), 4000, every=250) == {"pass"}
    assert verdicts(recorded_traffic.itself(writes=False), 300) == {"fail"}


def test_polling_at_the_limit_errs_in_at_most_5_percent_where_a_z_test_does_not():
    ever = simulated_traffic.at_the_limit(limit=0.05, noise=0.1, trials=200, size=400)
    assert max(ever["pass"], ever["fail"]) <= 10
    assert min(ever["z pass"], ever["z fail"]) > 20


def test_a_50_fold_token_runaway_in_5_percent_of_runs_fails():
    found = simulated_traffic.simulated([(simulated_traffic.RUNAWAY, 0.05)], [], seeds=5, every=100)
    assert {verdict.reason.partition(" in ")[0] for verdict in found} == {
        "over 3 times the primary's tokens"
    }


@pytest.mark.slow
async def test_a_redeploy_under_the_same_version_starts_from_nothing(processes):
    service = Service(processes).start("hub")
    async with Store(load_config(service.config_path)) as store:
        before, after = await live_gate.redeploy(service, store)
    assert (before["verdict"], after["verdict"], after["compared"]) == ("pass", "wait", 0)
