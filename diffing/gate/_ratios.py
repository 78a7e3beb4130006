"""What the candidate spends in tokens, turns, time and money, beside what the control does.

The bets need bounded values, so they test a ratio that is capped for each request. The ratio that
is shown is that of the totals, which nothing caps. A pass needs both to be within the limit.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from diffing.comparing._check_list import GateCheck
from shadow_core.run import Run

HIGHER = "higher:"  # before a check's name, it makes the key by which a person accepts its ratio
TOTAL = "#total"  # `check#total|SIDE|` counts UNIT for each token, turn, second or dollar
UNIT = 10**7


@dataclass(frozen=True, slots=True)
class Totals:
    candidate: float
    usual: float  # the control's, or the primary's where no control ran well
    requests: float

    @property
    def ratio(self) -> float:
        return self.candidate / self.usual

    def is_over(self, limit: float, slack: float) -> bool:
        return self.ratio > limit and self.candidate - self.usual > slack * self.requests


def totals_of(counts: Mapping[str, int], check: str) -> Totals | None:
    sides = ("candidate", "usual", "requests")
    totals = Totals(*(counts.get(f"{check}{TOTAL}|{side}|", 0) / UNIT for side in sides))
    return totals if totals.usual else None


def amounts_of(check: GateCheck, primary: Run, ratio: float, usual: float | None) -> list[float]:
    """The candidate's amount and the usual one, from their ratios to the primary's."""
    amount = (check.measure(primary) if check.measure else None) or 0.0
    # Redis adds 64-bit integers, which one absurd figure must not overflow.
    return [min(amount * times, UNIT) for times in (ratio, 1.0 if usual is None else usual)]


def with_tool_time(run: Run, primary: Run) -> Run:
    """As if each taped or simulated call had taken as long as that tool did for the primary."""
    stood_in = [call.tool for call in run.calls if call.source != "live"]
    if not stood_in or run.seconds is None or not primary.seconds:
        return run
    times: dict[str, list[float]] = defaultdict(list)
    for call in primary.calls:
        if call.seconds and not call.delegated:
            times[call.tool].append(call.seconds)
    if not (spent := sum(map(sum, times.values()))) > 0:
        return run
    # Calls that overlapped took less time together than their sum.
    available = primary.seconds - sum(turn.seconds or 0.0 for turn in primary.turns)
    saved = sum(sum(times[tool]) / len(times[tool]) for tool in stood_in if tool in times)
    return replace(run, seconds=run.seconds + saved * min(1.0, max(0.0, available) / spent))
