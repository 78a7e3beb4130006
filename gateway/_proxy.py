"""Decides what becomes of each request, and accounts for it."""

import asyncio
import os
import time

import structlog

from gateway._connection import Broken, Connection
from gateway._exchange import Exchange
from gateway._http import RequestHead
from gateway._metrics import Metrics
from gateway._mirror import Budget, Mirror
from gateway._sampling import Sampler, is_own_path
from gateway._upstream import Upstream
from shadow_core._config._root import Config
from shadow_core._store import Store

log = structlog.get_logger()

_LOG_EVERY_SECONDS = 10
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

    @property
    def unpublished(self) -> int:
        return self._mirror.unpublished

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
        is_included = self._sampler.is_included(request)
        if request.is_websocket or not is_included:
            exchange.skip("websocket" if request.is_websocket else "excluded")
        body = None
        if is_included and self._sampler.needs_body(request):
            body = await self._hold_body(exchange)
        conversation = self._sampler.conversation(request, body)
        self._sample(exchange, conversation)
        await self._forward(exchange, self._primary)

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
        capture = self._mirror.capture(exchange.request, self._primary.target(exchange.request))
        if capture.skipped:
            exchange.skip(capture.skipped)
            return
        capture.run_id = exchange.run_id = exchange.run_id or os.urandom(16).hex()
        capture.conversation = conversation
        exchange.capture = capture

    async def _forward(self, exchange: Exchange, upstream: Upstream) -> None:
        exchange.served_by = upstream.name
        try:
            connection = await upstream.connect()
        except OSError as error:
            self._upstream_failed(exchange, upstream, "unreachable", str(error) or "timed out")
            return
        try:
            await exchange.forward(upstream, connection)
        except Broken as error:
            if error.connection is not connection:
                raise
            reason = "timeout" if error.cause == "timeout" else "broken"
            self._upstream_failed(exchange, upstream, reason, error.cause)

    def _upstream_failed(
        self, exchange: Exchange, upstream: Upstream, reason: str, detail: str
    ) -> None:
        self._metrics.count("upstream_failures", upstream.name, reason)
        if detail == "too_large":
            self._metrics.count("limits_hit", "gateway.max_head")
        now = time.monotonic()
        if now >= self._logged_at.get((upstream.name, reason), 0):
            self._logged_at[upstream.name, reason] = now + _LOG_EVERY_SECONDS
            log.warning(f"{upstream.name}_{reason}", detail=detail, run_id=exchange.run_id)
        exchange.skip(f"primary_{reason}")
        exchange.fail(*_FAILURES[reason])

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
