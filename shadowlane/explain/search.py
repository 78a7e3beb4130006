"""Which of some numbered changes cause a finding. It knows nothing of agents or requests.

The examples were chosen for showing the finding, so the runs that chose them are never counted:
every figure is from new replays, and is set against new replays of the same examples.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from shadowlane.verdict.causes import Frequency, Outcome

Kept = frozenset[int] | None  # the changes that stay in; None is the control
# Whether each of that many replays, from the nth on, showed the finding. One that says nothing,
# such as a crash, is left out.
Replays = Callable[[Kept, int, int], Awaitable[Sequence[bool]]]

NONE: frozenset[int] = frozenset()
# After so many replays of each, a p-value under the first figure is a difference, and one over the
# second is none. The first figures add up to the chance of a false difference: 1%.
_LOOKS = ((20, 0.001, 1.0), (40, 0.003, 0.25), (80, 0.003, 0.1), (160, 0.003, 0.05))
_ODDS = math.log(200)  # at which a step of the search is settled
_STEP, _MOST_IN_A_STEP = 4, 80
_ATTEMPTS = 3


class SearchStopped(Exception):
    """Raised by `Replays`, with the reason."""


@dataclass
class Cause:
    changes: list[int]  # more than one if they only harm together
    with_all: Frequency
    without: list[Frequency]  # each of them put back alone


@dataclass
class Conclusion:
    outcome: Outcome = "undecided"
    causes: list[Cause] = field(default_factory=list)
    cleared: frozenset[int] = NONE
    code_too: bool = False  # the causes do not account for all of it
    stopped: str | None = None


def chance_of(more: Frequency, less: Frequency) -> float:
    """Fisher's exact test, one-sided. Examples that differ only make it more cautious."""
    shown = more.shown + less.shown
    ways = sum(
        math.comb(more.replays, k) * math.comb(less.replays, shown - k)
        for k in range(more.shown, shown + 1)
    )
    return ways / math.comb(more.replays + less.replays, shown)


class CauseSearch:
    def __init__(
        self, changes: int, replays: Replays, has_control: bool, is_known_real: bool = False
    ) -> None:
        """`is_known_real`: the traffic has shown it beyond doubt, so it is never called noise."""
        self.everything = frozenset(range(changes))
        self.seen: dict[Kept, Frequency] = defaultdict(Frequency)
        self._replays = replays
        self._has_control = has_control
        self._is_known_real = is_known_real
        self._asked: dict[Kept, int] = defaultdict(int)
        self._steps = 0

    async def run(self) -> Conclusion:
        found = Conclusion()
        try:
            await self._search(found)
        except SearchStopped as stop:
            found.stopped = str(stop)
        if found.causes:
            found.outcome = "changes"
        return found

    async def _search(self, found: Conclusion) -> None:
        left, failures = self.everything, 0
        while (is_harmful := await self._is_more(left, NONE)) and failures < _ATTEMPTS:
            if cause := await self._one_cause(left):
                found.causes.append(cause)
                left -= set(cause.changes)
            else:
                failures += 1
        if is_harmful is not False:
            return
        if found.causes:
            found.cleared = left
            if self._has_control and self.seen[NONE].shown:
                found.code_too = bool(await self._is_more(NONE, None))
            return
        if not self._has_control:
            found.cleared = left if self.seen[NONE].shown >= 5 else NONE
            return
        is_in_code = await self._is_more(NONE, None, self._is_known_real)
        if is_in_code:
            found.outcome, found.cleared = "code", left
        elif not self._is_known_real and await self._is_more(left, None) is False:
            found.outcome, found.cleared = "noise", left
        elif left and await self._is_more(left, NONE, patient=True):  # a rare harm
            found.causes += filter(None, [await self._one_cause(left)])

    async def _one_cause(self, left: frozenset[int]) -> Cause | None:
        """The search's own replays chose the suspects, so other replays must confirm them."""
        rates = [(self.seen[k].shown + 0.5) / (self.seen[k].replays + 1) for k in (left, NONE)]

        async def harms(kept: frozenset[int]) -> bool:
            return await self._is_nearer(kept, *rates)

        suspects = frozenset(await _fewest(NONE, sorted(left), harms))
        for each in sorted(suspects) if len(suspects) > 1 else ():
            if await self._is_more(frozenset([each]), NONE):
                suspects = frozenset([each])
                break
        # Beside a second cause that is enough by itself, putting one back changes nothing.
        for among in (left, suspects):
            if all([await self._is_more(among, among - {each}, True) for each in suspects]):
                without = [replace(self.seen[among - {each}]) for each in sorted(suspects)]
                return Cause(sorted(suspects), replace(self.seen[among]), without)
        return None

    async def _is_more(self, first: Kept, second: Kept, patient: bool = False) -> bool | None:
        """Whether the first shows the finding more often. None if the replays cannot tell."""
        if first == second:
            return False
        for count, different, alike in _LOOKS:
            for kept in (first, second):
                await self._fill(kept, count)
            chance = chance_of(self.seen[first], self.seen[second])
            if chance < different:
                return True
            # Patience is for a finding too rare to have shown yet.
            if chance > alike and not (patient and self.seen[first].shown < 10):
                return False
        return None

    async def _fill(self, kept: Kept, count: int) -> None:
        while (asked := self._asked[kept]) < count:
            self._asked[kept] += (more := min(20, count - asked))
            results = await self._replays(kept, asked, more)
            self.seen[kept].shown += sum(results)
            self.seen[kept].replays += len(results)

    async def _is_nearer(self, kept: frozenset[int], high: float, low: float) -> bool:
        """Wald's sequential test of the two rates."""
        odds = 0.0
        for _ in range(0, _MOST_IN_A_STEP, _STEP):
            self._steps += _STEP
            for shows in await self._replays(kept, self._steps, _STEP):
                odds += math.log(high / low if shows else (1 - high) / (1 - low))
            if abs(odds) >= _ODDS:
                break
        return odds > 0


async def _fewest(
    beside: frozenset[int], among: list[int], harms: Callable[[frozenset[int]], Awaitable[bool]]
) -> list[int]:
    """The fewest of `among` that do harm beside the others, by halves (Junker's QuickXplain)."""
    if len(among) == 1:
        return among
    first, second = among[: len(among) // 2], among[len(among) // 2 :]
    if await harms(beside.union(first)):
        return await _fewest(beside, first, harms)
    needed = await _fewest(beside.union(first), second, harms)
    if await harms(beside.union(needed)):
        return needed
    return await _fewest(beside.union(needed), first, harms) + needed
