"""Which connections and datagrams the wall lets through."""

import contextlib
import errno
import ipaddress
import os
import re
import socket
import struct
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dryrun.safety.policy import Allowlist
from dryrun.safety.wall._dead_ends import DeadEnds
from dryrun.safety.wall._files import FileRules, resolve
from dryrun.safety.wall._kernel import StoppedCall, signed

_AF_NETLINK, _AF_ALG = 16, 38
_KERNEL_FAMILIES = (socket.AF_UNSPEC, _AF_NETLINK, _AF_ALG)
_MAX_ADDRESS_BYTES, _MAX_MESSAGES, _MESSAGE_BYTES = 128, 1024, 64
# The services that the C library asks for the names of hosts and users.
_NAME_SERVICES = re.compile(
    r"(/var)?/run/(nscd/socket|systemd/(resolve|userdb|machine)/.+|avahi-daemon/socket"
    r"|nslcd/socket|samba/winbindd/pipe)|/var/lib/sss/pipes/nss"
)


class _Address(NamedTuple):
    host: str  # an IP address, a Unix socket's path, or @ and its abstract name
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _parse(raw: bytes, thread: int) -> _Address | None:
    """None for an address that leads no further than the kernel."""
    (family,), port = struct.unpack_from("=H", raw), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET:
        return _Address(socket.inet_ntop(family, raw[4:8]), port)
    if family == socket.AF_INET6:
        address = ipaddress.IPv6Address(raw[8:24])
        return _Address(str(address.ipv4_mapped or address), port)
    if family == socket.AF_UNIX:
        if raw[2:3] in (b"", b"\0"):
            return _Address("@" + os.fsdecode(raw[3:].rstrip(b"\0")))
        return _Address(resolve(os.fsdecode(raw[2:].partition(b"\0")[0]), thread))
    return None if family in _KERNEL_FAMILIES else _Address(f"an address of family {family}")


def _name_servers() -> list[str]:
    found = []
    with contextlib.suppress(OSError):
        text = Path("/etc/resolv.conf").read_text(errors="replace")
        found = re.findall(r"^\s*nameserver\s+([^\s%]+)", text.lower(), re.MULTILINE)
    return found or ["127.0.0.1", "::1"]


class NetworkRules:
    def __init__(
        self,
        allowed: Allowlist,
        files: FileRules,
        dead_ends: DeadEnds,
        refuse: Callable[[StoppedCall, str, str], int],
    ) -> None:
        self._allowed, self._files = allowed, files
        self._dead_ends, self._refuse = dead_ends, refuse
        self.openings: Counter[tuple[int, int | None]] = Counter()  # by thread and port
        self.admitted: defaultdict[str, Allowlist] = defaultdict(Allowlist)  # by process
        self._own_sockets: set[str] = set()

    def judge(self, call: StoppedCall, vouched: bool) -> int | None:
        for raw in self._addresses(call):
            if (address := _parse(raw, call.thread)) is None:
                continue
            if call.name == "bind":
                return self._bind(call, address)
            if vouched or self._may_reach(call, address):
                continue
            if call.name == "connect" and address.port is not None and (udp := _udp_family(call)):
                return self._dead_ends.connect(call, udp, address.host, address.port, str(address))
            return self._refuse(call, "connection", str(address))
        return None

    @staticmethod
    def _addresses(call: StoppedCall) -> list[bytes]:
        _, second, third, _, fifth, sixth = call.arguments
        if call.name in ("sendmsg", "sendmmsg"):
            count = 1 if call.name == "sendmsg" else min(signed(third), _MAX_MESSAGES)
            headers = call.read(second, count * _MESSAGE_BYTES)
            places = [struct.unpack_from("=QI", headers, n * _MESSAGE_BYTES) for n in range(count)]
        else:
            places = [(fifth, sixth) if call.name == "sendto" else (second, third)]
        sizes = [(start, min(signed(size), _MAX_ADDRESS_BYTES)) for start, size in places]
        return [call.read(start, size) for start, size in sizes if start and size >= 2]

    def _bind(self, call: StoppedCall, address: _Address) -> int | None:
        """Listening changes nothing, but a Unix socket is a new file."""
        if address.host.startswith("/"):
            if os.path.lexists(address.host):
                return -errno.EADDRINUSE
            if refusal := self._files.create(call, address.host):
                return refusal
        if address.port is None:
            self._own_sockets.add(address.host)
        return None

    def _may_reach(self, call: StoppedCall, address: _Address) -> bool:
        host, port = address
        for thread, only in self.openings:
            if thread == call.thread and (port is None or only in (None, port)):
                return True
        lists = [self._allowed]
        if self.admitted and (admitted := self.admitted.get(call.status("Tgid"))):
            lists.append(admitted)
        if port is not None:
            if port == 53 and host in _name_servers():
                return True
            return any(each.has_address(host, port) for each in lists)
        return (
            host in self._own_sockets
            or bool(_NAME_SERVICES.fullmatch(host))
            or any(each.has_socket(host) for each in lists)
        )


def _udp_family(call: StoppedCall) -> int | None:
    descriptor = f"/proc/{call.thread}/fd/{signed(call.arguments[0])}"
    protocol = os.getxattr(descriptor, "system.sockprotoname").rstrip(b"\0")
    return {b"UDP": socket.AF_INET, b"UDPv6": socket.AF_INET6}.get(protocol)
