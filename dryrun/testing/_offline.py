"""Stops a test's connections, except those to servers in the test's own process.

Loopback gets no pass: a developer's database and a tunnel to production listen there too.
"""

import contextlib
import functools
import gc
import ipaddress
import socket
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from dryrun.runtime._patching import Patcher
from shadow_core.traffic import is_loopback


class _Guard(NamedTuple):
    allowed: Collection[str]
    report: Callable[[str], None]


patcher = Patcher()
_guards: list[_Guard] = []
_bound: weakref.WeakSet[socket.socket] = weakref.WeakSet()


@contextlib.contextmanager
def offline(allowed: Collection[str], report: Callable[[str], None]) -> Iterator[None]:
    """`allowed` holds `host`, `host:port` or a Unix socket's path."""
    _install()
    guard = _Guard({*allowed, *(each for entry in allowed for each in _resolved(entry))}, report)
    _guards.append(guard)
    try:
        yield
    finally:
        _guards.remove(guard)


def _resolved(entry: str) -> Iterator[str]:
    """A connection is seen by its address, after the name has been looked up."""
    host, _, port = entry.rpartition(":")
    host, port = (host, f":{port}") if port.isdecimal() else (entry, "")
    if not entry.startswith("/"):
        with contextlib.suppress(OSError):
            yield from (f"{found[4][0]}{port}" for found in socket.getaddrinfo(host, None))


@functools.cache
def _install() -> None:
    patcher.on_audit_events(
        {
            "socket.bind": _binds,
            "socket.connect": _connects,
            "socket.sendto": _connects,
            "socket.getaddrinfo": _looks_up,
            "socket.gethostbyname": _looks_up,
        }
    )
    # Servers that an earlier fixture started are known to nothing else.
    _bound.update(each for each in gc.get_objects() if issubclass(type(each), socket.socket))


def _binds(bound: Any, address: Any) -> None:
    if isinstance(bound, socket.socket):
        _bound.add(bound)


def _connects(_: Any, address: Any) -> None:
    if _guards:
        _check_address(address)


def _looks_up(host: Any, *_: Any) -> None:
    if _guards and host:
        _check_name(host.decode() if isinstance(host, bytes) else host)


def _check_name(host: str) -> None:
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return
    named = any(host in (entry, entry.rpartition(":")[0]) for entry in _guards[-1].allowed)
    if host != "localhost" and not named:
        _refuse(host)


def _check_address(address: Any) -> None:
    names = [address[0], f"{address[0]}:{address[1]}"] if type(address) is tuple else [str(address)]
    if not any(name in _guards[-1].allowed for name in names) and not _is_own(address):
        _refuse(names[-1])


def _is_own(address: Any) -> bool:
    for each in [*_bound]:
        with contextlib.suppress(OSError):  # closed by now
            own = each.getsockname()
            if type(own) is type(address) is tuple:
                if own[1] == address[1] and is_loopback(str(address[0])):
                    return True
            elif own == address:
                return True
    return False


def _refuse(target: str) -> None:
    problem = (
        f"the test tried to connect to {target}: script the model, stub the tool, use a cassette, "
        f"or allow it with connect=[{target!r}]"
    )
    _guards[-1].report(problem)
    raise ConnectionRefusedError(problem)
