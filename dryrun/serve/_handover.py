"""A file with no name, through which a forked process leaves messages for its parent.

Unlike a pipe it never makes the writer wait, and keeps what was written if the writer is killed.
"""

import os
import struct
import tempfile
import threading

_MOST_BYTES = 16 * 2**20
_LENGTH = struct.Struct(">I")


class Handover:
    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):
            self._descriptor = os.memfd_create("dryrun")
        else:
            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
        self._stat, self._parent = os.fstat(self._descriptor), os.getpid()
        self._reading = threading.Lock()
        self._position = 0  # of the child's next write, and of the parent's next read
        self._is_closed = False

    def write(self, *parts: bytes) -> bool:
        """In the child, one thread at a time. After the first False, nothing more is taken."""
        data = _framed(b"".join(map(_framed, parts)))
        try:
            # A job may have closed the descriptor, and given its number to a file of its own.
            self._is_closed = (
                self._is_closed
                or self._position + len(data) > _MOST_BYTES
                or os.getppid() != self._parent
                or not os.path.samestat(os.fstat(self._descriptor), self._stat)
                or os.pwrite(self._descriptor, data, self._position) < len(data)
            )
        except OSError:
            self._is_closed = True
        self._position += len(data)
        return not self._is_closed

    def read(self, *, is_last: bool = False) -> list[list[bytes]]:
        """In the parent: the parts of each whole message that has come since the call before."""
        with self._reading:
            if self._is_closed:
                return []
            try:
                size = os.fstat(self._descriptor).st_size - self._position
                messages = _frames(os.pread(self._descriptor, size, self._position))
            finally:
                if is_last:
                    self._is_closed = True
                    os.close(self._descriptor)
            self._position += sum(_LENGTH.size + len(each) for each in messages)
            return [*map(_frames, messages)]


def _framed(data: bytes) -> bytes:
    return _LENGTH.pack(len(data)) + data


def _frames(data: bytes) -> list[bytes]:
    found, end = [], 0
    while (start := end + _LENGTH.size) <= len(data):
        if (end := start + _LENGTH.unpack_from(data, end)[0]) > len(data):
            break  # it is still being written
        found.append(data[start:end])
    return found
