"""Counts of what a process could not send before it exited, left for another process to report.

A note holds counts and no request. It is a file in a private temporary folder, locked for as long
as its writer lives and may still send those requests itself.
"""

import contextlib
import hashlib
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from dryrun.runtime._process import process

if sys.platform != "win32":
    import fcntl

_MAX_NOTES = 10_000
_REPORTED_AT_ONCE = 10  # an exiting process waits for them
_MAX_AGE_SECONDS = 86400  # for which the hub knows the batches that it has counted


class LeftBehind:
    def __init__(self) -> None:
        self._own: BinaryIO | None = None

    @property
    def has_note(self) -> bool:
        return self._own is not None

    def leave(self, name: str, batches: list[dict[str, Any]]) -> None:
        """Write this process's note, in place of an earlier one."""
        self.withdraw()
        with contextlib.suppress(OSError):
            if (folder := _folder(make=True)) and len(os.listdir(folder)) < _MAX_NOTES:
                self._own = note = (folder / name).open("wb")
                fcntl.flock(note, fcntl.LOCK_EX)
                note.write(json.dumps(batches).encode())
                note.flush()

    def withdraw(self) -> None:
        if note := self._own:
            with contextlib.suppress(OSError):
                os.unlink(note.name)
        self.let_go()

    def let_go(self) -> None:
        """A forked child must not keep its parent's note locked."""
        note, self._own = self._own, None
        if note:
            note.close()

    def report(self, send: Callable[[dict[str, Any]], bool]) -> None:
        """Hand on some notes of processes that have ended. `send` says if the hub took a batch."""
        for path in itertools.islice(_notes(), _REPORTED_AT_ONCE):
            with contextlib.suppress(OSError), path.open("rb") as note:
                fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if time.time() - path.stat().st_mtime < _MAX_AGE_SECONDS:
                    try:
                        batches = json.load(note)
                    except ValueError:  # its writer has only begun, or was killed as it wrote
                        continue
                    if not all(map(send, batches)):
                        return
                path.unlink()


def _notes() -> Iterator[Path]:
    with contextlib.suppress(OSError):
        if folder := _folder():
            with os.scandir(folder) as entries:
                yield from (Path(entry) for entry in entries)


def _folder(*, make: bool = False) -> Path | None:
    if sys.platform == "win32":
        return None
    hub = hashlib.sha256(str(process.settings.hub).encode()).hexdigest()[:16]
    folder = Path(os.environ.get("TMPDIR") or "/tmp", f"shadowlane-unsent-{os.getuid()}-{hub}")
    if make:
        folder.mkdir(0o700, exist_ok=True)
    return folder if folder.lstat().st_uid == os.getuid() else None
