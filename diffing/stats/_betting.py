"""Tests of a bounded mean that stay valid however often they are read.

After Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting". A
gambler stakes a fixed fraction of their wealth on each value falling below a limit. If the mean
is at or above it the game is at best fair, and by Ville's inequality the wealth ever reaches
1/alpha with probability at most alpha. The same holds for a mixture of such gamblers, whose wealth
does not depend on the order of the values.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

# (fraction staked, share of the starting wealth). A pass is mostly shown on values with little
# noise, where the boldest bet wins; a fail on noisy ones.
Bets = tuple[tuple[float, float], ...]
PASS_BETS: Bets = (
    (0.99, 0.36), (0.7, 0.12), (0.45, 0.12), (0.28, 0.12),
    (0.16, 0.11), (0.08, 0.09), (0.03, 0.05), (0.008, 0.03),
)  # fmt: skip
FAIL_BETS: Bets = (
    (0.95, 0.2), (0.75, 0.2), (0.55, 0.2), (0.38, 0.15),
    (0.22, 0.1), (0.1, 0.08), (0.03, 0.04), (0.008, 0.03),
)  # fmt: skip

_HALVINGS = 20
_MOST_GROWTH = 1e7


@dataclass(frozen=True, slots=True)
class Below:
    """The claim that a mean is below a limit. For "above", negate the values and the limit."""

    weights: Mapping[float, float]  # how many times each value was seen
    top: float  # no value can exceed it
    alpha: float
    bets: Bets

    def __hash__(self) -> int:
        return hash((frozenset(self.weights.items()), self.top, self.alpha))

    def _frozen(self) -> "Below":
        """A copy to remember results by: most checks of one verdict have the same values."""
        return Below(dict(self.weights), self.top, self.alpha, self.bets)

    @property
    def size(self) -> float:
        return sum(self.weights.values())

    @property
    def mean(self) -> float:
        return sum(value * weight for value, weight in self.weights.items()) / self.size

    def shown(self, limit: float) -> bool:
        return self._wins(self._log_winnings(limit), 1.0)

    def bound(self) -> float:
        """The lowest limit that the mean is shown to be below."""
        return _bound(self._frozen())

    def _search_bound(self) -> float:
        low, high = self.mean, self.top
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if middle < self.top and self.shown(middle):
                high = middle
            else:
                low = middle
        return high

    def growth_needed(self, limit: float) -> float | None:
        """How many times the values so far would show the claim, if more were like them."""
        return _growth(self._frozen(), limit)

    def _search_growth(self, limit: float) -> float | None:
        mean, size = self.mean, self.size
        if mean >= limit:
            return None
        # If the mean is within noise of the limit, the estimated wait would be far too long.
        variance = (
            sum(weight * (value - mean) ** 2 for value, weight in self.weights.items()) / size
        )
        likely = min(mean + math.sqrt(variance / size), (limit + self.top) / 2)
        winnings = self._log_winnings(max(limit, likely))
        if not self._wins(winnings, _MOST_GROWTH):
            return None
        low, high = 1.0, _MOST_GROWTH
        for _ in range(_HALVINGS):
            middle = math.sqrt(low * high)
            low, high = (low, middle) if self._wins(winnings, middle) else (middle, high)
        return high

    def _log_winnings(self, limit: float) -> list[float]:
        room = self.top - limit
        gains = [((limit - value) / room, weight) for value, weight in self.weights.items()]
        return [
            sum([weight * math.log1p(stake * gain) for gain, weight in gains])
            for stake, _ in self.bets
        ]

    def _wins(self, log_winnings: list[float], growth: float) -> bool:
        wealth = sum(
            share * math.exp(min(growth * winnings, 100))
            for winnings, (_, share) in zip(log_winnings, self.bets, strict=True)
        )
        return wealth * self.alpha >= 1


_bound = functools.lru_cache(maxsize=4096)(Below._search_bound)
_growth = functools.lru_cache(maxsize=4096)(Below._search_growth)
