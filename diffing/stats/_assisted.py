"""A test of the mean of labels from -1 to 1, which a predictor of the labels can shorten.

After Csillag, Struchiner and Goedert, "Prediction-powered e-values". A label less a weight times
the prediction's distance from its own mean has the label's mean, however wrong the predictor is,
and less noise if it is right. Half of the wealth is bet on the plain labels, so a useless predictor
costs little.
"""

import math
from collections import Counter
from collections.abc import Mapping

from diffing.stats._betting import Below, Bets

# Labels are mostly all alike, where the boldest bet wins, or else near a coin's toss.
LABEL_BETS: Bets = ((0.95, 0.25), (0.6, 0.2), (0.38, 0.27), (0.22, 0.15), (0.1, 0.09), (0.04, 0.04))

_WEIGHT = 0.7
_FEWEST_PREDICTIONS = 30

Labelled = Mapping[tuple[int, int | None], int]  # how often each label came with each prediction


def is_shown_below(
    labelled: Labelled, predicted: Mapping[int, int], limit: float, alpha: float
) -> bool:
    """`predicted` counts the predictions for items of the same population that have no label."""
    plain: Counter[float] = Counter()
    for (label, _), times in labelled.items():
        plain[label] += times
    claim, others = Below(plain, 1, alpha, LABEL_BETS), sum(predicted.values())
    if others < _FEWEST_PREDICTIONS:
        return claim.shown(limit)
    centre = sum(value * times for value, times in predicted.items()) / others
    variance = sum((value - centre) ** 2 * times for value, times in predicted.items()) / others
    room = 1 + _WEIGHT * (1 + centre) - limit
    gains = [
        ((limit - label + (0 if guess is None else _WEIGHT * (guess - centre))) / room, times)
        for (label, guess), times in labelled.items()
    ]
    exposed = sum(times for (_, guess), times in labelled.items() if guess is not None)
    wealth = 0.0
    for stake, share in LABEL_BETS:
        alone = sum(n * math.log1p(stake * (limit - x) / (1 - limit)) for x, n in plain.items())
        helped = sum(times * math.log1p(stake * gain) for gain, times in gains)
        # The centre is an estimate, whose error repeats in every bet. This is what that error
        # adds to the expected winnings, by the normal approximation.
        helped -= (stake * _WEIGHT * exposed / room) ** 2 * variance / (2 * others)
        wealth += share * (math.exp(min(alone, 100)) + math.exp(min(helped, 100))) / 2
    return wealth * alpha >= 1


def is_shown_above(
    labelled: Labelled, predicted: Mapping[int, int], limit: float, alpha: float
) -> bool:
    negated = {(-label, guess and -guess): times for (label, guess), times in labelled.items()}
    return is_shown_below(negated, {-value: n for value, n in predicted.items()}, -limit, alpha)
