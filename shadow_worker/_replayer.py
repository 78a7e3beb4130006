"""Takes one stream entry to its end: compared, or skipped with a reason."""

import asyncio
import contextlib
import json
import time
from collections.abc import Sequence

import structlog

from shadow_core.capture import Captured
from shadow_core.errors import NewerFormatError, RecordError
from shadow_core.traffic import Mirrored
from shadow_store import Store
from shadow_store.backlog import Entry
from shadow_store.link import keep_trying
from shadow_store.status import Spend, State
from shadow_store.stored import redactor_of
from shadow_worker._archiver import Archiver
from shadow_worker._model_conversations import ModelConversations
from shadow_worker.door import Door
from shadow_worker.pair_keeper import PairKeeper
from shadow_worker.participants import Chooser, Compared, InPlaceOfReplays, Participant
from shadow_worker.pauses import marks_of
from shadow_worker.recordings import Recordings
from shadow_worker.replaying import Lane, ReplayStep, complete, is_cut_short
from shadow_worker.targets import Skip, Targets

log = structlog.get_logger()

_LARGE_BYTES = 2**18
_MOST_SAID = 300  # characters of a refusal


class Replayer:
    def __init__(self, store: Store, targets: Targets, participants: Sequence[Participant]) -> None:
        self._epoch: int | None = None
        self._next_said = 0.0
        self._store = store
        self._config = store.config
        self._targets = targets
        self.door = door = Door.of(store.config, store)
        door.add_primary(targets.primary)
        sides = {"candidate": targets.candidate, "control": targets.control}
        self._lanes = {side: Lane(side, to, store.config, door) for side, to in sides.items() if to}
        self._step = ReplayStep(store.config, self._lanes.get("control"), door, store.pauses)
        archive = store.config.archive
        self.archiver = Archiver(store, archive, targets.primary) if archive else None
        self._conversations = ModelConversations(store.config)
        self._recordings = Recordings(store.config)
        self._pairs = PairKeeper(store)
        self._participants = participants
        self._in_place_of_replays = [
            each
            for each in participants
            if isinstance(each, InPlaceOfReplays) and each.replaces_replays
        ]
        self._replays = replays = "candidate" in self._lanes and not self._in_place_of_replays
        self._choosers = [each for each in participants if replays and isinstance(each, Chooser)]

    def can_take(self) -> bool:
        """Entries stay in the stream while the candidate is away, so that none is lost to that."""
        # Every first handshake comes first, since any of them may declare a write.
        if self.door.state is None or not all(
            watch.status() for watch in self.door.watches.values()
        ):
            return False
        replays = not self._in_place_of_replays and self.door.halt_reason() is None
        candidate = self.door.watches.get("candidate")
        return not replays or candidate is None or candidate.ready.is_set()

    async def refresh(self) -> State:
        state = await self.door.refresh()
        self._pairs.forget()
        if self._epoch not in (None, state.epoch) and "candidate" in self._lanes:
            self._lanes["candidate"].reuse.forget()
        self._epoch = state.epoch
        return state

    async def handle(self, entry: Entry) -> None:
        spend, backlog = Spend(), self._store.backlog
        try:
            try:
                await self._compare(entry, spend)
            except Skip as skip:
                reason, cause = skip.reason, skip.set_aside
                await keep_trying(lambda: backlog.skip(entry, reason, spend, cause))
                if skip.said and time.monotonic() >= self._next_said:
                    self._next_said = time.monotonic() + 60  # a sample, since it may quote a user
                    said = json.dumps(redactor_of(self._config).value(skip.said))
                    cause = f"the candidate answered {said[:_MOST_SAID]}"
                (log.warning if cause else log.info)(
                    "skipped", run_id=entry.run_id, reason=reason, cause=cause
                )
        except NewerFormatError as error:
            log.warning("left_for_a_newer_worker", run_id=entry.run_id, error=str(error))
        except Exception:  # it stays pending, to be tried again and in the end set aside
            log.exception("attempt_failed", run_id=entry.run_id, attempt=entry.deliveries)

    async def _compare(self, entry: Entry, spend: Spend) -> None:
        capture = await self._read(entry)
        mirrored, primary = capture.mirrored, capture.primary
        await self._note(capture)
        if self._in_place_of_replays:
            if is_cut_short(primary):
                raise Skip("primary_run_cut_short")
            for each in self._in_place_of_replays:
                await each.offer(mirrored, primary)
            raise Skip("primary_only")
        if "candidate" not in self._lanes:
            raise Skip("no_candidate")
        if rate := self._config.worker.rate:
            await asyncio.sleep(await keep_trying(lambda: self._store.status.reserve_replay(rate)))
            self._check_wanted(mirrored)
        assert self.door.state is not None
        epoch = self.door.state.epoch
        patience = mirrored.at + self._config.worker.max_age - time.time()
        (weighed,) = await self._step.weigh(capture, [self._lanes["candidate"]], patience, spend)
        self.door.state.tokens_today += spend.tokens  # before the next refresh shows it
        if isinstance(weighed, Skip):
            raise weighed
        pair = await keep_trying(lambda: self._pairs.pair_for(mirrored, weighed, epoch))
        parts = weighed.evidence, mirrored, pair, spend
        if entry.size > _LARGE_BYTES:  # on a thread, with a redactor of its own, so others go on
            recording = await asyncio.to_thread(Recordings(self._config).of, *parts)
        else:
            recording = self._recordings.of(*parts)
        if await keep_trying(lambda: self._store.record(entry, recording)):
            log.info("compared", run_id=mirrored.id, differs=recording.differs)
            runs = primary, weighed.candidate, weighed.control
            kept = weighed.evidence, recording.record
            compared = Compared(mirrored, weighed.envelope, *runs, pair.id, self.door, *kept)
            for participant in self._participants:
                await participant.after_comparison(compared)

    async def _read(self, entry: Entry) -> Captured:
        attempts = self._config.worker.max_attempts
        try:
            mirrored = self._conversations.keyed(entry.mirrored())
            mirrored.at = entry.at
            if not await self._is_chosen(mirrored):
                await self._pass_over(entry, mirrored)
                raise Skip("paced")
            if entry.deliveries > attempts:
                raise Skip("kept_failing", f"no worker finished it in {attempts} attempts")
            return await self._capture(entry, mirrored)
        except NewerFormatError as error:
            if entry.deliveries < attempts:  # during an upgrade, a newer worker may yet claim it
                raise
            raise Skip("newer_format", str(error)) from None
        except RecordError as error:
            raise Skip("corrupt", str(error)) from None

    async def _is_chosen(self, mirrored: Mirrored) -> bool:
        if self._choosers and self.door.state is not None and self.door.state.paused:
            return True  # it is skipped as paused, and must not use up the plan
        return all([await each.chooses(mirrored) for each in self._choosers])

    async def _pass_over(self, entry: Entry, mirrored: Mirrored) -> None:
        """The archive wants it all the same, and the primary's run is deleted with the entry."""
        with contextlib.suppress(Skip, RecordError):
            if self.archiver and entry.deliveries <= self._config.worker.max_attempts:
                primary = (await self.archiver.capture(entry, mirrored)).primary
            else:
                primary = await keep_trying(lambda: self._targets.primary.run_of(mirrored))
            await self._note(Captured(mirrored, primary))

    async def _note(self, capture: Captured) -> None:
        """A pause is kept even if it is not replayed, since the request that resumes it may be."""
        self._step.note_primary(capture.primary)
        if self._replays and (marks := marks_of(capture)):
            await keep_trying(lambda: self._store.pauses.put(capture, marks))

    async def _capture(self, entry: Entry, mirrored: Mirrored) -> Captured:
        if self.archiver:
            # First, since a pause or a spent budget stops replays and not the archive.
            try:
                capture = await self.archiver.capture(entry, mirrored)
            except Skip:
                self._check_wanted(mirrored)
                raise
            self._check_wanted(mirrored)
            return capture
        self._check_wanted(mirrored)
        primary = await keep_trying(lambda: self._targets.primary.run_of(mirrored))
        complete(primary, mirrored.response, self._config)
        return Captured(mirrored, primary)

    def _check_wanted(self, mirrored: Mirrored) -> None:
        if reason := self.door.halt_reason():
            raise Skip(reason)
        if time.time() - mirrored.at > self._config.worker.max_age:
            raise Skip("too_old")
