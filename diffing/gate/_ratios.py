"""What the candidate spends in tokens, turns, time and money, beside what the control does.

The bets need bounded values, so they test a ratio that is capped for each request. The ratio that
is shown is that of the totals, which nothing caps. A pass needs both to be within the limit.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from diffing.comparing._check_list import GateCheck
from diffing.comparing._comparison import RUNAWAY
from shadow_core.run import Run

HIGHER = "higher:"  # before a check's name, it makes the key by which a person accepts its ratio
TOTAL = "#total"  # `check#total|SIDE|` counts UNIT for each token, turn, second or dollar
UNIT = 10**7
STALLED = f"latency{TOTAL}|stalled|"  # what was taken off the candidate's total
_SLACKS_IN_A_RUN = 2  # the least that a run counts as, so that the slack is the default limit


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


def _stalled_seconds(run: Run, primary: Run) -> float:
    """A process may stall while a run waits for its model, so this excuses only the time that the
    run took beyond the primary's.
    """
    if not (run.stalled and run.seconds and primary.seconds):
        return 0.0
    return max(0.0, min(run.stalled, run.seconds - primary.seconds, UNIT))


def as_if_live(run: Run, primary: Run) -> tuple[Run, float]:
    """The run with the time that a user would have waited, and the stalls that were taken off."""
    run = _with_tool_time(run, primary)
    stalled = _stalled_seconds(run, primary)
    return replace(run, seconds=(run.seconds or 0.0) - stalled) if stalled else run, stalled


def excess_of(check: GateCheck, primary: Run, ratio: float, usual: float | None) -> float:
    """The candidate's capped ratio less the usual one, which is what the bets see."""
    amount = (check.measure(primary) if check.measure else None) or 0.0
    usual = 1.0 if usual is None else usual
    if abs(ratio - usual) * amount < check.slack:
        return 0.0
    # Beside a run of a few milliseconds, any hiccup would count as the worst that can happen.
    scale = amount / max(amount, _SLACKS_IN_A_RUN * check.slack)
    return min(ratio * scale, RUNAWAY) - min(usual * scale, RUNAWAY)


def _with_tool_time(run: Run, primary: Run) -> Run:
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
