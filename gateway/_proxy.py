"""Decides what becomes of each request, and accounts for it."""

import asyncio
import os
import time

import structlog

from gateway._canary import Router
from gateway._connection import Broken, Connection
from gateway._exchange import RUN_LINE, Exchange
from gateway._http import RequestHead
from gateway._metrics import Metrics
from gateway._mirror import Budget, Mirror
from gateway._read_only import ReadOnly
from gateway._sampling import Sampler, is_own_path
from gateway._upstream import Upstream
from shadow_core._canary import Assignment, Rollout
from shadow_core._config._root import Config
from shadow_core._replay import FOR_HUB_HEADER
from shadow_core._store import Store

log = structlog.get_logger()

_LOG_EVERY_SECONDS = 10
_FOR_HUB = FOR_HUB_HEADER.encode()
_FAILURES = {
    "unreachable": (502, "the agent cannot be reached"),
    "broken": (502, "the agent gave no valid response"),
    "timeout": (504, "the agent did not respond in time"),
}


class Proxy:
    def __init__(self, config: Config, store: Store, metrics: Metrics) -> None:
        self.draining = False
        self._config = config
        self._metrics = metrics
        self._mirror = Mirror(config.mirror, store, metrics)
        self._sampler = Sampler(config.mirror)
        self._budget = Budget(config.gateway.max_buffered)
        primary = config.primary
        self._primary = Upstream("primary", primary.url, primary.ca_file, config.gateway)
        self._logged_at: dict[tuple[str, str], float] = {}
        self.jobs = [self._mirror.run, self._primary.close_stale]
        self._router: Router | None = None
        if canary := config.canary:
            self._router = Router(canary, store, metrics)
            self._canary = Upstream("canary", canary.url, canary.ca_file, config.gateway)
            self._read_only = ReadOnly(config, canary.read_only_timeout)
            self._tells_run_id = bool(canary.outcomes)
            self.jobs += [self._router.follow, self._router.report]
            self.jobs += [self._canary.close_stale, self._watch_candidate]

    @property
    def unpublished(self) -> int:
        return self._mirror.unpublished + (self._router.unpublished if self._router else 0)

    async def ready(self) -> None:
        """A gateway that served before it had asked would move conversations off the canary."""
        if self._router:
            await self._router.has_looked.wait()

    async def handle(self, client: Connection, request: RequestHead) -> Exchange:
        started = time.monotonic()
        exchange = Exchange(
            client, request, self._config.gateway, self._budget, lambda: self.draining
        )
        try:
            await self._serve(exchange)
        except Broken as error:
            self._client_failed(exchange, error)
        except asyncio.CancelledError:
            if not (exchange.capture and exchange.capture.has_last_event):
                exchange.skip("client_left" if client.ended else "shutdown")
            raise
        except Exception:
            log.exception("request_failed_in_gateway", run_id=exchange.run_id)
            exchange.skip("gateway_error")
            exchange.fail(500, "the gateway failed")
        finally:
            exchange.release()
            seconds = time.monotonic() - started
            self._metrics.request(exchange.served_by, exchange.status, seconds)
            if exchange.capture:
                self._mirror.submit(exchange.capture, seconds)
            else:
                self._mirror.skip(exchange.skipped or "gateway_error")
        return exchange

    async def _serve(self, exchange: Exchange) -> None:
        request = exchange.request
        if request.method == b"CONNECT" or is_own_path(request.path):
            exchange.skip("excluded")
            exchange.fail(404, "not found")
            return
        if _FOR_HUB in request.withheld:
            # Forwarded, each batch would be recorded as a run and sent here again, without end.
            exchange.skip("excluded")
            exchange.fail(421, "this is the gateway, not the hub")
            return
        is_included = self._sampler.is_included(request)
        if request.is_websocket or not is_included:
            exchange.skip("websocket" if request.is_websocket else "excluded")
        rollout = self._router.active if self._router else None
        body = None
        if self._sampler.needs_body(request) and (is_included or rollout):
            body = await self._hold_body(exchange)
            rollout = self._router.active if self._router else None
        conversation = self._sampler.conversation(request, body)
        if self._router and rollout:
            is_judged = is_included and not request.is_websocket
            assignment = self._router.assign(rollout, conversation, is_judged)
            if assignment and is_judged and rollout.is_under_way:
                await self._serve_judged(exchange, self._router, rollout, assignment, conversation)
                return
            if assignment and assignment.side == "canary" and rollout.live_share:
                await self._serve_on_canary(exchange)
                return
        self._sample(exchange, conversation)
        await self._forward(exchange, self._primary)

    async def _serve_judged(
        self,
        exchange: Exchange,
        router: Router,
        rollout: Rollout,
        assignment: Assignment,
        conversation: str | None,
    ) -> None:
        exchange.run_id = assignment.new_run_id()
        if self._tells_run_id:
            exchange.response_lines = RUN_LINE % exchange.run_id.encode()
        started = time.monotonic()
        try:
            if assignment.side == "primary":
                self._sample(exchange, conversation)
                await self._forward(exchange, self._primary)
            elif rollout.live_share:
                await self._serve_on_canary(exchange)
            else:
                await self._serve_read_only(exchange, rollout)
        finally:
            is_own = (exchange.served_by == "primary") == (assignment.side == "primary")
            failed = assignment.side in exchange.failed or (
                is_own and (exchange.status or 0) >= 500
            )
            served = is_own and exchange.status is not None
            seconds = time.monotonic() - started
            router.observe(assignment, conversation is not None, seconds, failed, served)

    async def _serve_on_canary(self, exchange: Exchange) -> None:
        exchange.skip("canary")
        try:
            connection = await self._canary.connect()
        except OSError as error:
            # Not a byte has been sent, so this is the one case in which the primary may step in.
            self._note_failure(exchange, self._canary, "unreachable", str(error) or "timed out")
            await self._fall_back(exchange)
        else:
            await self._forward(exchange, self._canary, connection)

    async def _serve_read_only(self, exchange: Exchange, rollout: Rollout) -> None:
        # Not mirrored even if the primary ends up serving it. Those are the requests on which the
        # candidate wrote, and the gate would take that selection for a difference.
        exchange.skip("canary")
        body = await exchange.hold_body(self._config.mirror.max_body)
        result = "too_large"
        if body is not None:
            result = await self._read_only.attempt(exchange, rollout, body)
        self._metrics.count("read_only", result)
        if result == "served":
            exchange.served_by = "candidate"
            return
        if result in ("error", "timeout"):
            exchange.failed.add("canary")
        await self._fall_back(exchange)

    async def _fall_back(self, exchange: Exchange) -> None:
        exchange.run_id = None  # the primary's run must not count as the canary's
        await self._forward(exchange, self._primary)

    async def _watch_candidate(self) -> None:
        while self._router:
            rollout = self._router.active
            if rollout and rollout.current.kind == "read_only":
                await self._read_only.handshake(rollout)
                await asyncio.sleep(self._config.worker.handshake_every)
            else:
                await asyncio.sleep(0.1)

    async def _hold_body(self, exchange: Exchange) -> bytes | None:
        limit = self._config.mirror.max_body
        body = await exchange.hold_body(limit)
        if body is None and exchange.known_length > limit:
            exchange.skip("body_too_large")
        elif body is None:
            self._metrics.count("limits_hit", "gateway.max_buffered")
            exchange.skip("queue_full")
        return body

    def _sample(self, exchange: Exchange, conversation: str | None) -> None:
        if exchange.skipped:
            return
        if not self._sampler.is_sampled(conversation):
            exchange.skip("not_sampled")
            return
        capture = self._mirror.capture(exchange.request)
        if capture.skipped:
            exchange.skip(capture.skipped)
            return
        capture.run_id = exchange.run_id = exchange.run_id or os.urandom(16).hex()
        capture.conversation = conversation
        exchange.capture = capture

    async def _forward(
        self, exchange: Exchange, upstream: Upstream, connection: Connection | None = None
    ) -> None:
        exchange.served_by = upstream.name
        try:
            connection = connection or await upstream.connect()
        except OSError as error:
            reason, detail = "unreachable", str(error) or "timed out"
        else:
            try:
                await exchange.forward(upstream, connection)
                return
            except Broken as error:
                if error.connection is not connection:
                    raise
                reason, detail = "timeout" if error.cause == "timeout" else "broken", error.cause
        self._note_failure(exchange, upstream, reason, detail)
        exchange.skip(f"primary_{reason}")
        exchange.fail(*_FAILURES[reason])

    def _note_failure(
        self, exchange: Exchange, upstream: Upstream, reason: str, detail: str
    ) -> None:
        exchange.failed.add(upstream.name)
        self._metrics.count("upstream_failures", upstream.name, reason)
        if detail == "too_large":
            self._metrics.count("limits_hit", "gateway.max_head")
        now = time.monotonic()
        if now >= self._logged_at.get((upstream.name, reason), 0):
            self._logged_at[upstream.name, reason] = now + _LOG_EVERY_SECONDS
            log.warning(f"{upstream.name}_{reason}", detail=detail, run_id=exchange.run_id)

    def _client_failed(self, exchange: Exchange, error: Broken) -> None:
        if error.cause in ("malformed", "too_large"):
            exchange.skip("bad_request")
            exchange.fail(400, "the request's body is not valid HTTP/1.1")
            return
        exchange.skip("client_left")
        if error.cause == "timeout":
            self._metrics.count("limits_hit", "gateway.client_timeout")
            exchange.fail(408, "the request's body did not arrive in time")
        exchange.client.transport.abort()
