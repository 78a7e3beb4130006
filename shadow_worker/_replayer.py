"""Takes one stream entry to its end: compared, or skipped with a reason."""

import asyncio
import time
from collections.abc import Sequence

import structlog

from shadow_core.answers import answer_of
from shadow_core.errors import NewerFormatError, RecordError
from shadow_core.replay import Envelope, Handshake, ToolPolicy
from shadow_core.run import Run, RunError
from shadow_core.traffic import Mirrored, Response
from shadow_store import Store
from shadow_store.backlog import Entry
from shadow_store.link import keep_trying
from shadow_store.status import Spend, State, pair_of
from shadow_worker._comparing import live_evidence
from shadow_worker._watch import Watch
from shadow_worker.follow_up import Compared, FollowUp, InPlaceOfReplays
from shadow_worker.prices import price
from shadow_worker.recordings import Recordings, add_spend
from shadow_worker.targets import Interrupted, NotReady, Skip, Target, Targets
from shadow_worker.tool_kinds import policies_with_writes

log = structlog.get_logger()


class Replayer:
    def __init__(self, store: Store, targets: Targets, follow_ups: Sequence[FollowUp]) -> None:
        self.state: State | None = None  # the worker refreshes it
        self.watches = {
            side: Watch(side, target.handshake)
            for side, target in vars(targets).items()
            if target is not None
        }
        self._store = store
        self._config = store.config
        self._targets = targets
        self._tools = store.config.tool_policies()
        self._handshakes: list[Handshake] = []
        self._recordings = Recordings(store.config)
        self._follow_ups = follow_ups
        self._in_place_of_replays = [
            each
            for each in follow_ups
            if isinstance(each, InPlaceOfReplays) and each.replaces_replays
        ]
        self._version_in_runs: str | None = None

    def can_take(self) -> bool:
        """Entries stay in the stream while the candidate is away, so that none is lost to that."""
        # Every first handshake comes first, since any of them may declare a write.
        if self.state is None or not all(watch.status() for watch in self.watches.values()):
            return False
        replays = not self._in_place_of_replays and self._halt_reason() is None
        return not replays or self.watches["candidate"].ready.is_set()

    def primary_version(self) -> str | None:
        watch = self.watches["primary"]
        return watch.last.version if watch.last and not watch.problem else self._version_in_runs

    async def handle(self, entry: Entry) -> None:
        spend, backlog = Spend(), self._store.backlog
        try:
            try:
                await self._compare(entry, spend)
            except Skip as skip:
                reason, cause = skip.reason, skip.set_aside
                await keep_trying(lambda: backlog.skip(entry, reason, spend, cause))
                (log.warning if cause else log.info)(
                    "skipped", run_id=entry.run_id, reason=reason, cause=cause
                )
        except NewerFormatError as error:
            log.warning("left_for_a_newer_worker", run_id=entry.run_id, error=str(error))
        except Exception:  # it stays pending, to be tried again and in the end set aside
            log.exception("attempt_failed", run_id=entry.run_id, attempt=entry.deliveries)

    def _halt_reason(self) -> str | None:
        budget = self._config.worker.tokens_per_day
        if self.state is not None and self.state.paused:
            return "paused"
        if self.state is not None and budget is not None and self.state.tokens_today >= budget:
            return "budget_spent"
        return None

    async def _compare(self, entry: Entry, spend: Spend) -> None:
        mirrored, primary = await self._read(entry)
        if self._in_place_of_replays:
            for each in self._in_place_of_replays:
                await each.offer(mirrored, primary)
            raise Skip("primary_only")
        if rate := self._config.worker.rate:
            await asyncio.sleep(await keep_trying(lambda: self._store.status.reserve_replay(rate)))
            self._check_wanted(mirrored)
        assert self.state is not None
        epoch = self.state.epoch
        envelope = Envelope(
            mirrored.id,
            mirrored.request,
            primary.calls,
            self._tool_policies(),
            self._config.worker.deadline,
            self._config.worker.max_turns,
            self._config.mirror.max_body,
        )
        candidate, control = await self._replay_both(mirrored, primary, envelope, spend)
        evidence = live_evidence(primary, candidate, control, self._config, mirrored.conversation)
        pair = pair_of(self._config, primary.version, candidate, epoch)
        recording = self._recordings.of(evidence, mirrored, pair, spend)
        if await keep_trying(lambda: self._store.record(entry, recording)):
            log.info("compared", run_id=mirrored.id, differs=recording.differs)
            compared = Compared(mirrored, envelope, primary, candidate, control, pair.id)
            for follow_up in self._follow_ups:
                await follow_up.after_comparison(compared)

    def _tool_policies(self) -> dict[str, ToolPolicy]:
        """The config's, and a tool that one version calls a write is a write for the others too."""
        handshakes = [watch.last for watch in self.watches.values() if watch.last]
        if handshakes != self._handshakes:
            self._handshakes = handshakes
            self._tools = policies_with_writes(self._config, handshakes)
        return self._tools

    async def _read(self, entry: Entry) -> tuple[Mirrored, Run]:
        attempts = self._config.worker.max_attempts
        try:
            mirrored = entry.mirrored()
            if entry.deliveries > attempts:
                raise Skip("kept_failing", f"no worker finished it in {attempts} attempts")
            self._check_wanted(mirrored)
            primary = await keep_trying(lambda: self._targets.primary.run_of(mirrored))
        except NewerFormatError as error:
            if entry.deliveries < attempts:  # during an upgrade, a newer worker may yet claim it
                raise
            raise Skip("newer_format", str(error)) from None
        except RecordError as error:
            raise Skip("corrupt", str(error)) from None
        self._version_in_runs = primary.version
        self._complete(primary, mirrored.response)
        if {"max_calls", "max_run_bytes"} & set(primary.limits_hit):  # writes may be missing
            raise Skip("primary_run_cut_short")
        return mirrored, primary

    def _check_wanted(self, mirrored: Mirrored) -> None:
        if reason := self._halt_reason():
            raise Skip(reason)
        if time.time() - mirrored.at > self._config.worker.max_age:
            raise Skip("too_old")

    async def _replay_both(
        self, mirrored: Mirrored, primary: Run, envelope: Envelope, spend: Spend
    ) -> tuple[Run, Run | None]:
        async def candidate() -> Run:
            patience = mirrored.at + self._config.worker.max_age - time.time()
            run = await self._replay(
                "candidate", self._targets.candidate, envelope, patience, spend
            )
            if run is None:
                raise Skip("too_old")
            return run

        if self._targets.control is None:
            return await candidate(), None
        control = asyncio.create_task(
            self._control(self._targets.control, primary, envelope, spend)
        )
        try:
            return await candidate(), await control
        finally:
            control.cancel()

    async def _control(self, target: Target, primary: Run, envelope: Envelope, spend: Spend) -> Run:
        """A control in trouble gives an unusable run, since it may never hold up a `fail`."""
        watch, wait = self.watches["control"], self._config.worker.control_wait
        away = 0 if watch.ready.is_set() else time.monotonic() - watch.unready_since
        try:
            run = await self._replay("control", target, envelope, wait - away, spend)
        except Skip as skip:
            run, problem = None, skip.reason
        else:
            problem = watch.problem or "it did not answer the handshake"
        if run is None:
            return Run(envelope.id, mode="shadow", error=RunError("unusable", problem))
        if run.version != primary.version:
            run.error = RunError("unusable", f"it is {run.version}, not {primary.version}")
        return run

    async def _replay(
        self, side: str, target: Target, envelope: Envelope, patience: float, spend: Spend
    ) -> Run | None:
        """None if the agent was not ready within `patience` seconds."""
        watch, attempts = self.watches[side], 0
        give_up = time.monotonic() + patience
        while await watch.ready_by(give_up):
            try:
                replayed = await target.replay(envelope)
            except NotReady as error:
                watch.stop(error)
                if time.monotonic() > give_up:
                    return None
            except Interrupted as error:
                attempts += 1
                log.warning("replay_interrupted", run_id=envelope.id, side=side, error=str(error))
                if attempts >= self._config.worker.max_attempts:
                    # Skipping it would hide a version that dies on a few requests.
                    assert watch.last is not None
                    crash = RunError("crash", str(error))
                    return Run(envelope.id, watch.last.version, watch.last.build, error=crash)
                watch.stop(NotReady(f"a replay on the {side} broke off: {error}"))
            else:
                self._complete(replayed.run, replayed.response)
                tokens = add_spend(spend, side, replayed.run)
                if self.state is not None:  # so that a burst cannot overrun the budget unseen
                    self.state.tokens_today += tokens
                return replayed.run
        return None

    def _complete(self, run: Run, response: Response | None) -> None:
        if run.answer is None:
            config = self._config
            run.answer = answer_of(run, response, config.worker.answer, config.mirror.max_body)
        if run.status is None and response is not None:
            run.status = response.status
        price(run)
