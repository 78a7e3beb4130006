"""File writes, and the temporary folders in which they are allowed."""

import atexit
import os
import shutil
import sys
import tempfile
import threading
from typing import Any

from dryrun.runtime._process import process
from dryrun.runtime._recorder import current, current_run
from dryrun.safety.entries import file_entry
from dryrun.safety.policy import allowlist, is_discarded_log
from dryrun.safety.tripwire._rules import block, called_from, check_events, patcher, permitted
from dryrun.safety.wall._channel import is_behind_wall

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_DEVICES = frozenset({os.devnull, "/dev/stdout", "/dev/stderr", "/dev/tty"})
# Bytecode caches, log files and the memory behind `multiprocessing.Value` are no effect.
_HARMLESS_WRITERS = (
    "importlib._bootstrap_external",
    "logging",
    "logging.handlers",
    "multiprocessing.heap",
)


class _Folders:
    """`tempfile` hands out the run's own folder, or outside a run the process's."""

    def __init__(self) -> None:
        self.root: str | None = None
        self._lock = threading.Lock()

    def current(self, system: Any) -> Any:
        if not (process.instrumented and process.shadow):
            with permitted():
                return system()
        with self._lock, permitted():
            if self.root is None:
                self.root = os.path.realpath(tempfile.mkdtemp("", "shadowlane-", system()))
                allowlist.own_folders.append(self.root)
                atexit.register(self._remove, self.root, os.getpid())
            os.makedirs(self.root, 0o700, exist_ok=True)  # a cleaner of /tmp may have taken it
            recorder = current()
            if recorder is None or recorder.closed:
                return self.root
            recorder.folder = recorder.folder or tempfile.mkdtemp("", "run-", self.root)
            return recorder.folder

    @staticmethod
    def _remove(root: str, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(root, ignore_errors=True)


_folders = _Folders()


def _folder_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.path.realpath(f"/proc/self/fd/{descriptor}")


def _located(path: Any, dir_fd: int | None) -> str:
    name = os.fsdecode(path)
    return name if dir_fd is None or dir_fd < 0 else os.path.join(_folder_of(dir_fd), name)


def _check(real_path: str) -> None:
    if not allowlist.has_file(real_path) and not called_from(*_HARMLESS_WRITERS):
        block("file", real_path, entry=file_entry(real_path))


def _check_content(path: Any, dir_fd: int | None = None) -> None:
    """A change to a file, which follows links. A descriptor was checked when it was opened."""
    if not isinstance(path, int) and os.fsdecode(path) not in _DEVICES:
        _check(os.path.realpath(_located(path, dir_fd)))


def _check_entry(path: Any, dir_fd: int | None = None) -> None:
    """A change to a name in a folder, which does not follow a link by that name."""
    folder, name = os.path.split(_located(path, dir_fd).rstrip(os.sep))
    _check(os.path.normpath(os.path.join(os.path.realpath(folder), name)))


def _opens(path: Any, mode: Any, flags: int) -> None:
    if not flags & _WRITE_FLAGS or isinstance(path, int):
        return
    if os.path.isdir(path):  # `tempfile` opens its folder first, and then the file
        return
    # Outside a run a log is left to the wall, like one that is opened before `instrument()`.
    is_left_to_wall = is_behind_wall() and not current_run.get()
    if not (is_left_to_wall and is_discarded_log(os.path.realpath(os.fsdecode(path)), flags)):
        _check_content(path)


def _makes_folder(path: Any, mode: int, dir_fd: int) -> None:
    folder = _located(path, dir_fd)
    # `makedirs(exist_ok=True)` tries to make one that exists, and those above an allowed one.
    if not (os.path.lexists(folder) or allowlist.leads_to_allowed(os.path.realpath(folder))):
        _check_entry(path, dir_fd)


def _moves(source: Any, target: Any, source_fd: int, target_fd: int) -> None:
    _check_entry(source, source_fd)
    _check_entry(target, target_fd)


def install() -> None:
    patcher.patch(tempfile, "_gettempdir", _folders.current)
    check_events(
        {
            "open": _opens,
            "os.mkdir": _makes_folder,
            "os.rename": _moves,
            "os.link": _moves,
            "os.remove": _check_entry,
            "os.rmdir": _check_entry,
            "shutil.rmtree": _check_entry,
            "os.symlink": lambda source, target, dir_fd: _check_entry(target, dir_fd),
            "os.truncate": lambda path, length: _check_content(path),
            "os.chmod": lambda path, mode, dir_fd: _check_content(path, dir_fd),
            "os.chown": lambda path, uid, gid, dir_fd: _check_content(path, dir_fd),
            "os.utime": lambda path, times, ns, dir_fd: _check_content(path, dir_fd),
        }
    )
