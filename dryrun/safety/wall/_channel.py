"""How a process behind the wall talks to its launcher.

A message is a `connect` on a descriptor that cannot exist. The kernel hands it to the launcher
like any other, with the caller's thread, so it needs no socket and survives `fork` and `exec`.
Without a wall the call just fails, so no variable can make a process believe that it has one.
"""

import ctypes
import errno
import functools
import json
import sys
from typing import Any

DESCRIPTOR = -0x5AD0
MAX_REPLY_BYTES = 2**17
ALLOW_VARIABLE = "_SHADOWLANE_ALLOWED"  # the launcher's entries, one a line
FOLDER_VARIABLE = "_SHADOWLANE_FOLDER"  # the temporary folder that the launcher made
NO_WALL_VARIABLE = "_SHADOWLANE_NO_WALL"  # why the launcher could not give one


@functools.cache
def _connect() -> Any:
    connect = ctypes.CDLL(None, use_errno=True).connect
    connect.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_uint)
    return connect


def _send(message: bytes, room: int) -> bytes | None:
    buffer = ctypes.create_string_buffer(message, max(room, len(message) + 1))
    while (length := _connect()(DESCRIPTOR, buffer, len(buffer))) < 0:
        if ctypes.get_errno() != errno.EINTR:
            return None
    return ctypes.string_at(buffer, length)


def ping() -> bool:
    return sys.platform == "linux" and _send(b'["ping"]', 0) is not None


is_behind_wall = functools.cache(ping)


def why_no_wall() -> str | None:
    """Why this system cannot give the wall, as far as that shows without trying."""
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    from dryrun.safety.wall._kernel import unfit_system

    return unfit_system()


def tell(verb: str, *arguments: Any) -> None:
    if is_behind_wall():
        _send(json.dumps([verb, *arguments]).encode(), 0)


def ask(verb: str, *arguments: Any) -> Any:
    """The launcher's reply, or None if there is no launcher."""
    if not is_behind_wall():
        return None
    reply = _send(json.dumps([verb, *arguments]).encode(), MAX_REPLY_BYTES)
    return json.loads(reply) if reply else None
