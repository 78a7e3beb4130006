"""The `worker` role: takes entries from the stream and keeps many replays in flight."""

import asyncio
import gc
import os
import socket
import uuid
from collections.abc import Awaitable, Callable, Sequence

import aiohttp
import structlog

from shadow_core.errors import ShadowlaneError
from shadow_store import Store, StoreError
from shadow_store.backlog import Entry
from shadow_store.recent_skips import RecentSkips
from shadow_store.status import pair_of, stale_after
from shadow_worker import _housekeeping
from shadow_worker._model_target import model_targets
from shadow_worker._replayer import Replayer
from shadow_worker.agent_target import AgentPrimary, AgentTarget, client_session
from shadow_worker.lifecycle import mark_alive, sleep_unless, stop_on_signals
from shadow_worker.participants import Participant, Participants, Tidier
from shadow_worker.targets import Targets

log = structlog.get_logger()

_BLOCK_SECONDS = 0.5
_RETENTION_SECONDS = 10


def targets_of(store: Store, session: aiohttp.ClientSession) -> Targets:
    config = store.config
    if config.kind == "model":
        return model_targets(config, session)
    return Targets(
        AgentPrimary(store, session),
        AgentTarget("candidate", config.candidate, session) if config.candidate else None,
        AgentTarget("control", config.control, session) if config.control else None,
    )


async def consume(store: Store, participants: Participants) -> None:
    # Records hold no cycles, and the collector would walk all those in flight again and again.
    gc.freeze()
    gc.set_threshold(50_000)
    async with store, client_session() as session:
        stop = stop_on_signals()
        mark_alive()
        await Worker(store, targets_of(store, session), participants()).run(stop)


class Worker:
    def __init__(
        self, store: Store, targets: Targets, participants: Sequence[Participant] = ()
    ) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._store = store
        self._settings = store.config.worker
        self._replayer = Replayer(store, targets, participants)
        self._tidiers = [each for each in participants if isinstance(each, Tidier)]
        self._in_flight: dict[str, tuple[Entry, asyncio.Task[None]]] = {}
        self._slot_freed = asyncio.Event()
        self._reclaim_due = True
        self._pair_id = ""

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop`. Replays in flight then get `worker.drain` to end, or are handed back."""
        settings = self._settings
        chores = [
            *(
                _repeat(watch.refresh, settings.handshake_every)
                for watch in self._replayer.door.watches.values()
            ),
            _repeat(self._report, min(settings.handshake_every, 0.5)),
            _repeat(self._renew, settings.reclaim_after / 3),
            _repeat(self._tidy, min(settings.conversation_idle / 2, 2)),
        ]
        if archiver := self._replayer.archiver:
            chores += [
                _repeat(archiver.flush, archiver.settings.flush_every),
                _repeat(archiver.tidy, archiver.settings.tidy_every),
                _repeat(archiver.sweep, 1),
            ]
        background = [asyncio.create_task(chore) for chore in chores]
        log.info("started", worker=self.name, concurrency=settings.concurrency)
        try:
            while not stop.is_set():
                await self._fill(stop)
            await self._drain()
            if archiver:
                await archiver.last_flush()
        finally:
            for task in background:
                task.cancel()
        log.info("stopped")

    async def _fill(self, stop: asyncio.Event) -> None:
        room = self._settings.concurrency - len(self._in_flight)
        if room <= 0:
            self._slot_freed.clear()
            await sleep_unless(self._slot_freed, _BLOCK_SECONDS)
        elif not self._replayer.can_take():
            await sleep_unless(stop, 0.05)
        else:
            try:
                for entry in await self._next_entries(room):
                    self._begin(entry)
            except StoreError as error:
                log.warning("redis_unavailable", error=str(error))
                await sleep_unless(stop, 1)

    async def _next_entries(self, room: int) -> list[Entry]:
        backlog = self._store.backlog
        try:
            if self._reclaim_due:
                entries = await backlog.reclaim(self.name, room, self._settings.reclaim_after)
                self._reclaim_due = len(entries) == room
                return entries
            return await backlog.take(self.name, room, _BLOCK_SECONDS)
        except StoreError as error:
            if "NOGROUP" not in str(error):  # a first start, or Redis was flushed
                raise
            await backlog.ensure_group()
            return []

    def _begin(self, entry: Entry) -> None:
        if entry.id in self._in_flight:  # ours all along: Redis was away for longer than a claim
            return

        def ended(_: object) -> None:
            del self._in_flight[entry.id]
            self._slot_freed.set()

        task = asyncio.create_task(self._replayer.handle(entry))
        task.add_done_callback(ended)
        self._in_flight[entry.id] = (entry, task)

    async def _drain(self) -> None:
        if tasks := [task for _, task in self._in_flight.values()]:
            await asyncio.wait(tasks, timeout=self._settings.drain)
        unfinished = list(self._in_flight.values())
        for _, task in unfinished:
            task.cancel()
        try:
            for entry, _ in unfinished:
                await self._store.backlog.release(self.name, entry)
            await self._store.status.leave(self.name)
        except StoreError as error:  # another worker reclaims them in time
            log.warning("redis_unavailable", error=str(error))

    async def _report(self) -> None:
        replayer, config = self._replayer, self._store.config
        state = await replayer.refresh()
        watches = replayer.door.watches.items()
        agents = {side: status for side, each in watches if (status := each.status())}
        candidate = watch.last if (watch := replayer.door.watches.get("candidate")) else None
        primary = replayer.door.primary_version() or state.primary_version
        pair = pair_of(config, primary, candidate, state.epoch) if primary and candidate else None
        self._pair_id = pair.id if pair else ""
        await self._store.status.report(self.name, stale_after(config), agents, pair)

    async def _renew(self) -> None:
        await self._store.backlog.renew(self.name, list(self._in_flight))
        self._reclaim_due = True

    async def _tidy(self) -> None:
        store = self._store
        await _housekeeping.close_idle_conversations(store)
        await _housekeeping.expire_backlog(store, self._replayer.archiver)
        await store.backlog.reconcile()
        await RecentSkips(store.link).note(await store.backlog.ledger(), self._pair_id)
        if await store.status.lease("retention", _RETENTION_SECONDS):
            await store.retention.enforce()
            await store.runs.put([])
            await store.pauses.trim()
            for each in self._tidiers:
                await each.tidy()
        await store.answers.fold()


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    last_problem = None
    while True:
        try:
            await chore()
            last_problem = None
        except Exception as error:  # a chore that stopped for good would go unnoticed
            if str(error) != last_problem:
                expected = isinstance(error, ShadowlaneError)
                log.warning("chore_failed", error=str(error), exc_info=not expected)
            last_problem = str(error)
        await asyncio.sleep(seconds)
