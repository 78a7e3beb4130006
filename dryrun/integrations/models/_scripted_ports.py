"""Tells this user's other processes which loopback ports a scripted model serves.

It holds a lock on a file named for its port. The lock ends with its process, so a file that is
left over vouches for nothing.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from dryrun.safety.tripwire import permitted

_in_this_process: set[int] = set()


@contextlib.contextmanager
def announced(port: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        _in_this_process.add(port)
        stack.callback(_in_this_process.discard, port)
        if sys.platform != "win32":
            import fcntl

            with permitted(), contextlib.suppress(OSError):
                _file(port).parent.mkdir(0o700, exist_ok=True)
                fcntl.flock(stack.enter_context(_file(port).open("wb")), fcntl.LOCK_EX)
                stack.callback(_remove, port)
        yield


def is_scripted(port: int) -> bool:
    if port in _in_this_process or sys.platform == "win32":
        return port in _in_this_process
    import fcntl

    with contextlib.suppress(OSError), _file(port).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return os.fstat(file.fileno()).st_uid == os.getuid()
    return False


def _remove(port: int) -> None:
    with permitted(), contextlib.suppress(OSError):
        _file(port).unlink()


def _file(port: int) -> Path:
    # Not under TMPDIR, which the launcher sets anew for each shadow.
    return Path(f"/tmp/dryrun-scripted-{os.getuid()}/{port}")
