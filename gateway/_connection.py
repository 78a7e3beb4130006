"""One socket, to a client or to an upstream, with backpressure in both directions."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal, cast

_READ_AHEAD = 64 * 2**10
_LINGER_SECONDS = 10
_TICK_SECONDS = 0.001  # of the loop's timers; a shorter one would spin

Cause = Literal["closed", "timeout", "malformed", "too_large"]


class Broken(Exception):
    """A connection cannot carry its message. `connection` tells whose fault that is."""

    def __init__(self, connection: "Connection", cause: Cause) -> None:
        self.connection = connection
        self.cause = cause


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, timeout: float, on_open: Callable[["Connection"], None] | None = None
    ) -> None:
        self.timeout: float | None = timeout
        self.buffer = b""
        self.ended = False  # nothing more will arrive
        self.was_reset = False
        self.on_end: Callable[[], None] | None = None
        self._on_open = on_open
        self._loop = asyncio.get_running_loop()
        self._readable: asyncio.Future[None] | None = None
        self._writable: asyncio.Future[None] | None = None
        self._reading_paused = False
        self._writing_paused = False
        self._deadline = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._on_open:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        if len(self.buffer) > _READ_AHEAD and not self._reading_paused:
            self._reading_paused = True
            self.transport.pause_reading()
        _wake(self._readable)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.ended:
            return
        self.ended = True
        self.was_reset = self.was_reset or exc is not None
        if self._timer:
            self._timer.cancel()
        _wake(self._readable)
        _wake(self._writable)
        if self.on_end:
            self.on_end()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        _wake(self._writable)

    def take(self, most: int | None = None) -> bytes:
        data = self.buffer[:most]
        self.buffer = self.buffer[len(data) :]
        return data

    async def receive(self, renew_timeout: bool = True) -> None:
        """Wait until the buffer has grown."""
        had = len(self.buffer)
        self.keep_reading()
        if renew_timeout:
            self.extend()
        while not self.ended and len(self.buffer) == had:
            # One timer serves many waits: the deadline only ever moves later.
            if self._timer is None and self.timeout is not None:
                left = self._deadline - self._loop.time()
                if left <= 0:
                    raise Broken(self, "timeout")
                self._timer = self._loop.call_later(max(left, _TICK_SECONDS), self._on_timer)
            self._readable = self._loop.create_future()
            await self._readable
        if len(self.buffer) == had:
            raise Broken(self, "closed")

    def keep_reading(self) -> None:
        """A paused socket would not notice that its peer has left."""
        if self._reading_paused and not self.ended:
            self._reading_paused = False
            self.transport.resume_reading()

    def extend(self) -> None:
        """Start the read timeout again: a peer that is still being sent to owes no answer yet."""
        self._deadline = self._loop.time() + (self.timeout or 0)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    async def drain(self) -> None:
        """Wait until the peer has read enough of what was written."""
        if self._writing_paused and not self.ended:
            self._writable = self._loop.create_future()
            try:
                # Not wait_for, which in 3.11 can swallow the cancellation of an upload.
                async with asyncio.timeout(self.timeout):
                    await self._writable
            except TimeoutError:
                raise Broken(self, "timeout") from None

    async def flush(self) -> None:
        """Wait until all that was written has left the process."""
        if self.transport.get_write_buffer_size() and not self.transport.is_closing():
            self.transport.set_write_buffer_limits(0)
            self._writing_paused = True
            await self.drain()

    async def linger(self) -> None:
        """Discard an unread upload: closing on it would reset the connection, response and all."""
        if self.transport.is_closing():
            return
        try:
            self.transport.write_eof()
            async with asyncio.timeout(self.timeout or _LINGER_SECONDS):
                while True:
                    self.take()
                    await self.receive()
        except (Broken, OSError):
            return

    def close(self) -> None:
        self.on_end = None
        if self.transport.get_write_buffer_size():
            # A peer that never reads would otherwise keep the socket for ever.
            self._loop.call_later(self.timeout or _LINGER_SECONDS, self.transport.abort)
        self.transport.close()

    def _on_timer(self) -> None:
        self._timer = None
        _wake(self._readable)


def report_unless_given_up(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The loop's exception handler. A client that leaves is no error of the gateway's.

    If a TLS connection is given up just as its handshake ends, uvloop closes the socket without
    telling its TLS layer, which then fails to write. Nothing is lost or left open.
    """
    is_tls = context["message"] == "Fatal error on SSL protocol"
    if not (is_tls and str(context.get("exception")).endswith("the handler is closed")):
        loop.default_exception_handler(context)


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(None)
