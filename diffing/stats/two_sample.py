"""An anytime-valid test that one sample's mean is past a limit set by another's.

Suppose the lower sample's true mean is m. If the limit holds, the higher sample's mean is at most
ratio * m + margin. Then a bet that the first lies below m, and a bet that the second lies above its
bound, are both fair at best, and so is the product of their winnings. m is unknown, so the evidence
is the least that product comes to for any m. By Ville's inequality it ever reaches 1/alpha with
probability at most alpha, however often it is looked at, whatever the samples' sizes.

The bets are fixed and mixed, so only counts are needed, in any order.
"""

import math
from collections.abc import Callable, Mapping

Sample = Mapping[float, int]  # how often each value occurred; none is negative

_STAKES = (0.0, 0.01, 0.03, 0.08, 0.18, 0.35, 0.6, 0.9)
_CAP_EXPONENTS = range(-8, 24)
_EDGE = 1e-9
_SEARCH_STEPS = 30
_GOLDEN = (math.sqrt(5) - 1) / 2

# Choosing a cap after seeing the data is one test for each possible cap.
LOG_CAPS = math.log(len(_CAP_EXPONENTS))


def size(sample: Sample) -> int:
    return sum(sample.values())


def mean(sample: Sample) -> float | None:
    count = size(sample)
    return sum(value * times for value, times in sample.items()) / count if count else None


def quantile(sample: Sample, share: float) -> float:
    """The least value that covers `share` of those above zero. 0 if there are none."""
    left = share * sum(times for value, times in sample.items() if value > 0)
    for value in sorted(value for value in sample if value > 0):
        left -= sample[value]
        if left <= 0:
            return value
    return 0.0


def log_evidence(higher: Sample, lower: Sample, ratio: float = 1, margin: float = 0) -> float:
    """Against mean(higher) <= ratio * mean(lower) + margin, for values from 0 to 1. At least 0."""
    high, low = mean(higher), mean(lower)
    if high is None or low is None or high <= ratio * low + margin:
        return 0.0

    def winnings(log_m: float) -> float:
        m = math.exp(log_m)
        bound = ratio * m + margin
        above = [(value / bound - 1, times) for value, times in higher.items()]
        below = [((m - value) / (1 - m), times) for value, times in lower.items()]
        return _log_wealth(above) + _log_wealth(below)

    least_m = max(0.0, -margin / ratio) + _EDGE  # below it, the bound would be under 0
    # Most looks find nothing, and one m without winnings is enough to show that.
    weight = size(higher) / (size(higher) + size(lower))
    pooled = weight * (high - margin) / ratio + (1 - weight) * low
    if least_m < pooled < 1 - _EDGE and winnings(math.log(pooled)) <= 0:
        return 0.0
    # Every factor is log-convex in m, so there is one minimum.
    return max(0.0, _minimum(winnings, math.log(least_m), math.log1p(-_EDGE)))


def log_evidence_under(sample: Sample, other: Sample, ratio: float, margin: float) -> float:
    """For mean(sample) < ratio * mean(other) + margin: the same bets, with the sides exchanged."""
    if margin >= 1 - 2 * _EDGE:
        return math.inf
    return log_evidence(other, sample, 1 / ratio, -margin / ratio)


def log_evidence_capped(higher: Sample, lower: Sample, ratio: float, margin: float = 0) -> float:
    """The same for unbounded values, cut off at a power of two. Add LOG_CAPS to the threshold.

    A low cap sees a shift of the whole sample soonest, and a high one a few runaways.
    """
    caps = {_cap(sample, share) for sample in (higher, lower) for share in (0.9, 1.0)}
    return max(
        log_evidence(scaled(higher, cap), scaled(lower, cap), ratio, margin / cap) for cap in caps
    )


def _cap(sample: Sample, share: float) -> float:
    """The least power of two that covers `share` of the values above zero."""
    exponent = math.ceil(math.log2(quantile(sample, share) or 1))
    return 2.0 ** min(max(exponent, _CAP_EXPONENTS[0]), _CAP_EXPONENTS[-1])


def scaled(sample: Sample, cap: float) -> Sample:
    """From 0 to 1, where 1 is `cap` or more."""
    below = {value / cap: times for value, times in sample.items() if value < cap}
    return below | {1.0: size(sample) - size(below)}


def _log_wealth(returns: list[tuple[float, int]]) -> float:
    logs = [sum(times * math.log1p(stake * gain) for gain, times in returns) for stake in _STAKES]
    best = max(logs)
    return best + math.log(sum(math.exp(log - best) for log in logs) / len(logs))


def _minimum(function: Callable[[float], float], low: float, high: float) -> float:
    """Golden-section search."""
    left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
    at_left, at_right = function(left), function(right)
    for _ in range(_SEARCH_STEPS):
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = high - _GOLDEN * (high - low)
            at_left = function(left)
        else:
            low, left, at_left = left, right, at_right
            right = low + _GOLDEN * (high - low)
            at_right = function(right)
    return min(at_left, at_right)
