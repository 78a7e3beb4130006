"""How many conversations to replay each second, and which share that is. No I/O or clock."""

import math
from dataclasses import dataclass

from diffing import Verdict
from shadow_core.config.policy import GateConfig

_FIRST = 50  # conversations of a pair that are all replayed, so that a broken one fails at once
_BURST = 5  # conversations that may be replayed together before the share falls

_TRICKLE = 10  # conversations in each `max_silence`, so that a pass does not go stale
_SHORTEST_SECONDS = 10.0
_STEADY_SECONDS = 3600.0
_SPARE = 1.1  # an estimate that is met exactly leaves a long tail of small ones
_MOST_GROWTH = 20  # an estimate from few conversations can be far too high
_LEAST_YIELD = 0.02


@dataclass
class Intake:
    seconds_observed: float = 0.0
    open: int = 0  # conversations that were replayed, and are not counted yet
    chosen: int = 0  # conversations, and requests that stand alone, whether they counted or not

    def yield_of(self, verdict: Verdict) -> float:
        """The share of those chosen that count, which polls, repeats and skips do not."""
        share = (verdict.conversations + self.open + _FIRST) / (self.chosen + _FIRST)
        return min(1.0, max(_LEAST_YIELD, share))


def planned_rate(verdict: Verdict, progress: Intake, gate: GateConfig) -> float:
    """Conversations to choose each second."""
    if verdict.verdict == "fail":
        return 0.0
    rate = _TRICKLE / gate.max_silence
    if verdict.verdict == "wait":
        # Some waits have no estimate, and the last hours of min_duration must be seen too.
        steady = max(gate.min_compared, _FIRST) / max(gate.min_duration, _STEADY_SECONDS)
        left = max(gate.min_duration - progress.seconds_observed, _SHORTEST_SECONDS)
        rate = max(rate, steady, (_wanted(verdict, gate) * _SPARE - progress.open) / left)
    return rate / progress.yield_of(verdict)


def share_to_choose(
    rate: float | None, crowd: float, gap: float, offered: int
) -> tuple[float, float]:
    """The chance that a new conversation is replayed, and the crowd once it has joined.

    It is number `offered` of its pair, and comes `gap` seconds after the last. `crowd` counts new
    conversations, and forgets them in the time that the plan takes for one burst. A burst over the
    crowd is therefore the planned `rate` (None before the first plan) over the rate of arrivals.
    """
    if rate == 0:
        return 0.0, 0.0
    crowd = crowd * math.exp(-max(0, gap) * (rate or 0) / _BURST) + 1
    return 1.0 if offered <= _FIRST else min(1.0, _BURST / crowd), crowd


def _wanted(verdict: Verdict, gate: GateConfig) -> int:
    estimates = [check.needed or 0 for check in verdict.checks if check.verdict == "wait"]
    least = gate.min_compared - verdict.compared if verdict.conversations else gate.min_compared
    most = max(gate.min_compared, _MOST_GROWTH * max(verdict.conversations, _FIRST))
    return min(max(verdict.needed or 0, least, *estimates), most)
