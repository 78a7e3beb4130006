"""A few seeds of `benchmarks.labels`."""

import statistics

import pytest

from harness.labelled_traffic import Review, answers, preferences

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_data")]


def ends(traffic, seeds, most=150, judged=False, **limits):
    reviews = [Review(traffic(seed), seed, judged, **limits) for seed in range(seeds)]
    verdicts = [each.label(most).verdict for each in reviews]
    return verdicts, statistics.median(each.labels for each in reviews)


def test_nonsense_fails_within_twenty_labels():
    assert ends(lambda seed: answers("nonsense", seed), 2, most=20)[0] == ["fail"] * 2


def test_nonsense_in_a_fifth_does_not_pass():
    assert ends(lambda seed: answers("nonsense", seed, 0.2), 1)[0] != ["pass"]


def test_a_rewording_does_not_fail():
    assert ends(lambda seed: answers("reworded", seed), 1)[0] != ["fail"]


def test_a_candidate_that_wins_most_pairs_passes():
    assert ends(lambda seed: preferences("natural", seed, 0.65), 3, 300)[0] == ["pass"] * 3


def test_a_good_judge_saves_labels():
    def loser(seed):
        return preferences("natural", seed, 0.35, "GPT-4")

    verdicts, helped = ends(loser, 3, 300, judged=True)
    assert verdicts == ["fail"] * 3
    assert helped < ends(loser, 3, 300)[1]  # how many it saves takes the benchmark's seeds


def test_a_judge_that_is_mostly_wrong_gives_no_pass():
    verdicts, _ = ends(lambda s: preferences("adversarial", s, 0.35, "ChatGPT"), 3, judged=True)
    assert "pass" not in verdicts
