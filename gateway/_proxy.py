"""Decides what becomes of each request, and accounts for it."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol
from urllib.parse import quote

import structlog

from gateway._connection import Broken, Connection
from gateway._exchange import Exchange
from gateway._http import RequestHead
from gateway._metrics import Metrics
from gateway._mirror import Budget, Mirror
from gateway._sampling import can_hold_body, is_own_path
from gateway._upstream import Upstream
from shadow_core.replay import FOR_HUB_HEADER, GATEWAY_HEADER
from shadow_core.traffic import has_last_event
from shadow_store import Store

log = structlog.get_logger()

_LOG_EVERY_SECONDS = 10
_FOR_HUB = FOR_HUB_HEADER.encode()
_FAILURES = {
    "unreachable": (502, "the agent cannot be reached"),
    "broken": (502, "the agent gave no valid response"),
    "timeout": (504, "the agent did not respond in time"),
}


class Router(Protocol):
    """A feature that serves some requests from somewhere other than the primary."""

    jobs: list[Callable[[], Awaitable[None]]]  # run in the background, and again if they raise

    @property
    def unpublished(self) -> int:
        """How much it has yet to tell Redis. A gateway that stops waits for that."""

    @property
    def is_active(self) -> bool:
        """Whether it may take requests now, and so needs each one's conversation."""

    async def ready(self) -> None:
        """Returns once the gateway may begin to serve."""

    async def serve(self, exchange: Exchange, conversation: str | None, included: bool) -> bool:
        """False leaves the request, untouched, to the primary."""


# Gives None where the config turns the feature off.
MakeRouter = Callable[["Proxy"], Router | None]


class Proxy:
    def __init__(self, store: Store, metrics: Metrics, routers: Sequence[MakeRouter]) -> None:
        config = store.config
        self.draining = False
        self._config = config
        self.metrics = metrics
        # So that an agent with SHADOWLANE_MIRROR=1 leaves the request alone, sampled or not.
        self._gateway_line = GATEWAY_HEADER.encode() + b": 1\r\n" if config.kind == "agent" else b""
        kept = quote(",".join(sorted(config.mirror.kept_names)), safe=",")
        is_told = kept and config.kind == "agent"
        self._keep_line = f"{GATEWAY_HEADER}: keep={kept}\r\n".encode() if is_told else b""
        self._mirror = Mirror(config.mirror, store, metrics)
        self._sampler = self._mirror.sampler
        self._samples_all = config.mirror.share >= 1
        self._budget = Budget(config.gateway.max_buffered)
        primary = config.primary
        self.primary = Upstream("primary", primary.url, primary.ca_file, config.gateway)
        self._logged_at: dict[tuple[str, str], float] = {}
        self.jobs: list[Callable[[], Awaitable[None]]] = [
            self._mirror.run,
            self.primary.close_stale,
        ]
        self._routers = [router for make in routers if (router := make(self))]
        self.jobs += [job for router in self._routers for job in router.jobs]

    @property
    def unpublished(self) -> int:
        return self._mirror.unpublished + sum(router.unpublished for router in self._routers)

    async def ready(self) -> None:
        for router in self._routers:
            await router.ready()

    async def handle(self, client: Connection, request: RequestHead) -> Exchange:
        started = time.monotonic()
        exchange = Exchange(
            client, request, self._config.gateway, self._budget, lambda: self.draining
        )
        exchange.gateway_line, exchange.keep_line = self._gateway_line, self._keep_line
        try:
            await self._serve(exchange)
        except Broken as error:
            self._client_failed(exchange, error)
        except asyncio.CancelledError:
            if not (exchange.capture and has_last_event(exchange.capture.response_body)):
                exchange.skip("client_left" if client.ended else "shutdown")
            raise
        except Exception:
            log.exception("request_failed_in_gateway", run_id=exchange.run_id)
            exchange.skip("gateway_error")
            exchange.fail(500, "the gateway failed")
        finally:
            exchange.release()
            seconds = time.monotonic() - started
            self.metrics.request(exchange.served_by, exchange.status, seconds)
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
        is_included = self._sampler.is_included(request.method, request.path)
        if request.is_websocket or not is_included:
            exchange.skip("websocket" if request.is_websocket else "excluded")
        is_routed = self._routers and any(router.is_active for router in self._routers)
        if not is_routed and (not is_included or self._samples_all):
            # Nothing turns on the conversation yet, so it is found after the user has an answer.
            self.sample(exchange, None, is_searched=False)
            await self.forward(exchange, self.primary)
            return
        wants_body = self._sampler.reads_body and can_hold_body(request, self._config.mirror)
        body = await self._hold_body(exchange) if wants_body else None
        conversation = self._sampler.conversation(request.fields, request.target, body)
        for router in self._routers:
            if router.is_active and await router.serve(exchange, conversation, is_included):
                return
        self.sample(exchange, conversation)
        await self.forward(exchange, self.primary)

    async def _hold_body(self, exchange: Exchange) -> bytes | None:
        limit = self._config.mirror.max_body
        body = await exchange.hold_body(limit)
        if body is None and exchange.known_length > limit:
            exchange.skip("body_too_large")
        elif body is None:
            self.metrics.count("limits_hit", "gateway.max_buffered")
            exchange.skip("too_many_open")
        return body

    def sample(
        self, exchange: Exchange, conversation: str | None, is_searched: bool = True
    ) -> None:
        if exchange.skipped:
            return
        if not (self._samples_all or self._sampler.may_be_sampled(conversation)):
            exchange.skip("not_sampled")
            return
        capture = self._mirror.capture(exchange.request)
        if capture.skipped:
            exchange.skip(capture.skipped)
            return
        capture.run_id = exchange.run_id = exchange.run_id or os.urandom(16).hex()
        capture.conversation, capture.is_searched = conversation, is_searched
        exchange.capture = capture

    async def forward(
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
        self.note_failure(exchange, upstream, reason, detail)
        exchange.skip(f"primary_{reason}")
        exchange.fail(*_FAILURES[reason])

    def note_failure(
        self, exchange: Exchange, upstream: Upstream, reason: str, detail: str
    ) -> None:
        exchange.failed.add(upstream.name)
        self.metrics.count("upstream_failures", upstream.name, reason)
        if detail == "too_large":
            self.metrics.count("limits_hit", "gateway.max_head")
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
            self.metrics.count("limits_hit", "gateway.client_timeout")
            exchange.fail(408, "the request's body did not arrive in time")
        exchange.client.transport.abort()
