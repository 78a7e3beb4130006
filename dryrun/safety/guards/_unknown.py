"""Connections that no guard understands. What is sent on one could be a write.

The library that is sending is found on the stack. So it does not matter when or where the
connection was opened, and a pooled one is checked at each use.
"""

import os
import sys
from types import FrameType
from typing import Any

from dryrun.runtime._process import process
from dryrun.runtime._recorder import current_run
from dryrun.runtime._threads import is_permitted
from dryrun.safety.guards._rules import check_first, is_guarding, patch, url_of
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire import block
from dryrun.safety.tripwire._rules import is_armed

# These only carry bytes for their caller.
_CARRIERS = frozenset(
    """
    dryrun socket ssl asyncio uvloop anyio trio gevent eventlet contextlib OpenSSL socks
    python_socks httpcore httpcore2
    """.split()  # noqa: SIM905
)
_UNDERSTOOD = frozenset(
    """
    http urllib urllib3 httpx httpx2 aiohttp smtplib asyncpg pymysql aiomysql asyncmy mysql redis
    valkey pymongo pika amqp aiormq kafka aiokafka websockets websocket
    """.split()  # noqa: SIM905
)
# Servers answer their own clients, logs are no effect, and `dns` looks up names.
_HARMLESS = frozenset(
    """
    uvicorn hypercorn daphne gunicorn waitress werkzeug wsgiref socketserver logging dns
    """.split()  # noqa: SIM905
)
# Written in Cython, these have no frames, but their transports have a protocol object.
_UNDERSTOOD_PROTOCOLS = ("asyncpg", "asyncmy")
# What these send was checked when it was handed to them.
_RELAYS = ("asyncio.selector_events", "asyncio.sslproto", "asyncio.proactor_events")
_MAX_LISTED = 100

_accepted_ports: set[Any] = set()
_listed: dict[str, None] = {}


def unguarded_connections() -> list[str]:
    """Where this process has sent, or tried to send, what no guard understood."""
    return list(_listed)


def _sender() -> str | None:
    """The package that is sending, or None if it needs no check."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        module = frame.f_globals.get("__name__") or ""
        if module in _RELAYS and not frame.f_code.co_name.startswith("sock_send"):
            return None
        if (package := module.partition(".")[0]) not in _CARRIERS:
            return None if package in _UNDERSTOOD or package in _HARMLESS else package
        frame = frame.f_back
    return "a background task"


def _check(sender: str, own: Any, peer: Any) -> None:
    if not peer or (isinstance(own, tuple) and own[1] in _accepted_ports and own[1] != peer[1]):
        return  # one of a pair within this process, or the answer to a client
    if isinstance(peer, tuple):
        if not isinstance(peer[0], str):  # the kernel, asked over netlink
            return
        entry = url_of("tcp", peer[0], peer[1])
        if allowlist.has_address(peer[0], peer[1], ("tcp", "smtp")):
            return
    else:
        entry = peer.decode(errors="replace") if isinstance(peer, bytes) else str(peer)
        if entry.isprintable() and allowlist.has_socket(os.path.realpath(entry)):
            return
    name = f"{entry} ({sender})"
    if len(_listed) < _MAX_LISTED:
        _listed[name] = None
    elif name not in _listed:
        process.count("limit_unguarded_connections")
    if current_run.get() and is_armed():
        advice = (
            "no guard can tell whether it writes. Move it into a function under "
            f"@dryrun.write, or call dryrun.instrument(allow=[{entry!r}])"
        )
        block("socket", name, advice, entry=entry)


def _check_socket(sock: Any, *_: Any, **__: Any) -> None:
    if not is_permitted.get() and (sender := _sender()):
        try:
            own, peer = sock.getsockname(), sock.getpeername()
        except OSError:  # not connected, so the send will fail
            return
        _check(sender, own, peer)


def _check_datagram(sock: Any, *args: Any) -> None:
    if not is_permitted.get() and (sender := _sender()):
        _check(sender, None, args[-1])


def _check_message(sock: Any, *args: Any) -> None:
    (_check_datagram if len(args) == 4 else _check_socket)(sock, *args)


def _check_transport(transport: Any, data: Any, addr: Any = None) -> None:
    protocol = type(transport.get_protocol())
    if protocol.__name__ == "SSLProtocol" or protocol.__module__.startswith(_UNDERSTOOD_PROTOCOLS):
        return
    if not is_permitted.get() and (sender := _sender()):
        info = transport.get_extra_info
        _check(sender, None if addr else info("sockname"), addr or info("peername"))


def _check_loop(loop: Any, sock: Any, *_: Any) -> None:
    _check_socket(sock)


def _accept(original: Any, listener: Any) -> Any:
    if is_guarding() and isinstance(own := listener.getsockname(), tuple):
        _accepted_ports.add(own[1])
    return original(listener)


def install_ssl(ssl: Any) -> None:
    for name in ("send", "write"):  # `sendall` calls `send`
        check_first(ssl.SSLSocket, name, _check_socket)


def _guard_transport(owner: Any) -> None:
    for name in {"write", "writelines", "sendto"} & vars(owner).keys():
        check_first(owner, name, _check_transport)


def install_asyncio(asyncio: Any) -> None:
    _guard_transport(asyncio.selector_events._SelectorSocketTransport)
    _guard_transport(asyncio.selector_events._SelectorDatagramTransport)
    _guard_transport(asyncio.sslproto._SSLProtocolTransport)


def install_uvloop(uvloop: Any) -> None:
    loop = uvloop.loop
    for owner in (loop.TCPTransport.__base__, loop.UDPTransport, loop._SSLProtocolTransport):
        _guard_transport(owner)
    check_first(uvloop.Loop, "sock_sendall", _check_loop)


def install(module: Any) -> None:
    for name in ("send", "sendall", "sendfile"):
        check_first(module.socket, name, _check_socket)
    check_first(module.socket, "sendto", _check_datagram)
    if hasattr(module.socket, "sendmsg"):
        check_first(module.socket, "sendmsg", _check_message)
    patch(module.socket, "accept", _accept)
