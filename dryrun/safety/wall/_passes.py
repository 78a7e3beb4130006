"""How a guard says that a connection is its own."""

import contextlib
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from dryrun.safety.wall._channel import is_behind_wall, tell


@dataclass(slots=True)
class _Opening:
    ended: bool = False  # a task or a callback that began inside keeps the variable for good


_current: ContextVar[_Opening | None] = ContextVar("dryrun_opening", default=None)
_admitted: set[tuple[str, int | None]] = set()


def is_opening() -> bool:
    found = _current.get()
    return found is not None and not found.ended


@contextlib.contextmanager
def opening(*, native: bool = False, port: int | None = None) -> Iterator[None]:
    """The wall lets through the connections that are made inside, in this task or thread.

    That covers Python's sockets, asyncio and uvloop. With `native` it also covers C code that
    connects on this thread, whichever task runs it. So around an `await`, name the `port` too.
    """
    mine, thread = _Opening(), threading.get_native_id()
    token = _current.set(mine)
    if native:
        tell("open", thread, port)
    try:
        yield
    finally:
        mine.ended = True
        if native:
            tell("close", thread, port)
        _current.reset(token)


def admit(host: str, port: int | None = None) -> None:
    """Let this process, though no program that it runs, connect to a host or a Unix socket.

    It is for a guarded library that connects from threads of its own, at times of its own.
    """
    if is_behind_wall() and (host, port) not in _admitted:
        tell("admit", host, port)
        # A server that loads the app and then forks its workers opens no client again.
        os.register_at_fork(after_in_child=lambda: tell("admit", host, port))
        _admitted.add((host, port))
