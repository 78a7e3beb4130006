"""What `dryrun` does for the wall inside a shadow process."""

import asyncio
import functools
import os
import socket
from collections.abc import Iterable
from typing import Any

from dryrun.runtime._patching import Patcher
from dryrun.runtime._recorder import Recorder, current
from dryrun.runtime._threads import is_permitted
from dryrun.safety.policy import absolute, allowlist
from dryrun.safety.wall import _log_files
from dryrun.safety.wall._channel import (
    ALLOW_VARIABLE,
    FOLDER_VARIABLE,
    NO_WALL_VARIABLE,
    ask,
    is_behind_wall,
    tell,
    why_no_wall,
)
from dryrun.safety.wall._passes import is_opening, opening
from shadow_core.replay import WallRefusal, WallStatus
from shadow_core.run import Blocked

# Where the clients connect whose every request the tripwire checks: module, class and method.
_GUARDED = (
    ("httpx", "HTTPTransport", "handle_request"),
    ("httpx", "AsyncHTTPTransport", "handle_async_request"),
    ("httpx2", "HTTPTransport", "handle_request"),
    ("httpx2", "AsyncHTTPTransport", "handle_async_request"),
    ("aiohttp", "BaseConnector", "connect"),
    ("http.client", "HTTPConnection", "connect"),
    ("urllib3.connection", "HTTPConnection", "_new_conn"),
    ("urllib3.contrib.socks", "SOCKSConnection", "_new_conn"),
    ("smtplib", "SMTP", "connect"),
)

patcher = Patcher()


def launcher_entries() -> list[str]:
    """What `shadowlane shadow --allow` named, which the guards allow too."""
    return [entry for entry in os.environ.get(ALLOW_VARIABLE, "").splitlines() if entry]


def install(allow: Iterable[str | os.PathLike[str]]) -> None:
    if is_behind_wall():
        for entry in allow:
            tell("allow", absolute(entry))
        _hook()


def status() -> WallStatus:
    if not is_behind_wall():
        return WallStatus(False, os.environ.get(NO_WALL_VARIABLE) or why_no_wall())
    return WallStatus(True, refused=[WallRefusal(*each) for each in ask("totals") or ()])


def note_refusals(recorder: Recorder) -> None:
    """Call it as a run ends."""
    for kind, target in ask("claim", _key(recorder), recorder.started) or ():
        recorder.note_blocked(Blocked(kind, target))


def _key(recorder: Recorder | None) -> str:
    return f"{os.getpid()} {recorder.started}" if recorder else ""


@functools.cache
def _hook() -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        allowlist.own_folders.append(folder)
    patcher.on_audit_events({"socket.connect": _announce, "socket.sendto": _announce})
    for module, owner, method in _GUARDED:
        patcher.when_imported(module, functools.partial(_patch_client, owner, method))
    _log_files.install(patcher)
    patcher.when_imported("uvloop", _patch_uvloop)


def _is_vouched() -> bool:
    return is_opening() or is_permitted.get()


def _announce(sock: socket.socket, _: Any) -> None:
    tell("next", sock.fileno(), _is_vouched(), _key(current()))


def _patch_client(owner: str, method: str, module: Any) -> None:
    def plain(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with opening():
            return original(*args, **kwargs)

    async def awaited(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with opening():
            return await original(*args, **kwargs)

    is_async = method == "handle_async_request" or owner == "BaseConnector"
    patcher.patch(getattr(module, owner), method, awaited if is_async else plain)


def _patch_uvloop(module: Any) -> None:
    """libuv connects from C, for no task that we could name. So a Python socket does it."""
    patcher.patch(module.Loop, "create_connection", _create_connection)
    patcher.patch(module.Loop, "create_unix_connection", _create_unix_connection)


async def _create_connection(
    original: Any, loop: Any, factory: Any, host: Any = None, port: Any = None, **options: Any
) -> Any:
    if options.get("sock") is not None or host is None:
        return await original(loop, factory, host, port, **options)
    wanted = {name: options.pop(name, 0) for name in ("family", "proto", "flags")}
    local = options.pop("local_addr", None)
    if options.get("ssl") and options.get("server_hostname") is None:
        options["server_hostname"] = host
    failure = OSError(f"no address was found for {host}")
    for family, *_, address in await loop.getaddrinfo(
        host, port, type=socket.SOCK_STREAM, **wanted
    ):
        try:
            options["sock"] = await _connected(loop, family, address, local)
        except OSError as error:
            failure = error
        else:
            return await original(loop, factory, **options)
    raise failure


async def _create_unix_connection(
    original: Any, loop: Any, factory: Any, path: Any = None, **options: Any
) -> Any:
    if path is not None and options.get("sock") is None:
        options["sock"], path = await _connected(loop, socket.AF_UNIX, os.fspath(path)), None
    return await original(loop, factory, path, **options)


async def _connected(
    loop: asyncio.AbstractEventLoop, family: int, address: Any, local: Any = None
) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        if local:
            sock.bind(local)
        await loop.sock_connect(sock, address)
    except BaseException:
        sock.close()
        raise
    return sock
