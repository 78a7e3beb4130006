"""Serves each conversation from its side of the rollout."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from gateway import RUN_LINE, Exchange, Proxy, Router, Upstream
from shadowlane.canary._discards import COUNTED, explain
from shadowlane.canary._follower import RolloutFollower, Served
from shadowlane.canary._received import ReplyReader, ReplySummary, route_of
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Assignment, Rollout
from shadowlane.config import Store

if TYPE_CHECKING:
    from shadowlane.canary._keeping import Seen

_SAFE_METHODS = (b"GET", b"HEAD", b"OPTIONS")


def router(store: Store, proxy: Proxy) -> Router | None:
    return CanaryRouter(store.config.canary, store, proxy) if store.config.canary else None


def _hard_failure(exchange: Exchange, side: str, is_own: bool) -> str | None:
    if side in exchange.failed:
        if not is_own:
            return "no answer, so that the primary stepped in"
        return "a timeout" if exchange.status == 504 else "a broken connection or response"
    return f"status {exchange.status}" if is_own and (exchange.status or 0) >= 500 else None


class CanaryRouter:
    def __init__(self, canary: CanaryConfig, store: Store, proxy: Proxy) -> None:
        # Here, so that a gateway with no canary does not load the worker's libraries.
        from shadowlane.canary._keeping import Keeper
        from shadowlane.canary._read_only import ReadOnly

        self._config = config = store.config
        self._proxy = proxy
        self._follower = RolloutFollower(canary, store, proxy.metrics)
        self._canary = Upstream("canary", canary.url, canary.ca_file, config.gateway)
        self._read_only = ReadOnly(store, canary.read_only_timeout)
        self._keeper = Keeper(store)
        self._tells_run_id = bool(canary.outcomes)
        self.jobs: list[Callable[[], Awaitable[None]]] = [
            self._follower.follow,
            self._follower.report,
            self._canary.close_stale,
            lambda: self._read_only.watch(lambda: self._follower.active),
            self._read_only.charge,
            self._keeper.publish_counts,
            self._keeper.keep_examples,
        ]

    @property
    def unpublished(self) -> int:
        return self._follower.unpublished + self._keeper.unpublished + self._read_only.unpublished

    @property
    def is_active(self) -> bool:
        return self._follower.active is not None

    async def ready(self) -> None:
        """A gateway that served before it had asked would move conversations off the canary."""
        await self._follower.has_looked.wait()

    async def serve(self, exchange: Exchange, conversation: str | None, included: bool) -> bool:
        if (rollout := self._follower.active) is None:
            return False
        is_judged = included and not exchange.request.is_websocket
        assignment = self._follower.assign(rollout, conversation, is_judged)
        # After the last stage too, so that a late rollback still has the canary's writes.
        if assignment and is_judged:
            await self._serve_judged(exchange, rollout, assignment, conversation)
        elif assignment and assignment.side == "canary" and rollout.live_share:
            if exchange.request.is_websocket or exchange.request.method not in _SAFE_METHODS:
                self._keeper.count(rollout.id, "unrecorded")
            await self._serve_on_canary(exchange)
        else:
            return False
        return True

    async def _serve_judged(
        self,
        exchange: Exchange,
        rollout: Rollout,
        assignment: Assignment,
        conversation: str | None,
    ) -> None:
        exchange.run_id = assignment.new_run_id()
        if self._tells_run_id:
            exchange.response_lines = RUN_LINE % exchange.run_id.encode()
        exchange.watcher = reader = ReplyReader()
        seen = None
        if assignment.side == "canary":
            seen = self._keeper.watch(exchange, reader, assignment, rollout)
        started, is_complete = time.monotonic(), False
        try:
            if seen is None:
                self._proxy.sample(exchange, conversation)
                await self._proxy.forward(exchange, self._proxy.primary)
            elif rollout.live_share:
                await self._serve_on_canary(exchange)
            else:
                await self._serve_read_only(exchange, rollout, seen)
            is_complete = True
        finally:
            seconds, request = time.monotonic() - started, exchange.request
            is_own = (exchange.served_by == "primary") == (assignment.side == "primary")
            error = _hard_failure(exchange, assignment.side, is_own)
            reply = ReplySummary()
            if is_own and not error:
                reply = reader.reply(request.method, exchange.status, is_complete)
            route = route_of(request.method, request.path)
            was_answered = is_own and exchange.status is not None
            served = Served(route, conversation is not None, seconds, error, was_answered, reply)
            self._follower.observe(assignment, served)
            if seen:
                self._keeper.add(seen, exchange, error or reply.failure)

    async def _serve_on_canary(self, exchange: Exchange) -> None:
        exchange.skip("canary")
        try:
            connection = await self._canary.connect()
        except OSError as error:
            # Not a byte has been sent, so this is the one case in which the primary may step in.
            self._proxy.note_failure(
                exchange, self._canary, "unreachable", str(error) or "timed out"
            )
            await self._fall_back(exchange)
        else:
            await self._proxy.forward(exchange, self._canary, connection)

    async def _serve_read_only(self, exchange: Exchange, rollout: Rollout, seen: "Seen") -> None:
        # Not mirrored even if the primary ends up serving it. Those are the requests on which the
        # candidate wrote, and the gate would take that selection for a difference.
        exchange.skip("canary")
        body = await exchange.hold_body(self._config.mirror.max_body)
        result = "too_large"
        if body is not None:
            exchange.on_request_body = None
            seen.copy.add_request(body)
            attempt = await self._read_only.attempt(exchange, rollout, body)
            result = attempt.result
            if attempt.replayed:
                seen.take(attempt.replayed)
        seen.tags.append(result)
        self._keeper.count(rollout.id, f"{COUNTED}{rollout.stage}|{result}")
        self._proxy.metrics.count("read_only", result)
        if result == "served":
            exchange.served_by = "candidate"
            return
        seen.notes.append(f"The primary answered a request, since {explain(result)}")
        if result in ("error", "timeout"):
            exchange.failed.add("canary")
        await self._fall_back(exchange)

    async def _fall_back(self, exchange: Exchange) -> None:
        exchange.run_id = None  # the primary's run must not count as the canary's
        await self._proxy.forward(exchange, self._proxy.primary)
