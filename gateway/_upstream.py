"""Connections to the primary or the canary."""

import asyncio
import time
from typing import cast
from urllib.parse import quote, urlsplit

from gateway._addresses import Addresses
from gateway._connection import Connection
from gateway._http import (
    CHUNKED,
    CHUNKED_LINE,
    WEBSOCKET_LINES,
    RequestHead,
    header_lines,
)
from shadow_core.tls import tls_context
from shadow_core.traffic import without_credentials
from shadow_store.config import GatewayConfig


class UpstreamConnection(Connection):
    def __init__(self, timeout: float, address: str, retires_at: float) -> None:
        super().__init__(timeout)
        self.address = address
        self.retires_at = retires_at
        self.idle_until = 0.0


class Upstream:
    def __init__(self, name: str, url: str, ca_file: str | None, config: GatewayConfig) -> None:
        parts = urlsplit(url)
        self.name = name
        self._config = config
        self._tls = tls_context(name, ca_file) if parts.scheme == "https" else None
        self._host, self._port = parts.hostname or "", parts.port or (443 if self._tls else 80)
        self._addresses = Addresses(self._host)
        self._prefix = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=").encode()
        self._host_line = b"Host: %b\r\n" % urlsplit(without_credentials(url)).netloc.encode("idna")
        self._preserve_host = (
            self._tls is None if config.preserve_host is None else config.preserve_host
        )
        # By the task that serves a client's connection, or under None if all share them.
        self._idle: dict[object, list[UpstreamConnection]] = {}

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

    async def connect(self) -> Connection:
        """An open connection, or OSError, in which case nothing has been sent.

        A request is never sent twice, so one fails if the server closes its connection unannounced.
        uvicorn does so after any exception, even in a background task long after a 200. Hence a
        connection serves only the client that it was opened for, as if there were no gateway, and
        only well within any server's keep-alive time.
        """
        idle, now = self._idle.get(self._owner()), time.monotonic()
        while idle:
            connection = idle.pop()
            if self._is_usable(connection, now):
                return connection
            connection.close()
        failures: dict[str, OSError] = {}
        for is_second_round in (False, True):
            if is_second_round:  # the name is not known yet, or may just have moved
                await self._addresses.refreshed(self._config.connect_timeout)
            for address in self._addresses.in_order():
                if address not in failures:
                    try:
                        return await self._open(address)
                    except OSError as error:
                        failures[address] = error
                        self._addresses.shun(address)
        raise failures.popitem()[1]

    def release(self, connection: Connection) -> None:
        pooled = cast(UpstreamConnection, connection)
        pooled.keep_reading()
        pooled.idle_until = min(time.monotonic() + self._config.upstream_idle, pooled.retires_at)
        owner = self._owner()
        if owner not in self._idle:
            self._idle[owner] = []
            if owner:
                owner.add_done_callback(self._forget)
        self._idle[owner].append(pooled)

    async def close_stale(self) -> None:
        """Also looks the name up again."""
        while True:
            self._addresses.refresh()
            await asyncio.sleep(self._config.resolve_every)
            now = time.monotonic()
            for idle in self._idle.values():
                for connection in [each for each in idle if not self._is_usable(each, now)]:
                    idle.remove(connection)
                    connection.close()

    def _owner(self) -> "asyncio.Task[object] | None":
        return None if self._config.share_connections else asyncio.current_task()

    def _forget(self, owner: object) -> None:
        for connection in self._idle.pop(owner):
            connection.close()

    def _is_usable(self, connection: UpstreamConnection, now: float) -> bool:
        return (
            now < connection.idle_until
            and not connection.ended
            and not connection.buffer
            and connection.address in self._addresses.known
        )

    async def _open(self, address: str) -> Connection:
        config = self._config
        retires_at = time.monotonic() + config.upstream_max_age
        async with asyncio.timeout(config.connect_timeout):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: UpstreamConnection(config.timeout, address, retires_at),
                address,
                self._port,
                ssl=self._tls,
                server_hostname=self._host if self._tls else None,
            )
        return connection
