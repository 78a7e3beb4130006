"""Carries one request to an upstream, once, and its response back."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Protocol

from gateway._connection import Broken, Connection
from gateway._http import (
    CHUNKED,
    CHUNKED_LINE,
    CLOSE_LINE,
    UNTIL_CLOSE,
    WEBSOCKET_LINES,
    Body,
    RequestHead,
    ResponseHead,
    header_lines,
    plain_response,
    read_head,
    whole_response,
)
from gateway._mirror import Budget, Capture
from gateway._upstream import Upstream
from shadow_core.replay import RUN_HEADER
from shadow_store.config import GatewayConfig

RUN_LINE = RUN_HEADER.encode() + b": %b\r\n"


class ResponseWatcher(Protocol):
    """Sees the response that the client is sent. It must be quick, and never raise."""

    def begin(self, header_lines: bytes) -> None: ...

    def add(self, piece: bytes) -> None: ...


class Exchange:
    def __init__(
        self,
        client: Connection,
        request: RequestHead,
        config: GatewayConfig,
        budget: Budget,
        is_draining: Callable[[], bool],
    ) -> None:
        self.client = client
        self.request = request
        self.body = Body(client, request.length or 0, config.max_head)
        self.capture: Capture | None = None
        self.watcher: ResponseWatcher | None = None
        self.on_request_body: Callable[[bytes], None] | None = None  # as it is forwarded
        self.skipped: str | None = None  # why it is not mirrored
        self.run_id: str | None = None  # set if the agent is to record its run
        self.served_by = "none"
        self.failed: set[str] = set()  # the upstreams that gave no whole response
        self.gateway_line = b""  # tells an agent that the request is counted, if no run id does
        self.keep_line = b""  # tells it which fields get no stand-in, if there are any
        self.response_lines = b""  # header lines that the gateway adds
        self.status: int | None = None  # set once the client has been sent one
        self.keep_alive = False
        self._config = config
        self._budget = budget
        self._is_draining = is_draining
        self._held = bytearray()
        self._reserved = 0
        self._upload_error: Broken | None = None
        if not request.is_old and request.withheld.get(b"expect", b"").lower() == b"100-continue":
            client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if config.forwarded_headers:
            self._add_forwarded_headers()

    @property
    def known_length(self) -> int:
        return max(self.request.length or 0, len(self._held))

    def skip(self, reason: str) -> None:
        """The first reason stands."""
        self.skipped = self.skipped or reason
        if self.capture:
            self.capture.abandon(reason)

    def reserve(self, size: int) -> bool:
        """Charge the shared budget for bytes that are held until `release`."""
        if not self._budget.reserve(size):
            return False
        self._reserved += size
        return True

    def release(self) -> None:
        self._budget.used -= self._reserved
        self._reserved = 0

    async def hold_body(self, limit: int) -> bytes | None:
        """The whole request body, if it fits. What was read is forwarded either way."""
        if self.known_length > limit:
            return None
        while not self.body.done:
            if len(self._held) > limit or self._reserved < len(self._held):
                return None
            piece = await self.body.read()
            self._held += piece
            self.reserve(len(piece))
        return bytes(self._held) if len(self._held) <= limit else None

    def answer(self, status: int, lines: bytes, body: bytes) -> None:
        self.status = status
        self.keep_alive = self._can_keep_alive()
        if self.watcher:
            self.watcher.begin(lines)
            self.watcher.add(body)
        lines += self.response_lines + (b"" if self.keep_alive else CLOSE_LINE)
        self.client.write(whole_response(status, lines, body, self.request.method))

    def fail(self, status: int, text: str) -> None:
        """Tell the client, if its response has not begun. If it has, it is left unfinished."""
        self.keep_alive = False
        if self.status is None:
            self.status = status
            self.client.write(plain_response(status, text, self.request.method))

    async def forward(self, upstream: Upstream, connection: Connection) -> None:
        """Raises Broken, naming the side that failed."""
        upload = None
        is_reusable = False
        try:
            run_line = RUN_LINE % self.run_id.encode() if self.run_id else b""
            head = upstream.head_for(self.request, run_line + self.keep_line or self.gateway_line)
            connection.write(head + self._outgoing(bytes(self._held) + self.body.arrived()))
            self._held.clear()
            if not self.body.done:
                # Alongside the response, which may begin before the upload ends.
                upload = asyncio.create_task(self._upload(connection))
            elif self.client.buffer == b"":
                self.client.keep_reading()
            response = await self._final_response(connection)
            if self.body.done:
                self.release()
            if response.status == 101:
                await self._tunnel(connection, response)
            else:
                is_reusable = await self._relay(connection, response)
        except Broken as error:
            raise self._upload_error or error from None
        finally:
            if upload:
                upload.cancel()
            if is_reusable and self.body.done and not connection.transport.get_write_buffer_size():
                upstream.release(connection)
            elif self.status == 101:
                connection.close()
            else:
                connection.transport.abort()

    def _outgoing(self, piece: bytes) -> bytes:
        if self.capture:
            self.capture.add_request_piece(piece)
        if self.on_request_body:
            self.on_request_body(piece)
        return self.body.as_chunk(piece) if self.request.length == CHUNKED else piece

    async def _upload(self, connection: Connection) -> None:
        try:
            while not self.body.done and not connection.ended:
                await connection.drain()
                self.release()
                connection.write(self._outgoing(await self.body.read()))
                connection.extend()
            self.client.keep_reading()
        except Broken as error:
            self._upload_error = error
            connection.was_reset = True
            connection.transport.abort()

    async def _final_response(self, connection: Connection) -> ResponseHead:
        while True:
            response = ResponseHead(connection, await read_head(connection, self._config.max_head))
            if response.status == 101 and not self.request.is_websocket:
                raise Broken(connection, "malformed")
            if response.status == 101 or response.status >= 200:
                return response
            if response.status != 100 and not self.request.is_old:
                self.client.write(response.first_line + header_lines(response.fields) + b"\r\n")
                await self.client.drain()

    async def _relay(self, connection: Connection, response: ResponseHead) -> bool:
        """Send the response on, and tell whether its connection can carry another request."""
        client, capture = self.client, self.capture
        length = response.body_length(self.request.method)
        body = Body(connection, length, self._config.max_head)
        is_chunked = length < 0 and not self.request.is_old
        keep_alive = self._can_keep_alive()
        piece = body.arrived()
        head = b"%b%b%b%b%b\r\n" % (
            response.first_line,
            header_lines(response.fields),
            self.response_lines,
            CHUNKED_LINE if is_chunked else b"",
            b"" if keep_alive else CLOSE_LINE,
        )
        self.status = response.status
        if capture:
            capture.add_response(response)
        if self.watcher:
            self.watcher.begin(header_lines(response.fields))
        while True:
            client.write(head + (body.as_chunk(piece) if is_chunked else piece))
            if capture:
                capture.add_response_piece(piece)
            if self.watcher:
                self.watcher.add(piece)
            if body.done:
                break
            head = b""
            await client.drain()
            piece = await body.read()
        self.keep_alive = keep_alive and self.body.ended_cleanly
        # A 5xx often comes of an exception, after which the server is about to close.
        is_healthy = response.keep_alive and response.status < 500
        return is_healthy and length != UNTIL_CLOSE and body.ended_cleanly

    async def _tunnel(self, connection: Connection, response: ResponseHead) -> None:
        self.status = response.status
        lines = header_lines(response.fields) + WEBSOCKET_LINES
        self.client.write(response.first_line + lines + b"\r\n")
        # A WebSocket may be silent for hours, so only TCP's keep-alive looks for a dead peer.
        self.client.timeout = connection.timeout = self.client.on_end = None
        for side in (self.client, connection):
            with contextlib.suppress(OSError, AttributeError):  # it may have closed already
                sock = side.transport.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        pipes = [
            asyncio.create_task(_pipe(self.client, connection)),
            asyncio.create_task(_pipe(connection, self.client)),
        ]
        try:
            await asyncio.wait(pipes, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pipe in pipes:
                pipe.cancel()

    def _can_keep_alive(self) -> bool:
        return self.request.keep_alive and self.body.ended_cleanly and not self._is_draining()

    def _add_forwarded_headers(self) -> None:
        request = self.request
        peer = self.client.transport.get_extra_info("peername") or ("unknown",)
        chain = [value for name, _, value in request.fields if name == b"x-forwarded-for"]
        added = {b"X-Forwarded-For": b", ".join([*chain, peer[0].encode()])}
        request.fields = [field for field in request.fields if field[0] != b"x-forwarded-for"]
        if request.get(b"x-forwarded-proto") is None:
            added[b"X-Forwarded-Proto"] = b"http"
        if request.get(b"x-forwarded-host") is None and (host := request.get(b"host")):
            added[b"X-Forwarded-Host"] = host
        request.fields += [(name.lower(), name, value) for name, value in added.items()]


async def _pipe(source: Connection, sink: Connection) -> None:
    with contextlib.suppress(Broken):
        while not sink.ended:
            if not source.buffer:
                await source.receive()
            sink.write(source.take())
            await sink.drain()
