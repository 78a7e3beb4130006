"""Where a refused UDP socket is connected instead.

Connecting a UDP socket sends nothing. `getaddrinfo` does it to sort its results, and programs do
it to learn their own address, so it is no attempt at anything. What is sent afterwards the wall
cannot see. So the socket is swapped for one that leads to the launcher, where a datagram that
arrives is a refusal.
"""

import contextlib
import select
import socket
from collections.abc import Callable
from typing import Any

from dryrun.safety.wall._kernel import StoppedCall, signed

_MAX_OPEN = 256


class DeadEnds:
    def __init__(self, note: Callable[[str], None]) -> None:
        self.arrivals = select.epoll()
        self._note = note
        self._sockets: dict[tuple[int, str], socket.socket] = {}  # the latest used comes last

    def connect(self, call: StoppedCall, family: int, host: str, port: int, target: str) -> int:
        """`family` is the socket's: the C library tries IPv4 addresses on an IPv6 socket."""
        if family == socket.AF_INET6 and ":" not in host:
            host = f"::ffff:{host}"
        end = self._sockets.pop((family, target), None) or self._open(family, (host, port))
        self._sockets[family, target] = end
        if len(self._sockets) > _MAX_OPEN:
            self.drain()
            self._sockets.pop(next(iter(self._sockets))).close()
        with socket.socket(family, socket.SOCK_DGRAM) as stand_in:
            stand_in.connect(end.getsockname())
            call.replace_descriptor(signed(call.arguments[0]), stand_in.fileno())
        return 0

    def _open(self, family: int, destination: tuple[str, int]) -> socket.socket:
        """It listens on the address that the real route starts from, or fails as that would."""
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(destination)
            source: Any = route.getsockname()
        end = socket.socket(family, socket.SOCK_DGRAM)
        end.bind((source[0], 0, *source[2:]))
        end.setblocking(False)
        self.arrivals.register(end, select.EPOLLIN)
        return end

    def drain(self) -> None:
        ready = {descriptor for descriptor, _ in self.arrivals.poll(0)}
        for (_, target), end in self._sockets.items() if ready else ():
            if end.fileno() in ready:
                with contextlib.suppress(BlockingIOError):
                    for _ in range(1024):  # bounded, since a sender may never pause
                        end.recv(1)
                self._note(target)
