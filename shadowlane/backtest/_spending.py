"""What a backtest will spend, and whether the next capture still fits its budget."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shadow_core.errors import ConfigError
from shadow_core.record import Record
from shadow_core.run import Run
from shadow_store.archive import Filed
from shadow_worker.replaying import Lane
from shadowlane.backtest.config import SpendLimit
from shadowlane.backtest.window import Volume


@dataclass(slots=True)
class Estimate(Record):
    """If each replay costs what the primary's run did, and none has been kept."""

    most_replays: int  # for the whole window
    replays_to_pass: int  # for gate.min_compared requests, the fewest with which all can pass
    tokens_each: float | None
    cost_each: float | None


class Spending:
    def __init__(self, limit: SpendLimit | None, lanes: Sequence[Lane], volume: Volume) -> None:
        self._limit = limit
        self._lanes = lanes
        self._volume = volume
        self._measure = "cost" if limit and limit.unit == "dollars" else "tokens"
        self._reserved = 0.0
        self._ours: Counter[Lane] = Counter()
        self._primary: Counter[Lane] = Counter()
        self._unmeasured: str | None = None
        if limit and getattr(volume, self._measure) is None:
            unknown = "a known price" if self._measure == "cost" else "a count of its tokens"
            fix = "give it in tokens" if volume.tokens else "leave it out"
            raise ConfigError(f"the budget cannot be kept, since no capture has {unknown}: {fix}")

    @property
    def tokens(self) -> int:
        return sum(lane.tokens for lane in self._lanes)

    @property
    def cost(self) -> float:
        return sum(lane.cost for lane in self._lanes)

    def estimate(self, captures: int, of_earlier_primaries: int, fewest: int) -> Estimate:
        sides = len(self._lanes)
        return Estimate(sides * captures + of_earlier_primaries, sides * fewest, *self._volume)

    def allows(self, capture: Filed, lanes: Sequence[Lane]) -> bool:
        if self._limit is None:
            return True
        promised: float = getattr(self, self._measure) + self._reserved
        fits = promised + self._expected(capture, lanes) <= self._limit.amount
        return fits and not self._unmeasured

    def reserve(self, capture: Filed, lanes: Sequence[Lane]) -> Callable[[], None]:
        """Returns what releases it, once the true spend is known."""
        amount = self._expected(capture, lanes) if self._limit else 0.0
        self._reserved += amount

        def release() -> None:
            self._reserved -= amount

        return release

    def observe(self, lane: Lane, primary: Run, run: Run) -> None:
        """Learn how much more than the primary a candidate spends."""
        ours = getattr(run, self._measure)
        theirs = getattr(primary, self._measure) or getattr(self._volume, self._measure)
        if ours is not None and theirs:
            self._ours[lane] += ours
            self._primary[lane] += theirs
        elif theirs and not run.error and any(not turn.error for turn in run.turns):
            self._unmeasured = run.version

    def why_stopped(self) -> str:
        if self._unmeasured:
            unknown = "price" if self._measure == "cost" else "token count"
            return f"the budget cannot be kept, since {self._unmeasured}'s {unknown} is unknown"
        return f"the budget of {self._limit} is spent: run the same command again to go on"

    def _expected(self, capture: Filed, lanes: Sequence[Lane]) -> float:
        each = getattr(capture, self._measure) or getattr(self._volume, self._measure) or 0.0
        times = (self._ours[e] / self._primary[e] if self._primary[e] else 1.0 for e in lanes)
        return each * sum(times)
