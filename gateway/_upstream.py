"""Connections to the primary or the canary."""

import asyncio
import time
from collections import deque
from urllib.parse import quote, urlsplit

from gateway._connection import Connection
from gateway._http import (
    CHUNKED,
    CHUNKED_LINE,
    CLOSE_LINE,
    WEBSOCKET_LINES,
    RequestHead,
    header_lines,
)
from shadow_core.tls import tls_context
from shadow_core.traffic import without_credentials
from shadow_store.config import GatewayConfig


class Upstream:
    def __init__(self, name: str, url: str, ca_file: str | None, config: GatewayConfig) -> None:
        parts = urlsplit(url)
        self.name = name
        self._config = config
        self._tls = tls_context(name, ca_file) if parts.scheme == "https" else None
        self._address = (parts.hostname or "", parts.port or (443 if self._tls else 80))
        self._prefix = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=").encode()
        self._host_line = b"Host: %b\r\n" % urlsplit(without_credentials(url)).netloc.encode("idna")
        self._preserve_host = (
            self._tls is None if config.preserve_host is None else config.preserve_host
        )
        self._idle: deque[tuple[float, Connection]] = deque()

    def head_for(self, request: RequestHead, added_lines: bytes) -> bytes:
        if self._preserve_host and request.get(b"host") is not None:
            lines = header_lines(request.fields)
        else:
            lines = self._host_line + header_lines([f for f in request.fields if f[0] != b"host"])
        if request.length == CHUNKED:
            lines += CHUNKED_LINE
        elif request.is_websocket:
            lines += WEBSOCKET_LINES
        target = request.target if request.target == b"*" else self._prefix + request.target
        first_line = b"%b %b HTTP/1.1\r\n" % (request.method, target)
        return first_line + lines + added_lines + b"\r\n"

    def own_head(self, method: bytes, path: bytes, lines: bytes, length: int) -> bytes:
        """For a request of the gateway's own, on a connection that is used once."""
        first_line = b"%b %b HTTP/1.1\r\n" % (method, self._prefix + path)
        lines += b"Content-Length: %d\r\n" % length
        return first_line + self._host_line + lines + CLOSE_LINE + b"\r\n"

    async def connect(self) -> Connection:
        """An open connection, or OSError, in which case nothing has been sent.

        A request is never sent twice, so one written just as the server closes an idle connection
        fails. Hence a connection is reused only well within any server's keep-alive time.
        """
        while self._idle:
            since, connection = self._idle.pop()
            is_fresh = time.monotonic() - since < self._config.upstream_idle
            if is_fresh and not connection.ended and not connection.buffer:
                return connection
            connection.close()
        async with asyncio.timeout(self._config.connect_timeout):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(self._config.timeout), *self._address, ssl=self._tls
            )
        return connection

    def release(self, connection: Connection) -> None:
        connection.keep_reading()
        self._idle.append((time.monotonic(), connection))

    async def close_stale(self) -> None:
        while True:
            await asyncio.sleep(1)
            oldest = time.monotonic() - self._config.upstream_idle
            while self._idle and self._idle[0][0] < oldest:
                self._idle.popleft()[1].close()
