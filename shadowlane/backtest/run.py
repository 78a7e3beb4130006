"""A backtest: a window of captures, replayed on each candidate until the gate has decided it."""

import asyncio
import contextlib
import time
import uuid
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from diffing import TrafficStatus
from shadow_core.capture import Captured
from shadow_core.errors import NewerFormatError, RecordError
from shadow_core.replay import DeclaredTool, Handshake
from shadow_store.archive import Filed
from shadow_store.status import Spend
from shadow_worker.agent_target import client_session
from shadow_worker.door import Door
from shadow_worker.model_runs import changes_the_prompt, tools_offered_in
from shadow_worker.pauses import PauseIndex
from shadow_worker.replaying import Lane, ReplayStep, Weighed, complete
from shadow_worker.targets import Skip
from shadow_worker.tool_kinds import write_tools
from shadowlane.backtest._examples import examples_of
from shadowlane.backtest._groups import GroupField
from shadowlane.backtest._notes import limits_of
from shadowlane.backtest._spending import Estimate, Spending
from shadowlane.backtest._standing import Standing
from shadowlane.backtest.candidates import Contender, lane_for
from shadowlane.backtest.config import SpendLimit
from shadowlane.backtest.kept import KeptByLane, KeptReplies
from shadowlane.backtest.passes import rules_of
from shadowlane.backtest.results import BacktestResult, Spent
from shadowlane.backtest.session import Traffic
from shadowlane.config import Config
from shadowlane.examples.records import Example
from shadowlane.judge.offline import OfflineJudge
from shadowlane.review.labels.offline import LabelsFile, Sitting

INTERRUPTED = "interrupted: run the same command again to resume"
_JUDGED_AT_ONCE = 8  # pairs; fewer would keep the replays waiting for the judge
_AHEAD = 4  # times the concurrency: how far replays may run ahead of one that is slow


@dataclass
class BacktestOptions:
    budget: SpendLimit | None = None
    concurrency: int = 16
    whole_window: bool = False  # go on after a candidate is decided
    fresh: bool = False  # use no kept replay
    by: Sequence[GroupField] = ()
    accepted: Set[str] = field(default_factory=frozenset)
    labels: LabelsFile = field(default_factory=LabelsFile)


class _Flight(NamedTuple):
    capture: Captured | None  # None if it is unreadable
    ends_conversation: bool
    standings: list[Standing]
    outcomes: "asyncio.Future[list[Weighed | Skip]]"


class Backtest:
    """`async with backtest.connected(): result = await backtest.run()`. Every agent has a URL."""

    def __init__(
        self,
        config: Config,
        traffic: Traffic,
        contenders: Sequence[Contender],
        options: BacktestOptions,
    ) -> None:
        self.window = traffic.window
        self._from_traces = traffic.from_traces
        self.standings: list[Standing] = []
        self.done = 0  # captures
        self.stopped: str | None = None
        self._config = config
        self._contenders = contenders
        self._options = options
        self._replays = traffic.kept
        self._kept: dict[Lane, KeptByLane] = {}
        self._name = b""  # the same when it is resumed
        self._control: Lane | None = None
        self._door = Door.of(config)
        self._slots = asyncio.Semaphore(options.concurrency)
        self._handshakes: list[Handshake] = []
        self._next_start = 0.0
        self._in_conversation = 0
        self._noise_replays = 0
        self._judge: OfflineJudge | None = None
        self._earlier: Counter[str] = Counter()  # captures by version
        self._offered: set[str] = set()  # to a model

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Raises ShadowlaneError, before anything is spent, unless every agent is ready."""
        config = self._config
        async with client_session() as session, contextlib.AsyncExitStack() as stack:
            if config.judge and config.judge.compares:
                self._judge = OfflineJudge(config.judge)
                stack.push_async_callback(self._judge.close)
            agents = [("candidate", *each) for each in self._contenders]
            agents += [("control", "control", config.control)] if config.control else []
            door = self._door
            candidates = config.candidate, *(agent for _, agent in self._contenders)
            drops = config.kind == "model" and any(map(changes_the_prompt, candidates))
            lanes = [
                lane_for(side, to, config, session, door, name, drops) for side, name, to in agents
            ]
            async with door.watching(config.worker.handshake_every):
                for lane, (_, name, agent) in zip(lanes, agents, strict=True):
                    kept = KeptByLane(self._replays, lane, name, agent, self._options.fresh, drops)
                    lane.kept = self._kept[lane] = kept
                self._name = KeptByLane.together(self._kept.values())
                if self._judge:
                    judge = self._judge.config.digest
                    self._judge.kept = KeptReplies(self._replays, self._name, judge)
                self._set_up(lanes)
                yield

    def _set_up(self, lanes: Sequence[Lane]) -> None:
        config, options, facts = self._config, self._options, self.window.facts
        self._control = lanes[-1] if config.control else None
        about = self._control and self._control.watch.last
        recorded = ", ".join(sorted(facts.versions))
        self.reference = about.version if about and not self._replays_as_recorded() else recorded
        pauses = PauseIndex(lambda id: filed.capture() if (filed := self.window.get(id)) else None)
        self._step = ReplayStep(config, self._control, self._door, pauses)
        for each, _ in self.window if config.kind == "agent" else ():
            with contextlib.suppress(RecordError):  # it is skipped when its turn comes
                pauses.add(capture := each.capture())
                self._step.preview(capture.primary)
        self.spending = Spending(options.budget, lanes, self.window.volume)
        for contender, lane in zip(self._contenders, lanes, strict=False):
            assert lane.watch.last is not None
            status = TrafficStatus(
                self.reference,
                lane.watch.last.version,
                candidates=len(self._contenders),
            )
            if facts.unreadable > (1 - config.gate.min_coverage) * (
                facts.captures + facts.unreadable
            ):
                status.problems.append(
                    f"{facts.unreadable:,} captures of the window could not be read, which is more "
                    f"than gate.min_coverage allows: {facts.problems[0]}"
                )
            sitting = Sitting(config, options.labels, self.window.seed)
            if self._judge:
                self._judge.join(sitting)
            by = options.by, config.backtest.max_groups
            self.standings.append(
                Standing(contender.name, lane, config, status, options.accepted, *by, sitting)
            )

    def _replays_as_recorded(self) -> bool:
        """Whether the control is whichever model a trace names."""
        return self._from_traces and not self._config.primary.model

    def _note_write_tools(self) -> None:
        """Frameworks declare tools as they first use them, and a model's are only in requests."""
        declared = {name: DeclaredTool() for name in self._offered}
        handshakes = [Handshake("shadow", "", "", declared), *self._door.handshakes]
        if handshakes != self._handshakes:
            self._handshakes = handshakes
            for standing in self.standings:
                standing.status.write_tools = write_tools(self._config, handshakes)

    def estimate(self) -> Estimate:
        facts = self.window.facts
        earlier = facts.captures - facts.versions.get(self.reference, 0)
        earlier = earlier if self._control and not self._replays_as_recorded() else 0
        least = facts.captures if self._options.whole_window else self._config.gate.min_compared
        trials, fewest = self._config.worker.trials, min(least, facts.captures)
        return self.spending.estimate(trials * facts.captures, earlier, trials * fewest)

    def interrupt(self) -> None:
        """Begin nothing more. Replays under way are paid for, so they end and are kept."""
        self.stopped = INTERRUPTED

    async def run(self) -> BacktestResult:
        """Evidence is added in the window's order, so a slow or failing replay cannot drop out."""
        flights: deque[_Flight] = deque()
        try:
            async for filed, ends_conversation in self.window:
                capture = self._read(filed)
                while flights and not (self._has_room(len(flights)) and self._fits(filed, capture)):
                    await self._land(flights)
                if self.stopped or not self._active():
                    break
                if not self._fits(filed, capture):
                    self.stopped = self.spending.why_stopped()
                    break
                flights.append(self._launch(filed, capture, ends_conversation))
            while flights:
                await self._land(flights)
        finally:
            for flight in flights:
                flight.outcomes.cancel()
        # A write after a run's end is only reported by the next handshake.
        await asyncio.gather(*(each.lane.watch.refresh() for each in self.standings))
        if self.stopped != INTERRUPTED:
            await asyncio.gather(*(self._ask_judge(each) for each in self.standings))
        for each in self.standings:
            each.sitting.label(each.verdict, asks=False)
        result = self._finish()
        for each, candidate in zip(self.standings, result.candidates, strict=True):
            if self._judge and self.stopped != INTERRUPTED:
                await self._judge.name_themes(each.sitting, candidate.verdict)
        return result

    async def _ask_judge(self, standing: Standing, fewest: int = 1) -> None:
        if self._judge:
            await self._judge.compare(standing.sitting, standing.verdict, fewest)

    def label(self, result: BacktestResult) -> None:
        """Ask in the terminal for the labels that each candidate needs, and decide again."""
        for number, each in enumerate(self.standings):
            each.sitting.label(each.verdict, asks=True)
            themes = result.candidates[number].verdict.themes
            result.candidates[number] = each.result(self._spent(each.lane), self.stopped)
            result.candidates[number].verdict.themes = themes

    def examples(self, result: BacktestResult) -> list[dict[str, Example]]:
        """Each candidate's, by comparison. Call it once: it notes their ids in `result`."""
        found = []
        for number, each in enumerate(self.standings):
            with contextlib.closing(each.differing) as differing:
                found.append(examples_of(result.id, number, result.candidates[number], differing))
        return found

    def delivered(self) -> None:
        """The result is where it was asked for, so a backtest that has ended needs no resuming."""
        if not self.stopped and not any(each.trouble for each in self.standings):
            for kept in self._kept.values():
                kept.finish()
            self._replays.end(self._name)

    def _active(self) -> list[Standing]:
        return [each for each in self.standings if each.is_active]

    def _has_room(self, in_flight: int) -> bool:
        """Few at first, so that a broken or a costly candidate wastes little.

        Each round takes as long as a run, so only a budget is worth creeping up for.
        """
        at_once = self._options.concurrency
        fewest = at_once if self.done and not self._options.budget else 1
        allowed = min(_AHEAD * at_once, max(fewest, 1 + self.done // 2))
        return not self.stopped and in_flight < allowed

    def _read(self, filed: Filed) -> Captured | Skip:
        try:
            capture = filed.capture()
        except RecordError as error:
            return Skip("newer_format" if isinstance(error, NewerFormatError) else "corrupt")
        if capture.primary.received:  # read it again, as the replays' responses will be
            complete(capture.primary, capture.mirrored.response, self._config)
        if self._config.kind == "model":
            self._offered.update(tools_offered_in(capture.mirrored.request, self._config))
        if self._control and self._control.watch.last and self._replays_as_recorded():
            capture.primary.version = self._control.watch.last.version
        return capture

    def _lanes_for(self, capture: Captured) -> list[Lane]:
        lanes = [each.lane for each in self._active()]
        if self._control:
            lanes += [self._control] * (1 + self._needs_noise_replay(capture))
        return lanes * self._config.worker.trials

    def _fits(self, filed: Filed, capture: Captured | Skip) -> bool:
        return isinstance(capture, Skip) or self.spending.allows(filed, self._lanes_for(capture))

    def _is_earlier(self, capture: Captured) -> bool:
        agent, about = self._config.control, self._control and self._control.watch.last
        return bool(agent and about and not agent.stands_for(capture.primary, about))

    def _needs_noise_replay(self, capture: Captured) -> bool:
        """Noise matters once a candidate has differed. Asking this capture would bias it."""
        return self._is_earlier(capture) and any(each.has_differed for each in self._active())

    def _launch(self, filed: Filed, capture: Captured | Skip, ends_conversation: bool) -> _Flight:
        standings = self._active()
        if isinstance(capture, Skip):
            skipped: asyncio.Future[list[Weighed | Skip]] = asyncio.Future()
            skipped.set_result([capture] * len(standings))
            return _Flight(None, ends_conversation, standings, skipped)
        earlier, noise = self._is_earlier(capture), self._needs_noise_replay(capture)
        release = self.spending.reserve(filed, self._lanes_for(capture))

        async def weigh() -> list[Weighed | Skip]:
            # Not in a callback, which may run only after the budget has been found spent.
            try:
                return await self._weigh(capture, standings, earlier, noise)
            finally:
                release()

        return _Flight(capture, ends_conversation, standings, asyncio.create_task(weigh()))

    async def _weigh(
        self, capture: Captured, standings: list[Standing], earlier: bool, noise: bool
    ) -> list[Weighed | Skip]:
        settings = self._config.worker
        async with self._slots:
            if settings.rate and not self.stopped:
                start = max(time.monotonic(), self._next_start)
                self._next_start = start + 1 / settings.rate
                await asyncio.sleep(start - time.monotonic())
            # Those that were decided while this waited for its turn need no replay.
            standings[:] = [each for each in standings if each.is_active]
            if self.stopped == INTERRUPTED or not standings:
                return []
            self._earlier.update([capture.primary.version] * earlier)
            self._noise_replays += noise
            return await self._step.weigh(
                capture,
                [each.lane for each in standings],
                settings.control_wait,
                Spend(),
                control_is_reference=earlier,
                measure_noise=noise or not earlier,
            )

    async def _land(self, flights: deque[_Flight]) -> None:
        outcomes = await flights[0].outcomes
        flight = flights.popleft()
        if not outcomes:
            return
        self.done += 1
        self._in_conversation += 1
        most = self._config.worker.conversation_max_requests
        if ends := flight.ends_conversation or self._in_conversation >= most:
            self._in_conversation = 0
        self._note_write_tools()
        for standing, outcome in zip(flight.standings, outcomes, strict=True):
            if not standing.is_active:
                continue
            if advice := self._door.uncovered(standing.lane.side):
                standing.trouble = advice
            elif not isinstance(outcome, Skip):
                assert flight.capture is not None
                standing.add(flight.capture.mirrored, outcome)
                self.spending.observe(standing.lane, flight.capture.primary, outcome.candidate)
            elif outcome.reason == "unlisted_model" and flight.capture:
                standing.trouble = self._door.unlisted(flight.capture.primary)
            elif outcome.reason == "too_old":  # it was away for all of worker.control_wait
                standing.trouble = standing.lane.watch.problem or "it stopped answering"
            else:
                standing.skip(outcome.reason)
            if ends and standing.is_active:
                await self._ask_judge(standing, _JUDGED_AT_ONCE)
                standing.end_conversation(may_decide=not self._options.whole_window)
        self.stopped = self.stopped or self._control_trouble()

    def _control_trouble(self) -> str | None:
        if self._control is None or self._control.watch.last is None:
            return None
        watch, about = self._control.watch, self._control.watch.last
        if (about.version, about.build) != self._kept[self._control].about:
            return f"the control changed to {about.version}, build {about.build}, meanwhile"
        away = 0 if watch.ready.is_set() else time.monotonic() - watch.unready_since
        return watch.problem if away >= self._config.worker.control_wait else None

    def _spent(self, lane: Lane) -> Spent:
        return Spent(lane.replays, lane.tokens, lane.cost, self._kept[lane].used)

    def _finish(self) -> BacktestResult:
        config = self._config
        if not self._active() or self.done == self.window.facts.captures:
            self.stopped = None
        if any(each.is_mixed for each in self.standings):
            self._replays.end(self._name)
        result = BacktestResult(
            uuid.uuid4().hex[:12],
            time.time(),
            config.name,
            rules_of(config),
            self.window.seed,
            self.window.facts,
            [each.result(self._spent(each.lane), self.stopped) for each in self.standings],
            self.reference,
            self._spent(self._control) if self._control else None,
            self.stopped,
        )
        result.notes = list(limits_of(result, self._earlier, self._noise_replays, self.done))
        return result
