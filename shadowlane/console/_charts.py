"""The geometry of the charts. Positions are percentages, so a chart fits any width."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from diffing import Check
from shadowlane.console._words import moment

NO_EXCESS_AT, LIMIT_AT = 25.0, 55.0
_MARGIN = 2.0
# What stands in the limit's place for a check that is only reported.
_SCALE_WITHOUT_LIMIT = {"share": 0.1, "ratio": 0.25}

_MOST_POINTS = 60
_COMPARISONS_PER_POINT = 40  # with fewer, the lines show mostly chance
_FEWEST_POINTS = 8
_TOPS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class Interval:
    low: float
    estimate: float
    high: float


def interval(check: Check) -> Interval | None:
    """Every check has its limit at the same place, so that one line runs through them all."""
    if check.low is None or check.estimate is None or check.high is None:
        return None
    base = 1.0 if check.unit == "ratio" else 0.0
    scale = _SCALE_WITHOUT_LIMIT[check.unit] if check.limit is None else check.limit - base
    values = (check.low, check.estimate, check.high)
    return Interval(*(round(_position((value - base) / scale), 2) for value in values))


def _position(limits: float) -> float:
    """Linear from no excess to the limit, and compressed outside, so that nothing is cut off."""
    if limits < 0:
        return _MARGIN + (NO_EXCESS_AT - _MARGIN) / (1 - limits)
    if limits > 1:
        return 100 - _MARGIN - (100 - _MARGIN - LIMIT_AT) / math.sqrt(limits)
    return NO_EXCESS_AT + (LIMIT_AT - NO_EXCESS_AT) * limits


@dataclass(frozen=True)
class Point:
    index: int
    at: int
    compared: int
    shares: dict[str, float]  # by side


@dataclass(frozen=True)
class Timeline:
    points: list[Point]  # a period without a comparison has none
    periods: int
    seconds: int  # of one period
    top: float

    def x(self, point: Point) -> float:
        return round(100 * (point.index + 0.5) / self.periods, 2)

    def y(self, point: Point, side: str) -> float:
        return round(100 * (1 - point.shares[side] / self.top), 2)

    def path(self, side: str) -> str:
        """The line breaks where nothing was compared, since that is not zero."""
        indices = {point.index for point in self.points}
        return "".join(
            f"{'L' if point.index - 1 in indices else 'M'}{self.x(point)} {self.y(point, side)}"
            for point in self.points
        )

    def label(self, period: int) -> str:
        span = self.seconds * self.periods
        form = "%m-%d %H:%M" if span > 86400 else "%H:%M" if span > 3600 else "%H:%M:%S"
        return moment(self.points[0].at + period * self.seconds, form)


def timeline(
    counts: Mapping[int, Mapping[str, int]], step: int, what: str, sides: list[str]
) -> Timeline | None:
    """The share of comparisons whose `effects` or `tools` differ, from counts by start time."""
    starts = sorted(start for start, series in counts.items() if series.get("compared"))
    if not starts:
        return None
    compared = sum(counts[start]["compared"] for start in starts)
    wanted = min(_MOST_POINTS, max(_FEWEST_POINTS, compared // _COMPARISONS_PER_POINT))
    seconds = step * math.ceil(((starts[-1] - starts[0]) // step + 1) / wanted)
    periods: dict[int, list[Mapping[str, int]]] = {}
    for start in starts:
        periods.setdefault((start - starts[0]) // seconds, []).append(counts[start])
    points = []
    for index, merged in periods.items():
        total = sum(series["compared"] for series in merged)
        shares = {
            side: sum(series.get(f"divergences|{side}|{what}", 0) for series in merged) / total
            for side in sides
        }
        points.append(Point(index, starts[0] + index * seconds, total, shares))
    highest = max(value for point in points for value in point.shares.values())
    top = next((top for top in _TOPS if top >= highest), 1.0)
    return Timeline(points, points[-1].index + 1, seconds, top)


def width(part: float, whole: float) -> float:
    """Of a bar. Nothing out of nothing is an empty bar."""
    return round(100 * max(0.0, min(1.0, part / whole)), 2) if whole else 0.0
