"""Follows the rollout in Redis, assigns conversations to its sides, and reports how they fared."""

import asyncio
import functools
import os
import time
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

import structlog

from gateway import Metrics
from shadow_core.errors import RecordError
from shadow_store import StoreError
from shadow_store.data_dir import private_folder
from shadow_store.link import keep_trying
from shadowlane.canary._burst import Burst, bursts_by_check
from shadowlane.canary._checks import UNSHAPED
from shadowlane.canary._received import MAX_ROUTES, ReplySummary, UsualReplies, route_name
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Assignment, CanaryObservation, Rollout, Side, cause_name
from shadowlane.canary.store import Canary
from shadowlane.config import Store

log = structlog.get_logger()

_COMMON = 0.1  # of requests; a rarer failure makes no burst by chance
_POLL_SECONDS = 0.25
# What was read longer ago counts as Redis being lost, so no gateway misses a rollback by more.
_FRESH_SECONDS = 1.5
_REPORT_SECONDS = 0.1
_REPORT_BATCH = 200


@dataclass
class Served:
    """How one judged request went on its own side."""

    route: bytes
    has_key: bool
    seconds: float
    error: str | None  # a hard failure
    was_answered: bool
    reply: ReplySummary


class RolloutFollower:
    def __init__(self, config: CanaryConfig, store: Store, metrics: Metrics) -> None:
        self._config = config
        self._service = store.config
        self._store = Canary(store.link)
        self._metrics = metrics
        self._file = Path(store.config.data_dir) / f"{store.config.name}.rollout.json"
        self.rollout = self._load_finished()
        self._is_bypassed = False
        self.has_looked = asyncio.Event()
        self._read_at = -_FRESH_SECONDS
        self._on_canary: OrderedDict[str, None] = OrderedDict()
        self._tripped: str | None = None
        self._forget_traffic()
        self._observations: list[CanaryObservation] = []
        metrics.gauges["canary_share_ratio"] = lambda: (
            self.active.live_share if self.active and self._takes_new(self.active) else 0
        )

    @property
    def unpublished(self) -> int:
        return len(self._observations) + bool(self._tripped)

    @property
    def active(self) -> Rollout | None:
        """The rollout, while it decides who serves a request."""
        rollout = self.rollout
        if rollout is None or rollout.is_over or self._tripped or rollout.current.kind == "shadow":
            return None
        return None if self._is_bypassed else rollout

    def assign(
        self, rollout: Rollout, conversation: str | None, is_judged: bool
    ) -> Assignment | None:
        """None leaves the request to the primary, unjudged."""
        # A page's assets and health checks are not scattered over both versions.
        if conversation is None and not is_judged and rollout.current.share < 1:
            return None
        key = conversation or os.urandom(12).hex()
        side: Side | None = None
        if self._takes_new(rollout):
            side = rollout.side_of(key)
        elif key in self._on_canary:
            side = "canary"
        if side == "canary" and conversation and rollout.is_under_way and rollout.live_share:
            self._on_canary[key] = None
            self._on_canary.move_to_end(key)
            if len(self._on_canary) > self._config.max_conversations:
                self._on_canary.popitem(last=False)
        return Assignment(rollout.id, rollout.stage, side, key) if side else None

    def observe(self, assignment: Assignment, served: Served) -> None:
        rollout = self.rollout
        if rollout is None or rollout.id != assignment.rollout or not rollout.is_under_way:
            return
        causes = {
            "errors": served.error,
            "responses": served.reply.failure,
            "shapes": self._usual.lack(served.route, served.reply, rollout.allowed),
        }
        # A burst has no limit to raise, so a failure that was accepted is left to its check.
        sudden = {
            check: None if rollout.allowed.get(cause_name(check, "share"), 0) > _COMMON else cause
            for check, cause in causes.items()
        }
        # With no primary beside it, a scanner's 404s on made-up paths would look like a burst.
        has_peer = rollout.current.baseline_share or self._usual.knows(served.route)
        is_shaped = self._usual.can_judge(served.route)
        if assignment.side == "primary":
            self._usual.learn(served.route, served.reply)
        for check, burst in self._bursts.items():
            if has_peer or check == "errors":
                found = burst.add(assignment.side, assignment.conversation, sudden[check])
                self._tripped = self._tripped or found
        if rollout.current.baseline_share:
            failure = next(filter(None, (sudden[check] for check in self._bursts)), None)
            self._watch_route(assignment, served.route, failure)
        if len(self._observations) >= self._service.mirror.queue_entries:
            self._metrics.count("limits_hit", "mirror.queue_entries")
            return
        worker = self._service.worker
        idle = worker.conversation_idle if served.has_key else worker.run_wait
        sums = {"requests": 1, "watched": 1, "seconds": served.seconds}
        sums["served"] = int(served.was_answered)
        if not is_shaped:
            sums[UNSHAPED] = 1
        for check, cause in causes.items():
            if cause:
                sums[check] = sums[cause_name(check, cause)] = 1
        self._observations.append(CanaryObservation(assignment, idle, sums))

    async def follow(self) -> None:
        while True:
            asked_at = time.monotonic()
            try:
                async with asyncio.timeout(_FRESH_SECONDS):
                    await self._read()
                self._read_at = asked_at
            except (StoreError, TimeoutError):
                pass  # the mirror logs that Redis is away
            finally:
                self.has_looked.set()
            await asyncio.sleep(_POLL_SECONDS)

    async def report(self) -> None:
        sender, sequence = uuid.uuid4().hex, 0
        while True:
            while batch := self._observations[:_REPORT_BATCH]:
                sequence += 1
                await keep_trying(
                    functools.partial(self._store.observe, batch, sender, sequence),
                    lambda _: self._metrics.count("publish_failures"),
                )
                del self._observations[: len(batch)]
            await asyncio.sleep(_REPORT_SECONDS)

    def _watch_route(self, assignment: Assignment, route: bytes, failure: str | None) -> None:
        """A route that fails for all its users may be too little of the traffic to show in it."""
        burst = self._route_bursts.pop(route, None) or Burst(
            self._config.burst, may_be_usual=True, where=f" on `{route_name(route)}`"
        )
        self._route_bursts[route] = burst
        if len(self._route_bursts) > MAX_ROUTES:
            self._route_bursts.popitem(last=False)
        found = burst.add(assignment.side, assignment.conversation, failure)
        self._tripped = self._tripped or found

    def _forget_traffic(self) -> None:
        self._route_bursts: OrderedDict[bytes, Burst] = OrderedDict()
        self._on_canary.clear()
        self._tripped = None
        self._usual = UsualReplies()
        self._bursts = bursts_by_check(self._config)

    def _takes_new(self, rollout: Rollout) -> bool:
        is_fresh = time.monotonic() - self._read_at < _FRESH_SECONDS
        return not self._tripped and (is_fresh or rollout.status == "finished")

    async def _read(self) -> None:
        known, found = self.rollout, await self._store.rollout()
        if found is None and known and known.status == "finished":
            await self._store.restore(known)
            return
        if found is None or known is None or found.id != known.id or not found.is_under_way:
            self._forget_traffic()
        was_bypassed = self._is_bypassed
        if not found or found.status != "finished":
            self._is_bypassed = False
        elif progress := await self._store.progress(found):
            self._is_bypassed = progress.is_bypassed
        self.rollout = found
        if found != known or self._is_bypassed != was_bypassed:
            stage, status = (found.current.name, found.status) if found else (None, None)
            log.info("rollout_changed", stage=stage, status=status, bypassed=self._is_bypassed)
            await asyncio.to_thread(self._keep_if_finished, None if self._is_bypassed else found)
        if found and self._tripped:
            # Done here rather than by the next step, so that it needs no job runner.
            progress = await self._store.progress(found)
            checks = [c for c in progress.checks if c.state != "unknown"] if progress else []
            rolled_back = found.after("rollback", time.time(), "gateway", self._tripped, checks)
            await self._store.move(found, *rolled_back)

    def _load_finished(self) -> Rollout | None:
        try:
            return Rollout.from_json(self._file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, RecordError) as error:
            log.warning("rollout_file_unreadable", file=str(self._file), error=str(error))
            return None

    def _keep_if_finished(self, rollout: Rollout | None) -> None:
        """On disk, so that a gateway that starts without Redis does not undo a whole rollout."""
        try:
            if rollout and rollout.status == "finished":
                private_folder(self._file.parent)
                partial = self._file.with_suffix(f".{uuid.uuid4().hex}")
                partial.write_bytes(rollout.to_json())
                partial.replace(self._file)
            elif self._file.exists():
                self._file.unlink(missing_ok=True)
        except OSError as error:
            log.warning("rollout_file_unwritable", file=str(self._file), error=str(error))
