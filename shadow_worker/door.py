"""The one way to replay. Every check before or after a replay goes here.

`tests/test_one_door.py` fails if any other module sends an envelope or calls a target.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace

import structlog

from shadow_core.errors import ShadowlaneError
from shadow_core.replay import (
    PROTOCOL,
    Envelope,
    Handshake,
    KnownTools,
    Replayed,
    ToolPolicy,
    WallStatus,
)
from shadow_core.run import Run
from shadow_store import Store
from shadow_store.config import ServiceConfig
from shadow_store.status import Spend, State
from shadow_store.uncovered import UncoveredTool, UncoveredTools, uncovered_in
from shadow_store.unlisted import UnlistedEndpoint, UnlistedEndpoints, is_listed
from shadow_worker._known_tools import PrimaryTools
from shadow_worker._watch import Watch
from shadow_worker.prices import price
from shadow_worker.recordings import add_spend
from shadow_worker.targets import HasRoom, HasSource, NotReady, Primary, Target
from shadow_worker.tool_kinds import with_writes

log = structlog.get_logger()

HALT_REASONS = ("paused", "budget_spent")


class Refused(ShadowlaneError):
    """A check forbids this replay, or the use of its run. `reason` is a reason for a skip."""

    def __init__(self, reason: str, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.run = run  # if the replay had already been paid for


def too_old(side: str, handshake: Handshake) -> str | None:
    """Why the agent cannot report all that the checks rely on."""
    if handshake.protocol >= PROTOCOL:
        return None
    return (
        f"the {side} speaks protocol {handshake.protocol}, and the safety checks need "
        f"{PROTOCOL}: upgrade its `dryrun`"
    )


def missing_wall(side: str, handshake: Handshake, required: bool | None) -> str | None:
    """Why `wall.required` forbids replays on the agent."""
    wall = handshake.wall or WallStatus(up=False, reason="its SDK has none")
    if wall.up or required is False or (required is None and wall.reason):
        return None
    if required:
        return f"wall.required is set, so nothing is replayed on the {side}: {wall.absence()}"
    return (
        f"nothing is replayed on the {side}: {wall.absence()}, "
        "or to do without, add `wall: {required: false}` to the config"
    )


def halt_reason(config: ServiceConfig, state: State) -> str | None:
    """Why the service may replay nothing now."""
    budget = config.worker.tokens_per_day
    if state.paused:
        return "paused"
    return "budget_spent" if budget is not None and state.tokens_today >= budget else None


async def why_no_replays(store: Store, state: State) -> str | None:
    """What keeps every door shut for the candidate, going by what the roles have shared."""
    if reason := halt_reason(store.config, state):
        return reason.replace("_", " ")
    if (candidate := state.agents.get("candidate")) and candidate.problem:
        return candidate.problem
    tools = await UncoveredTools(store.link).standing(state)
    return next((each.advice() for each in tools if each.stops_replays), None)


class Door:
    """Holds the agents of one job, and what their runs have shown.

    With a `store`, `refresh` brings in the pause, the day's budget and the uncovered tools that
    other processes found. A command that runs by itself has no store.
    """

    def __init__(
        self,
        needs_wall: bool | None,
        store: Store | None = None,
        model_endpoints: Sequence[str] = (),
    ) -> None:
        self.watches: dict[str, Watch] = {}  # by side; their owner refreshes them
        self.state: State | None = None
        self._needs_wall = needs_wall
        self._store = store
        self._model_endpoints = list(model_endpoints)
        self._unlisted: set[UnlistedEndpoint] = set()  # found here, and not yet in the store
        self._targets: dict[str, Target] = {}
        self._primary: Primary | None = None
        self._found: list[UncoveredTool] = []  # here, and not yet in the store
        self._stored: list[UncoveredTool] = []
        self._primary_tools = PrimaryTools()
        self._version_in_runs: str | None = None

    @classmethod
    def of(cls, config: ServiceConfig, store: Store | None = None) -> "Door":
        return cls(config.kind == "agent" and config.wall.required, store, config.model_endpoints)

    def add(self, side: str, target: Target) -> Watch:
        async def handshake() -> Handshake:
            agent = await target.handshake()
            if problem := self._unfit(side, agent):
                raise NotReady(problem)
            return agent

        self._targets[side] = target
        self.watches[side] = Watch(side, handshake, logs=self._store is not None)
        return self.watches[side]

    def add_primary(self, primary: Primary) -> None:
        """It gets no replays, but a tool that it declares as a write is one for every side."""
        self._primary = primary
        self.watches["primary"] = Watch("primary", primary.handshake, logs=True)

    async def replay(
        self,
        side: str,
        envelope: Envelope,
        spend: Spend | None = None,
        has_room: HasRoom | None = None,
    ) -> Replayed:
        """Adds the cost to `spend`. Raises Refused, NotReady, Interrupted or Skip."""
        watch = self.watches[side]
        self.check_before(side)
        if not watch.ready.is_set():
            raise NotReady(watch.problem or f"the {side} has not answered a handshake yet")
        known, endpoints = self._known_tools(), self._model_endpoints
        envelope = replace(envelope, known_tools=known, model_endpoints=endpoints, brief=True)
        try:
            replayed = await self._targets[side].replay(envelope, has_room)
        except NotReady as error:
            watch.stop(error)
            raise
        if replayed.run.requests and envelope.reuse:
            replayed.run.requests.fill_from(envelope.reuse.requests)
        if spend is not None:
            price(replayed.run)
            add_spend(spend, side, replayed.run)
        self.check_after(side, envelope, replayed.run)
        return replayed

    async def sources(self, wanted: set[str]) -> dict[str, str]:
        """The code behind these fingerprints. The primary is asked last, and only if need be."""
        found: dict[str, str] = {}
        for side, agent in (*self._targets.items(), ("primary", self._primary)):
            if wanted - found.keys() and isinstance(agent, HasSource) and self.watches[side].last:
                found |= await agent.sources()
        return {each: found[each] for each in wanted if each in found}

    def _unfit(self, side: str, agent: Handshake) -> str | None:
        """The checks of each handshake."""
        if agent.mode != "shadow":
            return f"the {side} is live, so nothing is replayed on it: set SHADOWLANE_MODE=shadow"
        return too_old(side, agent) or missing_wall(side, agent, self._needs_wall)

    def check_before(self, side: str) -> None:
        """The checks before each replay. Raises Refused."""
        if reason := self.halt_reason():
            raise Refused(reason, f"nothing is replayed now: {reason.replace('_', ' ')}")
        if advice := self.uncovered(side, stopping=True):
            raise Refused("uncovered_tool", advice)

    def check_after(self, side: str, envelope: Envelope, run: Run) -> None:
        """The checks of each run, before anything may use it. Raises Refused."""
        self.note(side, run, envelope.tools)
        advice = self.uncovered(side, stopping=not run.stopped_for)
        if advice or run.stopped_for:
            raise Refused("uncovered_tool", advice or f"nothing covers {run.stopped_for}", run)

    def unlisted(self, run: Run) -> str | None:
        """Why the capture with this run of the primary may not be replayed."""
        found = [
            UnlistedEndpoint(url, run.version, run.build, self.state.epoch if self.state else 0)
            for url in run.unlisted_models
            if not is_listed(url, self._model_endpoints, self.handshakes)
        ]
        self._unlisted.update(found if self._store else ())
        return found[0].advice() if found else None

    def halt_reason(self) -> str | None:
        return halt_reason(self._store.config, self.state) if self._store and self.state else None

    def uncovered(self, side: str, stopping: bool = False) -> str | None:
        """Advice on a tool that holds this side, if any. Another candidate's tools do not.

        With `stopping`, only on one that stops all its replays.
        """
        own = (each for each in self._found if each.side in (side, "primary", "control"))
        for tool in (*self._stored, *own):
            is_wanted = tool.stops_replays or not stopping
            if is_wanted and not tool.is_explained_by(self._known_tools()):
                watch = self.watches.get(tool.side)
                return tool.advice(watch.last if watch else None)
        return None

    def _known_tools(self) -> KnownTools:
        watch = self.watches.get("primary")
        return self._primary_tools.known(watch.last if watch else None)

    def note(self, side: str, run: Run, tools: Mapping[str, ToolPolicy]) -> None:
        """Learn from a run. The primary's never pass through `replay`, so callers bring them."""
        if side == "primary":
            self._version_in_runs = run.version
            self._primary_tools.learn(run, tools)
        if run.uncovered or run.stopped_for or any(turn.asked for turn in run.turns):
            found = uncovered_in(run, side, with_writes(tools, self.handshakes))
            self._found += [each for each in found if each not in self._found]

    @property
    def handshakes(self) -> list[Handshake]:
        return [watch.last for watch in self.watches.values() if watch.last]

    def primary_version(self) -> str | None:
        watch = self.watches.get("primary")
        if watch and watch.last and not watch.problem:
            return watch.last.version
        return self._version_in_runs

    async def refresh(self) -> State:
        """Read what the roles share, and tell them of the uncovered tools found here."""
        assert self._store is not None
        state, stored = await self._store.status.read(), UncoveredTools(self._store.link)
        if unlisted := set(self._unlisted):
            await UnlistedEndpoints(self._store.link).add(unlisted)
            self._unlisted -= unlisted
        if found := self._found[:]:
            await stored.add([replace(each, epoch=state.epoch) for each in found])
        # This process's handshakes may be newer than the store's.
        own = {side: status for side, each in self.watches.items() if (status := each.status())}
        version = self.primary_version() or state.primary_version
        standing = await stored.standing(
            replace(state, agents=state.agents | own, primary_version=version)
        )
        if explained := [each for each in standing if each.is_explained_by(self._known_tools())]:
            await stored.remove(explained)
            standing = [each for each in standing if each not in explained]
        for each in standing:
            if each not in self._stored:
                log.error("uncovered_tool", tool=each.tool, problem=each.advice())
        self._found = [each for each in self._found if each not in found]
        if self.state and self.state.day == state.day:
            # The read may lack replays that ended here meanwhile, or are not committed yet.
            state.tokens_today = max(state.tokens_today, self.state.tokens_today)
        self._stored, self.state = standing, state
        return state

    async def shake_hands(self) -> None:
        """Raises NotReady unless every agent may be replayed on."""
        watches = self.watches.values()
        await asyncio.gather(*(watch.refresh() for watch in watches))
        if problems := [watch.problem for watch in watches if watch.problem]:
            raise NotReady("\n".join(dict.fromkeys(problems)))

    @contextlib.asynccontextmanager
    async def watching(self, every: float) -> AsyncIterator[None]:
        """`shake_hands`, and then repeat each handshake in the background."""

        async def repeat(watch: Watch) -> None:
            while True:
                await asyncio.sleep(every)
                await watch.refresh()

        await self.shake_hands()
        tasks = [asyncio.create_task(repeat(watch)) for watch in self.watches.values()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
