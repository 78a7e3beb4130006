"""Passes the listening sockets to a new gateway, so that a restart refuses no connection.

The two meet at an abstract Unix socket. Like a port, it belongs to the network namespace and needs
no disk. Only Linux has those.
"""

import asyncio
import contextlib
import hashlib
import os
import socket
import struct
import sys
from collections.abc import Callable

import structlog

log = structlog.get_logger()

Listeners = dict[str, list[int]]  # descriptors, by the config key of their address

_OWN = "handover"
_WAIT_SECONDS = 5
_MOST_SOCKETS = 64
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class Handover:
    def __init__(self, name: str, listen: str, admin_listen: str) -> None:
        digest = hashlib.sha256(f"{name} {listen} {admin_listen}".encode()).hexdigest()[:32]
        self._address = f"\0shadowlane-gateway-1-{digest}"
        has_ports = not listen.endswith(":0") and not admin_listen.endswith(":0")
        self._is_possible = sys.platform == "linux" and has_ports
        self._meeting_point: socket.socket | None = None
        self._predecessor: socket.socket | None = None

    def has_predecessor(self) -> bool:
        if not self._is_possible:
            return False
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer:
            peer.settimeout(_WAIT_SECONDS)
            return peer.connect_ex(self._address) == 0

    def take(self) -> Listeners:
        """The sockets of a gateway that runs with this config. It serves on until `confirm`."""
        if not self._is_possible:
            return {}
        peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        peer.settimeout(_WAIT_SECONDS)
        taken: Listeners = {}
        with contextlib.suppress(OSError):  # there is none, or it is just exiting
            peer.connect(self._address)
            if _is_same_user(peer):
                keys, descriptors, _, _ = socket.recv_fds(peer, 4096, _MOST_SOCKETS)
                for key, descriptor in zip(keys.decode().split(), descriptors, strict=False):
                    os.set_inheritable(descriptor, False)
                    taken.setdefault(key, []).append(descriptor)
        if _OWN not in taken:
            peer.close()
            return {}
        self._predecessor, self._meeting_point = peer, socket.socket(fileno=taken.pop(_OWN)[0])
        return taken

    def confirm(self) -> None:
        """This gateway is serving: the old one may leave, and a newer one may come."""
        if self._predecessor:
            with self._predecessor, contextlib.suppress(OSError):
                self._predecessor.send(b"serving")
            log.info("took_over")
        elif self._is_possible:
            point = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            try:
                point.bind(self._address)
                point.listen()
                self._meeting_point = point
            except OSError as error:
                point.close()
                log.warning("handover_unavailable", error=str(error))

    async def offer(self, listeners: Callable[[], Listeners]) -> None:
        """Returns once another gateway serves on these sockets."""
        loop, point = asyncio.get_running_loop(), self._meeting_point
        if point is None:
            await loop.create_future()  # for ever
            return
        with point:
            point.setblocking(False)
            while True:
                try:
                    peer, _ = await loop.sock_accept(point)
                    with peer:
                        if _is_same_user(peer):
                            _send(peer, listeners() | {_OWN: [point.fileno()]})
                            if await loop.sock_recv(peer, 16):
                                return
                except OSError:  # it died on the way, or this process is out of descriptors
                    await asyncio.sleep(0.1)


def _send(peer: socket.socket, listeners: Listeners) -> None:
    keys = " ".join(key for key, descriptors in listeners.items() for _ in descriptors)
    socket.send_fds(peer, [keys.encode()], [each for some in listeners.values() for each in some])


def _is_same_user(peer: socket.socket) -> bool:
    """An abstract socket has no permissions of its own."""
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())
