"""What the allowlist's entries mean to the wall, which sees addresses and never URLs."""

import contextlib
import fnmatch
import os
import socket
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from shadow_core.errors import ConfigError

_PORTS = {
    "http": 80, "https": 443, "ws": 80, "wss": 443, "smtp": 25, "postgres": 5432,
    "postgresql": 5432, "mysql": 3306, "redis": 6379, "rediss": 6379, "mongodb": 27017,
    "amqp": 5672, "amqps": 5671,
}  # fmt: skip
_LOOK_AGAIN_SECONDS = 1.0
_FORMS = "a host, host:port, a URL, a path that starts with / or ./, or exec:PROGRAM"


def is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def absolute(entry: str | os.PathLike[str]) -> str:
    """An entry that means the same in any working folder."""
    if not isinstance(entry, str) or entry.startswith(("/", ".", "~")):
        return os.path.realpath(os.path.expanduser(entry))
    return entry


@dataclass
class _Host:
    name: str
    port: int | None
    addresses: set[str] = field(default_factory=set)
    looked_up: float = float("-inf")

    def has(self, address: str) -> bool:
        """A name keeps its earlier addresses, since DNS may give each asker only some."""
        if address in self.addresses or fnmatch.fnmatchcase(address, self.name):
            return True
        if "*" not in self.name and time.monotonic() - self.looked_up > _LOOK_AGAIN_SECONDS:
            with contextlib.suppress(OSError, UnicodeError):
                found = socket.getaddrinfo(self.name, None, type=socket.SOCK_STREAM)
                self.addresses.update(str(each[4][0]) for each in found)
            self.looked_up = time.monotonic()
        return address in self.addresses


class Allowed:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        self._hosts: dict[tuple[str, int | None], _Host] = {}

    def add(self, entry: str) -> None:
        if entry.startswith("/"):
            self.paths.add(entry)
            return
        if entry.startswith("exec:"):
            return
        try:
            url = urlsplit(entry if "://" in entry else f"//{entry}")
            host, port = url.hostname, url.port
        except ValueError:
            host = port = None
        if not host or port == 0 or entry.endswith(":") or " " in entry:
            raise ConfigError(f"cannot allow {entry!r}: an entry is {_FORMS}")
        if not url.scheme and url.path.strip("/") and "." not in host and port is None:
            raise ConfigError(f"cannot allow {entry!r}: if it is a path, write ./{entry}")
        # Only a guard can keep a client to one path or one database of a server.
        if not url.path.strip("/") and (port or not url.scheme or url.scheme in _PORTS):
            self.add_host(host, port or _PORTS.get(url.scheme))

    def add_host(self, name: str, port: int | None) -> None:
        self._hosts.setdefault((name, port), _Host(name, port))

    def has_address(self, address: str, port: int) -> bool:
        return any(host.port in (None, port) and host.has(address) for host in self._hosts.values())

    def has_file(self, path: str) -> bool:
        return any(is_under(path, folder) for folder in self.paths)
