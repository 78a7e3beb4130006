"""Several replays of one request, and what more of them would save."""

import math
from collections.abc import Sequence, Set

from diffing.gate._evidence import CountsByCheck, share_evidence
from diffing.gate._verdict import Check
from diffing.stats._betting import PASS_BETS, Below

_TRIALS_FACTOR = 4  # as many trials as now
_WORTH_SAYING = 0.75  # of the conversations that are needed now
# At this level many times the evidence so far is needed, so growths compare as rates do.
_TINY_ALPHA = 1e-30


def share_with_more_trials(
    undecided: Sequence[Check], counts: CountsByCheck, accepted: Set[str]
) -> float | None:
    """The share of the conversations still needed that would do with `_TRIALS_FACTOR` the trials.

    It takes all spread for noise, which averaging N replays shrinks by the root of N.
    """
    slowest = max(undecided, key=lambda check: check.needed or 0, default=None)
    if not (slowest and slowest.needed and slowest.control and slowest.limit is not None):
        return None
    entries = counts.conversations(slowest.name)
    values = share_evidence(entries, accepted, rescored=False, uncontrolled_fails=False).to_pass
    now = Below(values, 1.0, _TINY_ALPHA, PASS_BETS)
    mean, shrink = now.mean, math.sqrt(_TRIALS_FACTOR)
    averaged = {mean + (value - mean) / shrink: weight for value, weight in values.items()}
    before = now.growth_needed(slowest.limit)
    after = Below(averaged, 1.0, _TINY_ALPHA, PASS_BETS).growth_needed(slowest.limit)
    return after / before if before and after and after / before <= _WORTH_SAYING else None


def trials_note(trials: int, needed: int, fewer: int) -> str:
    return (
        f"the wait is for noise: with worker.trials: {trials * _TRIALS_FACTOR} "
        f"(or backtest --trials), as few as {fewer:,} more conversations would do in place of "
        f"{needed:,}, at {_TRIALS_FACTOR} times the replays for each"
    )
