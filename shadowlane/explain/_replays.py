"""Replays a finding's examples, with changes put back, under a budget."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from diffing import ANSWERS
from shadow_core.capture import Captured
from shadow_core.changes import Change, Counterpart, PutBack, changes_between, likeness, same_change
from shadow_core.run import Run
from shadow_store.status import Spend
from shadow_store.stored import redactor_of
from shadow_worker.door import Door
from shadow_worker.replaying import Lane, ReplayStep, is_cut_short, live_evidence
from shadow_worker.targets import Skip
from shadow_worker.thinking import without_thinking_if_refused
from shadowlane.backtest.config import SpendLimit
from shadowlane.config import Config
from shadowlane.explain.search import Kept, SearchStopped
from shadowlane.verdict.causes import ShownChange
from shadowlane.verdict.changes import (
    ChangeList,
    changes_in,
    counterparts,
    is_volatile,
    setups_of,
    shown,
)

T = TypeVar("T")

MAX_EXAMPLES = 20
ENOUGH_FOUND = 10  # of a search of the archive
MAX_SEARCHED = 500
_SAME_STEP = 0.8
_NOT_PUT_BACK = (
    "the candidate sent a change that it was asked to put back. Upgrade its `dryrun`; a request "
    "that is signed (Bedrock with IAM) or sent over a WebSocket cannot be changed"
)


@dataclass
class Example:
    capture: Captured
    pairs: list[Counterpart] = field(default_factory=list)
    numbers: dict[Change, int | None] = field(default_factory=dict)  # None: it always stays


class ExampleReplays:
    def __init__(
        self,
        key: str,
        config: Config,
        door: Door,
        candidate: Lane,
        control: Lane | None,
        budget: SpendLimit,
    ) -> None:
        self.examples: list[Example] = []
        self.changes: list[ShownChange] = []  # by number
        self.fixed: list[ShownChange] = []
        self.too_large = False
        self.other_keys: Counter[str] = Counter()
        self.control = control
        self.lanes = [candidate, *filter(None, [control])]
        self._key, self._config, self._budget = key, config, budget
        self._candidate = candidate
        self._step = ReplayStep(config, control, door)
        self._slots = asyncio.Semaphore(config.backtest.concurrency)
        self._pace = asyncio.Lock()
        self._comes_from_errors = key.startswith(("error", "blocked", "runaway"))
        self._under_way = 0
        self._highest_cost = 0.0  # of one replay, in the budget's unit
        self._runs: list[tuple[Example, Run]] = []
        self._failures: Counter[Kept] = Counter()
        self._replays: Counter[Kept] = Counter()

    async def gather(self, captures: Iterable[Captured], are_known: bool) -> None:
        """Replay each once, to see its changes. Of the archive, only those that show it count."""
        usable = filter(self._is_usable, itertools.islice(captures, MAX_SEARCHED))
        size = 1  # the first tells what a replay costs, and whether it is safe
        while batch := list(itertools.islice(usable, size)):
            runs = await _all(self._run(self._candidate, each) for each in batch)
            for capture, run in zip(batch, runs, strict=True):
                keys = self._keys(capture, run) or set()
                self.other_keys.update(keys)
                self._comes_from_errors |= bool(run and _is_broken(run) and self._key in keys)
                if run and (are_known or self._key in keys):
                    self._runs.append((Example(capture), run))
            if len(self._runs) >= (MAX_EXAMPLES if are_known else ENOUGH_FOUND):
                break
            if not are_known and self._runs and self._spent() > self._budget.amount / 3:
                break
            size = min(2 * size, 8, MAX_EXAMPLES - len(self._runs))
        self.examples = [example for example, _ in self._runs]

    def _is_usable(self, capture: Captured) -> bool:
        self._step.note_primary(capture.primary)
        return not is_cut_short(capture.primary)

    async def list_changes(self) -> None:
        for side in ("primary", "candidate"):
            runs = [run if side == "candidate" else e.capture.primary for e, run in self._runs]
            if any(run.turns for run in runs) and not any(run.requests for run in runs):
                raise SearchStopped(
                    f"the {side}'s runs hold no model requests, so its changes can be neither "
                    "seen nor put back: its SDK must record `requests`, as dryrun.instrument() does"
                )
        agent, about = self._config.control, self.control and self.control.watch.last
        if agent and about:  # the noise of another version says nothing about these examples
            alike = [e for e in self._runs if agent.stands_for(e[0].capture.primary, about)]
            self._runs, self.control = (alike, self.control) if alike else (self._runs, None)
        self.examples = [example for example, _ in self._runs]
        noise: list[Change] = []
        first = self.examples[0].capture
        if self.control and (run := await self._run(self.control, first)) and not run.error:
            noise = [*changes_in(counterparts(first.primary, run))]
        known = {each.digest for e in self.examples for each in setups_of(e.capture.primary)}
        for example, run in self._runs:
            example.pairs = counterparts(example.capture.primary, run, known)
        numbers, fixed, redactor = ChangeList(), ChangeList(), redactor_of(self._config)
        everywhere = [pair for example in self.examples for pair in example.pairs]
        for example in self.examples:
            # With a change put back, it may reach an agent that only another example did.
            for pair in everywhere:
                if all(likeness(e.candidate, pair.candidate) < _SAME_STEP for e in example.pairs):
                    example.pairs.append(pair)
            found = changes_in(example.pairs)
            example.numbers = dict.fromkeys(found)
            for is_fixed, known_as, listed in (
                (False, numbers, self.changes),
                (True, fixed, self.fixed),
            ):
                own = [e for e in found if e.fixed == is_fixed and not is_volatile(e, noise)]
                for change, number in zip(own, known_as.number(own), strict=True):
                    example.numbers[change] = None if is_fixed else number
                    if number == len(listed):
                        listed += shown({change: found[change]}, redactor)
        self.too_large = any(
            each.primary and (each.primary.omitted or each.candidate.omitted) for each in everywhere
        )

    async def try_with(self, kept: Kept, start: int, count: int) -> list[bool]:
        examples = [self.examples[(start + i) % len(self.examples)] for i in range(count)]
        results = await _all(self._shows(each, kept) for each in examples)
        self._replays[kept] += count
        self._failures[kept] += results.count(None)
        if self._failures[kept] > self._replays[kept] / 2:
            which = "on the control" if kept is None else "with changes put back"
            raise SearchStopped(
                f"most replays {which} ended in an error or were refused, so they say nothing "
                "about the finding; the agent's code may depend on a change"
            )
        return [each for each in results if each is not None]

    async def _shows(self, example: Example, kept: Kept) -> bool | None:
        lane, asked = self._candidate, None
        if kept is None:
            assert self.control is not None
            lane = self.control
        elif undo := [e for e, n in example.numbers.items() if n is not None and n not in kept]:
            asked = PutBack(example.pairs, undo, [e for e in example.numbers if e not in undo])
        run = await self._run(lane, example.capture, asked)
        if run and asked and _still_has(run, asked):
            raise SearchStopped(_NOT_PUT_BACK)
        if run is None or (keys := self._keys(example.capture, run)) is None:
            return None
        # A run that breaks lacks every call. That clears nothing, and only shows a finding that
        # came from such runs in the first place.
        if _is_broken(run) and not (self._key in keys and self._comes_from_errors):
            return None
        return self._key in keys

    def _keys(self, capture: Captured, run: Run | None) -> set[str] | None:
        if run is None:
            return None
        try:
            evidence = live_evidence(capture.primary, run, None, self._config, capture.mirrored)
        except Skip:
            return None
        keys = {each.key for each in evidence.comparison.candidate_diff.findings}
        # These replays get no follow-ups, and what makes a write later makes it missing here.
        for seen, meant in (("missing", "later"), ("extra", "earlier")):
            if self._key.replace(f"{meant}_effect:", f"{seen}_effect:", 1) in keys:
                keys.add(self._key)
        if self._key.partition(":")[0] == ANSWERS:
            keys |= {self._key} & {key for each in evidence.answers for key in each.theme_keys()}
        return keys

    async def _run(self, lane: Lane, capture: Captured, asked: PutBack | None = None) -> Run | None:
        worker, budget = self._config.worker, self._budget
        async with self._slots:
            if worker.rate:
                async with self._pace:
                    await asyncio.sleep(1 / worker.rate)
            expected = max(self._highest_cost, self._amount(capture.primary))
            if self._spent() + (self._under_way + 1) * expected > budget.amount:
                raise SearchStopped(f"the budget of {budget} ran out: raise --budget")
            envelope = replace(self._step.envelope(capture), put_back=asked)

            async def attempt(drops: bool) -> Run | None:
                sent = replace(envelope, without_thinking=drops)
                return await lane.run(capture, sent, worker.control_wait, Spend())

            self._under_way += 1
            try:
                run = await without_thinking_if_refused(self._candidate, attempt, lambda run: run)
            except Skip:
                return None
            finally:
                self._under_way -= 1
        if run is None:
            raise SearchStopped(lane.watch.problem or f"the {lane.side} stopped answering")
        self._highest_cost = max(self._highest_cost, self._amount(run))
        if budget.unit == "dollars" and any(t.tokens and t.cost is None for t in run.turns):
            raise SearchStopped("the model has no known price: give --budget in tokens")
        return run

    def _amount(self, run: Run) -> float:
        return (run.cost if self._budget.unit == "dollars" else run.tokens) or 0

    def _spent(self) -> float:
        return sum(e.cost if self._budget.unit == "dollars" else e.tokens for e in self.lanes)


def _is_broken(run: Run) -> bool:
    """An agent may catch the error of a model that refuses a change that was put back."""
    return bool(run.error or (run.turns and run.turns[-1].error))


def _still_has(run: Run, asked: PutBack) -> bool:
    """Told from what the run sent, since an SDK may ignore `put_back`."""
    for sent in setups_of(run):
        pair = max(asked.setups, key=lambda each: likeness(each.candidate, sent))
        if pair.primary is None or likeness(pair.candidate, sent) < _SAME_STEP:
            continue
        undone = [e for e in changes_between(pair.primary, pair.candidate) if e in asked.undo]
        left = [e for e in changes_between(pair.primary, sent) if e not in asked.keep]
        # A line with the time in it is put back with the primary's, so nothing like it is left.
        left = [e for e in left if not is_volatile(e, [])]
        if undone and all(same_change(each, left) for each in undone):
            return True
    return False


async def _all(work: Iterable[Awaitable[T]]) -> list[T]:
    """Replays under way are paid for, so they end and are counted before an error is raised."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for each in results:
        if isinstance(each, BaseException):
            raise each
    return [each for each in results if not isinstance(each, BaseException)]
