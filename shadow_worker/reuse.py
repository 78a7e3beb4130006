"""Which replays are offered the primary's turns, and what a reused turn counts as."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import structlog

from diffing import ReuseTally
from shadow_core.config.replays import WorkerConfig
from shadow_core.replay import Envelope
from shadow_core.reuse import Reuse
from shadow_core.run import Run
from shadow_core.traffic import Mirrored
from shadow_worker._volatile import why_unmatched

log = structlog.get_logger()

_DAY = 86_400


def is_withheld(mirrored: Mirrored, share: float, daily: bool = False) -> bool:
    """Every worker draws the same lot for a conversation, and nothing in it sways the draw.

    `daily` draws anew each day. Otherwise a few keys that keep coming back may never be drawn.
    """
    key = (mirrored.conversation or mirrored.id).encode(errors="replace")
    day = b"%d" % (mirrored.at // _DAY) if daily and mirrored.conversation else b""
    lot = hashlib.blake2b(key + day, digest_size=8, person=b"unreused").digest()
    return int.from_bytes(lot) < share * 2**64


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


def other_model(reference: Run, run: Run) -> str | None:
    """The model that answered `run` where the reference asked for the same and got another."""
    usual: dict[tuple[str, str | None], set[str]] = {}
    for asked, answered in _models(reference):
        usual.setdefault(asked, set()).add(answered)
    others = (model for asked, model in _models(run) if model not in usual.get(asked, {model}))
    return next(others, None)


def _models(run: Run) -> Iterator[tuple[tuple[str, str | None], str]]:
    for sent in run.requests.sent if run.requests else ():
        assert run.requests is not None
        turn, setup = run.turns[sent.turn], run.requests.setup_of(sent)
        if turn.model and not (turn.error or turn.cut_short):
            yield (setup.endpoint, setup.model), turn.model


class ReuseWatch:
    """Turns reuse off for one candidate, until it is another build.

    Each worker finds out by itself. The gate finds out from the counts, and then leaves out every
    conversation that may have reused a turn.
    """

    def __init__(self, worker: WorkerConfig) -> None:
        # Not in a backtest, where a key is one conversation however many days it spans.
        self.draws_daily = False
        self._worker = worker
        self._off_for: tuple[str, str] | None = None

    def is_off(self, version: str, build: str) -> bool:
        return self._off_for == (version, build)

    def forget(self) -> None:
        self._off_for = None

    def turn_off(self, run: Run, cause: str) -> None:
        if not self.is_off(run.version, run.build):
            log.warning("reuse_turned_off", version=run.version, cause=cause)
        self._off_for = run.version, run.build

    def tally(self, reference: Run, candidate: Run, control: Run | None) -> Counter[str]:
        tally = ReuseTally.of_turns(len(candidate.turns), len(reused_turns(candidate)))
        if model := other_model(reference, candidate):
            self.turn_off(candidate, f"{model} answered in place of the primary's model")
            tally += ReuseTally.of_other_model(model)
        usable = control and not control.error
        if (
            control
            and usable
            and (why := why_unmatched(reference, control, self._worker.reuse_ignore))
        ):
            tally += ReuseTally.of_unmatched(why)
        return tally
