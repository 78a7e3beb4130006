"""Where a refused UDP socket is connected instead.

Connecting a UDP socket sends nothing. `getaddrinfo` does it to sort its results, and programs do
it to learn their own address, so it is no attempt at anything. What is sent afterwards the wall
cannot see. So the socket is swapped for one that leads to the launcher, where a datagram that
arrives is a refusal.
"""

import contextlib
import select
import socket
import struct
from collections.abc import Callable
from typing import Any

from dryrun.wall._kernel import StoppedCall, signed

_MAX_OPEN = 256


class DeadEnds:
    def __init__(self, note: Callable[[str], None]) -> None:
        self.arrivals = select.epoll()
        self._note = note
        self._sockets: dict[tuple[int, str], socket.socket] = {}  # the latest used comes last

    def connect(self, call: StoppedCall, raw_address: bytes, target: str) -> int:
        (family,), port = struct.unpack_from("=H", raw_address), raw_address[2:4]
        host = raw_address[4:8] if family == socket.AF_INET else raw_address[8:24]
        end = self._sockets.pop((family, target), None)
        end = end or self._open(family, (socket.inet_ntop(family, host), int.from_bytes(port)))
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
