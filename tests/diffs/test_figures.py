"""Short forms of the benchmarks behind the figures in the docs."""

import pytest

from benchmarks import diff_accuracy, gate_live, gate_recorded, gate_simulated
from benchmarks.diff_data import RUNS, airline_policy
from benchmarks.gate_traffic import polled, resampled
from shadow_core._config._load import load_config
from shadow_core._store import Store
from tests.support.service import Service


@pytest.mark.parametrize("family", ["gpt-4o", "tau2"])
def test_effects_flag_failures_and_not_successes(shared_data, family):
    names = diff_accuracy.families(RUNS)[family]
    flagged = diff_accuracy.flagged(diff_accuracy.effects_differ, names)
    both, one = (hits / total for hits, total in flagged.values())
    assert both <= 0.01
    assert one >= 0.89


def verdicts(scenarios, size, every=10):
    traffic = (resampled(scenarios, size, seed) for seed in range(5))
    return {polled(airline_policy(), each, every).verdict for each in traffic}


def test_a_weaker_model_fails_within_130_conversations(shared_data):
    assert verdicts(gate_recorded.weaker_model(), 130) == {"fail"}


def test_no_ordering_of_one_agents_trials_fails(shared_data):
    assert {polled(airline_policy(), o, 25).verdict for o in gate_recorded.orderings()} == {"wait"}


def test_an_agent_passes_against_itself_and_fails_without_its_writes(shared_data):
    assert verdicts(gate_recorded.itself(), 4000, every=250) == {"pass"}
    assert verdicts(gate_recorded.itself(writes=False), 300) == {"fail"}


def test_polling_at_the_limit_errs_in_at_most_5_percent_where_a_z_test_does_not():
    ever = gate_simulated.at_the_limit(limit=0.05, noise=0.1, trials=200, size=400)
    assert max(ever["pass"], ever["fail"]) <= 10
    assert min(ever["z pass"], ever["z fail"]) > 20


def test_a_50_fold_token_runaway_in_5_percent_of_runs_fails():
    found = gate_simulated.simulated([(gate_simulated.RUNAWAY, 0.05)], [], seeds=5, every=100)
    assert {verdict.reason.partition(" in ")[0] for verdict in found} == {
        "over 3 times the primary's tokens"
    }


@pytest.mark.slow
async def test_a_redeploy_under_the_same_version_starts_from_nothing(processes):
    service = Service(processes).start("hub")
    async with Store(load_config(service.config_path)) as store:
        before, after = await gate_live.redeploy(service, store)
    assert (before["verdict"], after["verdict"], after["compared"]) == ("pass", "wait", 0)
