"""The allowlist: how an entry is read, and what it lets through.

The tripwire and the guards ask it about URLs and paths. The wall, which runs in the launcher and
keeps a list of its own, asks it about addresses and paths.
"""

import contextlib
import fnmatch
import os
import posixpath
import re
import socket
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from shadow_core.errors import ConfigError

_DEFAULT_PORTS = {
    "http": 80, "https": 443, "smtp": 25, "ws": 80, "wss": 443, "postgresql": 5432, "mysql": 3306,
    "redis": 6379, "mongodb": 27017, "amqp": 5672, "amqps": 5671,
}  # fmt: skip
_SCHEMES = (*_DEFAULT_PORTS, "kafka", "grpc", "tcp", "s3", "aws")
_SYNONYMS = {
    "postgres": "postgresql", "mariadb": "mysql", "rediss": "redis", "valkey": "redis",
    "valkeys": "redis", "pyamqp": "amqp",
}  # fmt: skip
_FORMS = (
    "a host, host:port, a path that starts with / or ./, exec:PROGRAM, "
    f"or a URL with one of these schemes: {', '.join(_SCHEMES)}"
)
_SQLITE_SIDE_FILE = re.compile(r"(.+)-(wal|shm|journal)", re.DOTALL)
_METHOD = re.compile(r"([A-Z]+) +(?=https?://)")
_LOOK_AGAIN_SECONDS = 1.0


def is_under(path: str, folder: str, separator: str = os.sep) -> bool:
    return (path + separator).startswith(folder.rstrip(separator) + separator)


def is_discarded_log(real_path: str, flags: int) -> bool:
    """Whether the wall hands out /dev/null for a file that it refuses to open.

    Servers and agents open their logs first of all, and do not start if that fails.
    """
    return real_path.endswith(".log") and not flags & os.O_RDWR


def plain_scheme(scheme: str) -> str:
    """The one name for all spellings of a protocol. SQLAlchemy's URLs add a driver after `+`."""
    name = scheme.partition("+")[0]
    return _SYNONYMS.get(name, name)


def absolute(entry: str | os.PathLike[str]) -> str:
    """An entry that means the same in any working folder."""
    if not isinstance(entry, str) or os.path.isabs(entry) or entry.startswith((".", "~")):
        return os.path.realpath(os.path.expanduser(entry))
    return entry


def _fits(patterns: list[str], steps: list[str]) -> bool:
    """As far as both go. `*` stands for any text within one step."""
    return all(
        re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), step, re.DOTALL)
        if "*" in pattern
        else pattern == step
        for pattern, step in zip(patterns, steps, strict=False)
    )


def _covers(pattern: str, path: str, separator: str = os.sep) -> bool:
    """Whether the path is one that the pattern names, or is under one."""
    patterns, steps = pattern.rstrip(separator).split(separator), path.split(separator)
    return len(steps) >= len(patterns) and _fits(patterns, steps)


@dataclass
class Server:
    """An entry that is a host or a URL."""

    host: str  # may hold wildcards
    port: int | None = None  # None for any
    scheme: str = ""  # empty for any
    path: str = ""
    method: str = ""  # with one, only that path, and nothing under it
    _addresses: set[str] = field(default_factory=set, compare=False)
    _looked_up: float = field(default=float("-inf"), compare=False)

    @classmethod
    def parse(cls, entry: str) -> "Server":
        problem = f"an entry is {_FORMS}"
        method = ""
        if named := _METHOD.match(entry):
            method, entry = named[1], entry[named.end() :]
        with contextlib.suppress(ValueError):
            url = urlsplit(entry if "://" in entry else f"//{entry}")
            scheme, host = plain_scheme(url.scheme), url.hostname or ""
            is_host = host and " " not in host and url.port != 0 and not entry.endswith(":")
            if is_host and scheme in ("", *_SCHEMES):
                path = url.path.rstrip("/")
                if scheme or url.port or "." in host or not path:
                    return cls(host, url.port or _DEFAULT_PORTS.get(scheme), scheme, path, method)
                problem = f"if it is a path, write ./{entry}"
        without_password = re.sub("://.*@", "://", entry)
        raise ConfigError(f"cannot allow {without_password!r}: {problem}")

    def has_url(self, url: SplitResult, method: str = "") -> bool:
        path = posixpath.normpath(unquote(url.path) or "/").rstrip("/")
        if self.method and (self.method, self.path.count("/")) != (method, path.count("/")):
            return False
        return (
            fnmatch.fnmatchcase(url.hostname or "", self.host)
            and self.scheme in ("", url.scheme)
            and self.port in (None, url.port or _DEFAULT_PORTS.get(url.scheme))
            and _covers(self.path, path, "/")
        )

    def has_address(self, address: str, port: int) -> bool:
        # Only a guard can keep a client to one path or database, or to one protocol on any port.
        needs_a_guard = self.path or (self.port is None and self.scheme not in ("", "tcp"))
        if needs_a_guard or self.method or self.port not in (None, port):
            return False
        if address in self._addresses or fnmatch.fnmatchcase(address, self.host):
            return True
        if "*" not in self.host and time.monotonic() - self._looked_up > _LOOK_AGAIN_SECONDS:
            with contextlib.suppress(OSError, UnicodeError):
                found = socket.getaddrinfo(self.host, None, type=socket.SOCK_STREAM)
                # Earlier addresses are kept, since DNS may give each asker only some.
                self._addresses.update(str(each[4][0]) for each in found)
            self._looked_up = time.monotonic()
        return address in self._addresses


@dataclass
class Allowlist:
    servers: list[Server] = field(default_factory=list)
    paths: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    own_folders: list[str] = field(default_factory=list)  # temporary: nothing in them is real

    def add(self, entry: str | os.PathLike[str]) -> None:
        """Raises ConfigError for what is no entry."""
        if os.path.isabs(entry := absolute(entry)):
            self.paths.add(entry)
        elif entry.startswith("exec:") and entry != "exec:":
            self.programs.add(entry.removeprefix("exec:"))
        else:
            self.add_server(Server.parse(entry))

    def add_server(self, server: Server) -> None:
        if server not in self.servers:
            self.servers.append(server)

    def has_url(self, url: str, method: str = "") -> bool:
        parts = urlsplit(url)
        return any(server.has_url(parts, method) for server in self.servers)

    def has_database(self, url: str) -> bool:
        """A bare host does not count here: `localhost` names no one database or broker."""
        return any(s.has_url(urlsplit(url)) for s in self.servers if s.scheme or s.port)

    def has_address(self, address: str, port: int, schemes: Collection[str] = _SCHEMES) -> bool:
        """Whether an entry with one of `schemes`, or with none, names all that listens there."""
        return any(s.has_address(address, port) for s in self.servers if s.scheme in ("", *schemes))

    def has_file(self, real_path: str) -> bool:
        if any(is_under(real_path, folder) for folder in self.own_folders):
            return True
        side_file = _SQLITE_SIDE_FILE.fullmatch(real_path)
        names = (real_path, side_file[1]) if side_file else (real_path,)
        return any(_covers(pattern, name) for pattern in self.paths for name in names)

    def leads_to_allowed(self, real_folder: str) -> bool:
        """Whether the folder must be made before something allowed can be."""
        return any(_fits(path.split(os.sep), real_folder.split(os.sep)) for path in self.paths)

    def has_socket(self, real_path: str) -> bool:
        """An allowed folder is for files: /tmp would bring along PostgreSQL's socket."""
        return real_path in self.paths or any(is_under(real_path, f) for f in self.own_folders)

    def has_program(self, name: str) -> bool:
        return name in self.programs or os.path.basename(name) in self.programs


allowlist = Allowlist()  # this process's
