"""Standard error that never waits and never raises, whatever becomes of its disk or its reader."""

import atexit
import contextlib
import io
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable

_EXIT_SECONDS = 1.0
_LINE_OVERHEAD = 48  # bytes of memory, beside the text


class LogStream(io.TextIOBase):
    """Holds up to `limit` bytes for a thread to write. What does not fit, or fails, is dropped.

    `report` gives the line that tells how many were dropped, for when writing works again.
    """

    encoding = "utf-8"

    def __init__(self, descriptor: int, limit: int, report: Callable[[int], str]) -> None:
        self._descriptor = descriptor
        self._limit = limit
        self._report = report
        self._reset()
        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.dropped = 0
        self._reported = 0
        self._texts: deque[bytes] = deque()  # each stays until it is written
        self._held = 0
        self._is_mid_line = False
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        data = str.encode(text, errors="backslashreplace")
        with self._changed:
            if self._held + len(data) > self._limit:
                self.dropped += data.count(b"\n")
                return len(text)
            self._texts.append(data)
            self._held += len(data) + _LINE_OVERHEAD
            self._changed.notify_all()
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="log", daemon=True)
                with contextlib.suppress(RuntimeError):  # out of threads, or exiting
                    thread.start()
                    self._thread = thread
        return len(text)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._texts)
                data = self._texts[0]
            is_written = self._send(data)
            if is_written and data.endswith(b"\n") and (lost := self.dropped - self._reported):
                self._reported += lost if self._send(self._report(lost).encode()) else 0
            with self._changed:
                self.dropped += 0 if is_written else data.count(b"\n")
                self._held -= len(self._texts.popleft()) + _LINE_OVERHEAD
                self._changed.notify_all()

    def _send(self, data: bytes) -> bool:
        """One write for each line, so that the lines of roles which share a pipe do not mix."""
        left = b"\n" + data if self._is_mid_line else data
        while left:
            try:
                left = left[os.write(self._descriptor, left) :]
                self._is_mid_line = bool(left)
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True

    def _finish(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        with self._changed:
            while self._texts and (left := deadline - time.monotonic()) > 0:
                self._changed.wait(left)
