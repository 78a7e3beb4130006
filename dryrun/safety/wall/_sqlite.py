"""Keeps SQLite databases read-only, and notices an attempt to write one.

SQLite always asks to write, and silently settles for reading. So it is handed a descriptor that can
only read, without being told. A write then shows when it asks for the writer's lock.
"""

import errno
import fcntl
import os
import re
import stat
import struct
from collections.abc import Callable
from pathlib import Path

from dryrun.safety.wall._kernel import StoppedCall, signed

# The bytes that it locks: https://www.sqlite.org/walformat.html and lockingv3.html
_RESERVED = 0x40000001
_WAL_WRITER, _WAL_CHECKPOINT, _FIRST_WAL_READER, _LAST_WAL_READER = 120, 121, 123, 127
_READ_LOCK = re.compile(r"^lock:.* READ .* (\d+) (\d+)$", re.MULTILINE)


def _is_sqlite(path: str) -> bool:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return False
        with open(path, "rb") as file:
            return file.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


def is_for_readers(path: str) -> bool:
    """A reader of a database in WAL mode needs its two side files."""
    return path.endswith(("-wal", "-shm")) and _is_sqlite(path[:-4])


def is_part_of_database(path: str) -> bool:
    return _is_sqlite(path) or is_for_readers(path)


class Databases:
    def __init__(self, refuse: Callable[[StoppedCall, str, str], int]) -> None:
        self._refuse = refuse
        self.read_only: set[str] = set()
        self.watched: set[int] = set()  # threads that are opening one under the tripwire

    def open(self, call: StoppedCall, path: str, flags: int) -> int | None:
        if _is_sqlite(path):
            self.read_only.add(path)
            if call.thread in self.watched:  # the tripwire will record a write, with its table
                return -errno.EACCES
            descriptor = os.open(path, os.O_RDONLY)
        elif path.endswith("-shm"):  # readers write their places here, and no data
            return None
        else:
            mode = stat.S_IMODE(os.stat(path[:-4]).st_mode)
            descriptor = os.open(path, os.O_RDONLY | (flags & os.O_CREAT), mode)
        try:
            return call.add_descriptor(descriptor, flags)
        finally:
            os.close(descriptor)

    def lock(self, call: StoppedCall) -> int | None:
        """A writer's lock is refused, since holding it would stall production's writers."""
        if not self.read_only:
            return None
        kind, _, start, length = struct.unpack("hhqq", call.read(call.arguments[2], 24))
        if kind != fcntl.F_WRLCK or length != 1:
            return None
        descriptor = signed(call.arguments[0])
        path = os.readlink(f"/proc/{call.thread}/fd/{descriptor}")
        if start == _RESERVED and path in self.read_only:
            self._refuse(call, "file", path)
            return -errno.EPERM  # after EACCES, SQLite would wait and try again
        if not (path.endswith("-shm") and path[:-4] in self.read_only):
            return None
        # A reader takes the writer's lock too, to build the index, but holds no reader's lock yet.
        if start == _WAL_WRITER and _is_reading(call.thread, descriptor):
            return self._refuse(call, "file", path[:-4])
        return -errno.EACCES if start == _WAL_CHECKPOINT else None


def _is_reading(thread: int, descriptor: int) -> bool:
    held = _READ_LOCK.findall(Path(f"/proc/{thread}/fdinfo/{descriptor}").read_text())
    return any(
        int(first) <= _LAST_WAL_READER and int(last) >= _FIRST_WAL_READER for first, last in held
    )
