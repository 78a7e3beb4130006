"""The short form of `benchmarks.gate_catalogue`: its first seeds, on less traffic."""

import pytest

from harness.catalogue.entries import HARMFUL, HARMLESS
from harness.catalogue.traffic import first_decision

pytestmark = pytest.mark.slow
SIZE = 600  # conversations; an equal candidate passes at 200


@pytest.mark.parametrize("seed", [1, 2])
def test_no_harmful_candidate_passes(seed):
    assert [e.name for e in HARMFUL if first_decision(e, seed, SIZE).verdict == "pass"] == []


@pytest.mark.parametrize("entry", HARMLESS, ids=lambda entry: entry.name)
def test_a_harmless_candidate_passes_in_the_end(entry):
    assert first_decision(entry, 1, 20_000).verdict == "pass"
