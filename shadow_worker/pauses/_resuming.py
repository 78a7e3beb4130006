"""Decides from which pause a request is replayed, and when it cannot be compared."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from shadow_core.capture import Captured
from shadow_core.replay import Envelope
from shadow_core.run import Run
from shadow_store.config import ServiceConfig
from shadow_worker._lane import Lane, fails_unlike
from shadow_worker.pauses._marks import (
    clues_of,
    is_resumed_by,
    state_calls,
    unasked_calls,
    waiting_tools,
)
from shadow_worker.pauses._own import NO_OWN_PAUSE, PAUSE_MISSING, OwnPauses
from shadow_worker.targets import Skip

if TYPE_CHECKING:
    from shadow_worker._trials import Weighed

Weigh = Callable[[OwnPauses | None], Awaitable["Weighed"]]  # None: from the primary's pause

_LONGEST_CHAIN = 5  # pauses in a row; each is replayed again for every later one
_MOST_READ = 3  # of the captures that the clues lead to
_LOOKS, _LOOK_EVERY = 8, 0.25  # seconds


class Pauses(Protocol):
    """The captures in which the primary paused."""

    may_grow: bool  # another worker may be about to add one

    async def marked(self, marks: Sequence[str]) -> list[tuple[str, float]]:
        """The id and the time of a capture, for each of these marks that it has."""

    async def get(self, capture_id: str) -> Captured | None: ...


class Resuming:
    def __init__(
        self, config: ServiceConfig, pauses: Pauses, envelope_of: Callable[[Captured], Envelope]
    ) -> None:
        self._config, self._pauses, self._envelope_of = config, pauses, envelope_of

    async def weigh(self, capture: Captured, candidate: Lane, weigh: Weigh) -> "Weighed":
        """Raises Skip.

        Without a pause of its own, a side resumes the primary's. That counts where it works, as
        it mostly does. Where it does not, the candidate may only be unable to read that pause.
        """
        chain = await self._chain(capture)
        is_the_agents = bool(chain) or _began_from_a_pause(capture)
        for _ in range(_LOOKS if is_the_agents and self._pauses.may_grow else 0):
            if not chain:  # after a quick approval, both requests are read at the same time
                await asyncio.sleep(_LOOK_EVERY)
                chain = await self._chain(capture)
        if chain and (weighed := await self._from_own(chain, candidate, weigh)):
            return weighed
        weighed = await weigh(None)
        if is_the_agents and _is_stuck(capture, weighed):
            raise Skip(PAUSE_MISSING)
        return weighed

    async def _from_own(
        self, chain: list[Captured], candidate: Lane, weigh: Weigh
    ) -> "Weighed | None":
        own = OwnPauses(self._config, candidate, chain, self._envelope_of)
        try:
            weighed = await weigh(own)
        except Skip:
            if not own.lacking:
                raise
        if own.lacking == NO_OWN_PAUSE:
            raise Skip(NO_OWN_PAUSE)
        # If the primary's own code cannot go on from its own pause, something was not carried.
        return None if own.lacking or _control_is_stuck(weighed) else weighed

    async def _chain(self, capture: Captured) -> list[Captured]:
        """The pauses that lead up to it, oldest first. Empty if one of them is missing."""
        chain = [capture]
        while pause := await self._pause_of(chain[0], {each.mirrored.id for each in chain}):
            if len(chain) > _LONGEST_CHAIN:
                return []
            chain.insert(0, pause)
        return chain[:-1] if len(chain) > 1 and waiting_tools(chain[0]) is None else []

    async def _pause_of(self, capture: Captured, later: set[str]) -> Captured | None:
        if not (clues := clues_of(capture)):
            return None
        hits, now = Counter(await self._pauses.marked(clues)), capture.mirrored.at
        found = [each for each in hits if each[0] not in later]
        # One that seems to be later may only have been mirrored later.
        found.sort(key=lambda each: (-hits[each], each[1] > now, abs(now - each[1])))
        for capture_id, _ in found[:_MOST_READ]:
            pause = await self._pauses.get(capture_id)
            if pause and is_resumed_by(pause.primary, capture.primary):
                return pause
        return None


def _goes_on(run: Run, primary: Run) -> bool:
    """Whether it made as many calls unasked as the primary, of whatever name, and went on."""

    def made(each: Run) -> int:
        return sum(call.outcome != "invalid" for call in unasked_calls(each))

    is_asked = bool(run.turns) or not primary.turns
    return is_asked and made(run) >= made(primary) and not fails_unlike(run, primary)


def _control_is_stuck(weighed: "Weighed") -> bool:
    control = weighed.control
    if control is None or (control.error and control.error.kind == "unusable"):
        return False
    return not _goes_on(control, weighed.reference)


def _began_from_a_pause(capture: Captured) -> bool:
    """The result of a tool that only the client runs is no more than history."""
    primary = capture.primary
    if (named := waiting_tools(capture)) is None:
        return False
    loaded = json.dumps([call.result for call in state_calls(primary)])
    is_kept = any(each in loaded for each in primary.resumes)
    return bool(is_kept or unasked_calls(primary) or named & (primary.code or {}).keys())


def _is_stuck(capture: Captured, weighed: "Weighed") -> bool:
    """Whether the candidate could not go on from a pause of the primary's."""
    if _control_is_stuck(weighed):
        return False
    run = weighed.candidate
    known = {*run.offered, *(run.code or ())}
    lacks_a_tool = bool(known and (waiting_tools(capture) or set()) - known)
    return lacks_a_tool or not _goes_on(run, weighed.reference)
