"""The workers' pacing, on a simulated clock and a day's traffic."""

import math
import random

from diffing import TrafficStatus, Verdict
from shadow_core.config.policy import GateConfig
from shadowlane.pacing.plan import Intake, planned_rate, share_to_choose

_DAY = 86_400
_MEAN_RATE = 0.2  # conversations a second: a fifth of that at night, and nine fifths at noon


class PacedClock:
    def __init__(self, gate: GateConfig, seed: int) -> None:
        self.now = 0.0
        self.offered = 0
        self._gate = gate
        self._rng = random.Random(seed)
        self._progress = Intake()
        self._crowd = 0.0
        self._verdict = Verdict("wait", "")

    @property
    def chosen(self) -> int:
        return self._progress.chosen

    def follow(self, verdict: Verdict) -> None:
        self._verdict = verdict

    def wait_for_a_chosen_one(self, status: TrafficStatus) -> None:
        rate = planned_rate(self._verdict, self._progress, self._gate)
        assert rate, "nothing is chosen after a fail"
        while True:
            traffic = _MEAN_RATE * (1 + 0.8 * math.sin(math.tau * self.now / _DAY))
            gap = self._rng.expovariate(traffic)
            self.now += gap
            self.offered += 1
            share, self._crowd = share_to_choose(rate, self._crowd, gap, self.offered)
            if self._rng.random() < share:
                break
        self._progress.chosen += 1
        status.seconds_observed = self._progress.seconds_observed = self.now
