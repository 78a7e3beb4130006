"""Which replays are offered the primary's turns, and what a reused turn counts as."""

import math
from collections import Counter
from dataclasses import replace

import structlog

from diffing import ReuseTally
from shadow_core.config.replays import WorkerConfig
from shadow_core.replay import Envelope
from shadow_core.reuse import Reuse
from shadow_core.run import Run
from shadow_worker._volatile import why_unmatched

log = structlog.get_logger()

_RETRY_AFTER = 100  # captures


def can_offer(reference: Run) -> bool:
    return bool(reference.requests and any(each.response for each in reference.requests.sent))


def offering(
    envelope: Envelope, reference: Run, worker: WorkerConfig, turns: list[int] | None = None
) -> Envelope:
    """With `turns`, only those are offered."""
    if turns == [] or reference.requests is None:
        return envelope
    return replace(envelope, reuse=Reuse(reference.requests, list(worker.reuse_ignore), turns))


def reused_turns(run: Run) -> list[int]:
    """The reference's turns, by index."""
    sent = run.requests.sent if run.requests else []
    return sorted(each.reused for each in sent if each.reused is not None)


def with_waits(run: Run, reference: Run) -> Run:
    """As if it had waited for each reused turn as long as the reference did."""
    if not (run.requests and reference.requests and reused_turns(run)):
        return run
    turns, waits = list(run.turns), []
    for sent in run.requests.sent:
        if sent.reused is not None and (source := reference.requests.of_turn(sent.reused)):
            seconds = reference.turns[source.turn].seconds or 0.0
            turns[sent.turn] = replace(turns[sent.turn], seconds=seconds)
            waits.append((source.began, source.began + seconds))
    # Turns that overlapped count once, and those after the response not at all.
    waited, reached, end = 0.0, 0.0, reference.seconds or float("inf")
    for began, ended in sorted(waits):
        waited += max(0.0, min(ended, end) - max(began, reached))
        reached = max(reached, ended)
    return replace(run, turns=turns, seconds=None if run.seconds is None else run.seconds + waited)


def tally(reference: Run, candidate: Run, control: Run | None, ignore: list[str]) -> Counter[str]:
    sums = ReuseTally.of_turns(len(candidate.turns), len(reused_turns(candidate)))
    if control and not control.error and (why := why_unmatched(reference, control, ignore)):
        sums += ReuseTally.of_unmatched(why)
    return sums


class ReuseWatch:
    """Spares a candidate's build the offers of turns that it could not keep."""

    def __init__(self) -> None:
        self._off_for: tuple[str, str] | None = None
        self._captures_left = 0.0

    def may_offer(self, version: str, build: str) -> bool:
        """Call it once for each capture."""
        self._captures_left -= 1
        return self._off_for != (version, build) or self._captures_left < 0

    def forget(self) -> None:
        self._off_for = None

    def turn_off(self, run: Run, cause: str, captures: float = math.inf) -> None:
        if self._off_for != (run.version, run.build):
            log.warning("reuse_turned_off", version=run.version, cause=cause)
            self._captures_left = 0
        self._off_for = run.version, run.build
        self._captures_left = max(self._captures_left, captures)

    def pause(self, run: Run, cause: str) -> None:
        """For a cause that can go away without a new build, as another key can."""
        self.turn_off(run, cause, _RETRY_AFTER)
