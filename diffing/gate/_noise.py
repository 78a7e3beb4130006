"""How long the agent's own noise makes an equal candidate wait, and what would shorten that."""

import bisect
import math
from collections.abc import Sequence, Set
from typing import NamedTuple

from diffing.gate._evidence import CountsByCheck, share_evidence
from diffing.gate._verdict import Check, percent
from diffing.stats._betting import PASS_BETS, Below

TRIALS_FACTOR = 4  # as many trials as now
_FEWEST_SIGHTINGS = 2  # on each side: one difference says little about a rate
_LONGEST = 10**6  # conversations


class Noise(NamedTuple):
    check: Check
    conversations: int  # in all, until an equal candidate passes the check
    with_more_trials: int


def slowest_noise(
    undecided: Sequence[Check],
    counts: CountsByCheck,
    accepted: Set[str],
    conversations: int,
    alpha: float,
) -> Noise | None:
    """It rests on the scores' spread, which is known long before their mean is."""
    found = []
    for check in (each for each in undecided if each.control and each.limit):
        entries = counts.conversations(check.name)
        scores = share_evidence(entries, accepted, rescored=False, uncontrolled_fails=False).to_pass
        # Chance favours each side alike. What one side has beyond that is no noise.
        spread = min(
            sum(weight * score**2 for score, weight in scores.items() if score * side > 0)
            for side in (1, -1)
        )
        if spread >= _FEWEST_SIGHTINGS:
            needs = (
                _until_a_pass(spread / conversations, check.n / conversations, size, check, alpha)
                for size in (1, 1 / math.sqrt(TRIALS_FACTOR))
            )
            found.append(Noise(check, *needs))
    return max(found, key=lambda noise: noise.conversations, default=None)


def _until_a_pass(share: float, eligible: float, size: float, check: Check, alpha: float) -> int:
    """If `share` of all conversations score `size`, and as many score its opposite."""

    def passes(count: int) -> bool:
        scores = {size: share * count, -size: share * count, 0: (eligible - 2 * share) * count}
        return Below(scores, 1.0, alpha, PASS_BETS).shown(check.limit or 0)

    return bisect.bisect_left(range(_LONGEST), True, key=passes)


def noise_note(check: Check, needed: int, fewer: int, trials: int) -> str:
    return (
        f"the agent is noisy: the control shows {check.name} in {percent(check.control or 0)} of "
        f"the conversations that count, so even an equal candidate needs about {needed:,} in all. "
        f"With worker.trials: {trials * TRIALS_FACTOR} (or backtest --trials), as few as {fewer:,} "
        f"would do, at {TRIALS_FACTOR} times the replays for each. A lower temperature in "
        "production, or a wider limit on that check, also shortens the wait"
    )
