"""The worker's part in the archive: it queues each capture, and writes the queue to files."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from shadow_core.capture import Captured
from shadow_core.errors import RecordError
from shadow_core.traffic import Mirrored
from shadow_store import Store, StoreError
from shadow_store.archive import ArchiveError, Filed, Upkeep, open_archive
from shadow_store.archive.files import FULL_BYTES, ArchiveFile
from shadow_store.archive_queue import ArchiveQueue
from shadow_store.backlog import Entry
from shadow_store.config import ArchiveConfig
from shadow_store.link import keep_trying
from shadow_store.skips import against_coverage
from shadow_worker._model_conversations import ModelConversations
from shadow_worker.replaying import complete
from shadow_worker.targets import Primary, Skip

T = TypeVar("T")

_LINGER_SECONDS = 2
_LAST_FLUSH_SECONDS = 3
_STALLED_SECONDS = 10  # without a file written, after which no replay waits for room in the queue
_RETRY_SECONDS = 0.05


class Archiver:
    def __init__(self, store: Store, settings: ArchiveConfig, primary: Primary) -> None:
        self.settings = settings
        self._store = store
        self._primary = primary
        self._conversations = ModelConversations(store.config)
        self._queue = ArchiveQueue(store.link)
        self._archive = open_archive(store.config, to_write=True)
        self._upkeep = Upkeep(self._archive, settings.max_bytes)
        # Room is made by whole files, so none may be much of a small archive.
        self._file_bytes = min(FULL_BYTES, max(1, settings.max_bytes // 8))
        self._flushing = asyncio.Lock()
        self._written = 0  # bytes, since this worker last trimmed
        self._refused_by_redis = 0
        self._full_since = (-1, 0.0)  # the number written, and when the queue was first full at it
        self._making_room: asyncio.Task[None] | None = None

    async def capture(
        self, entry: Entry, mirrored: Mirrored, *, can_wait: bool = False
    ) -> Captured:
        """Wait for the primary's run, and queue the capture. Raises Skip.

        `can_wait` is for an entry that stays in the backlog, and so outlasts a stalled store.
        """
        try:
            primary = await keep_trying(lambda: self._primary.run_of(mirrored))
        except (Skip, RecordError) as error:
            reason = error.reason if isinstance(error, Skip) else "corrupt"
            missed = reason if against_coverage({reason: 1}) else None
            await self._tell(lambda: self._queue.pass_over(entry, missed))
            raise
        complete(primary, mirrored.response, self._store.config)
        capture = Captured(mirrored, primary)
        await self._enqueue(entry, Filed.of(capture), can_wait)
        return capture

    async def _enqueue(self, entry: Entry, filed: Filed, can_wait: bool) -> None:
        """A backlog outruns any disk, so a full queue is waited for as long as it moves."""
        run = self._store.runs.last_read
        offer = partial(self._queue.offer, entry, filed, self.settings.queue_bytes, run)
        while (written := await self._tell(offer)) is not None:
            if written != self._full_since[0]:
                self._full_since = written, time.monotonic()
            if time.monotonic() - self._full_since[1] < _STALLED_SECONDS:
                await self._make_room()
            elif can_wait:
                await asyncio.sleep(1)
            else:
                await self._tell(lambda: self._queue.pass_over(entry, "queue_full"))
                return

    async def _make_room(self) -> None:
        async def flush_now() -> None:
            with contextlib.suppress(ArchiveError, StoreError):  # the regular flush reports them
                await self.flush()
            await asyncio.sleep(_RETRY_SECONDS)

        if self._making_room is None or self._making_room.done():
            self._making_room = asyncio.create_task(flush_now())
        await asyncio.wait([self._making_room], timeout=0.5)

    async def _tell(self, command: Callable[[], Awaitable[T]]) -> T | None:
        async def unless_redis_is_full() -> T | None:
            try:
                return await command()
            except StoreError as error:
                # Settling entries is what frees its memory, so that must not wait for this.
                if "maxmemory" not in str(error):
                    raise
                self._refused_by_redis += 1
                return None

        return await keep_trying(unless_redis_is_full)

    async def sweep(self) -> None:
        """Entries wait in the backlog for a slow or absent candidate; the archive need not."""
        more = True
        while more:
            entries, more = await self._queue.lingering(_LINGER_SECONDS)
            await self.keep(entries, can_wait=True)

    async def keep(self, entries: Sequence[Entry], *, can_wait: bool = False) -> None:
        """Archive entries that are not being replayed, or count them as missed."""

        async def archive(entry: Entry) -> None:
            with contextlib.suppress(Skip, RecordError):
                mirrored = self._conversations.keyed(entry.mirrored())
                await self.capture(entry, mirrored, can_wait=can_wait)

        await asyncio.gather(*map(archive, entries))

    async def flush(self) -> None:
        """Write what is queued. Raises ArchiveError, and then the captures stay queued."""
        async with self._flushing:
            claim, flushed = self._store.config.worker.reclaim_after, True
            while flushed and (batch := await self._queue.take(self._file_bytes, claim)).captures:
                try:
                    self._written += await _in_thread(self._archive.add, batch)
                except ArchiveError as error:
                    await self._queue.give_back(batch, str(error))
                    raise
                await self._queue.done(batch)
                if self._written > self.settings.max_bytes / 20:
                    await self._trim()
                # Going on at once for every newcomer would give a file for each.
                flushed = sum(len(each.packed) for each in batch.captures) >= self._file_bytes / 4
            if refused := self._refused_by_redis:
                await self._queue.count_missed("redis_full", refused)
                self._refused_by_redis -= refused

    async def last_flush(self) -> None:
        """What it cannot write in a few seconds stays queued for the next worker."""
        with contextlib.suppress(TimeoutError, ArchiveError, StoreError):
            await asyncio.wait_for(self.flush(), _LAST_FLUSH_SECONDS)

    async def tidy(self) -> None:
        if await self._store.status.lease("archive", self.settings.tidy_every * 0.9):
            await _in_thread(self._upkeep.merge, await self._trim())

    async def _trim(self) -> list[ArchiveFile]:
        self._written = 0
        files, evicted = await _in_thread(self._upkeep.trim)
        await self._queue.tidied([file.size for file in files], evicted)
        return files


async def _in_thread(function: Callable[..., T], *arguments: object) -> T:
    """In a daemon thread, so that a hung disk or store cannot keep the worker from stopping."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
