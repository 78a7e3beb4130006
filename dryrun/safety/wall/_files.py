"""Which changes to files the wall lets through."""

import errno
import os
import re
import struct
from collections.abc import Callable

from dryrun.safety.policy import Allowlist, is_discarded_log, is_under
from dryrun.safety.wall._kernel import WRITE_FLAGS, StoppedCall, signed
from dryrun.safety.wall._sqlite import Databases, is_for_readers, is_part_of_database
from dryrun.safety.wall._syscalls import SYSCALLS, PathArgument

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
_O_TMPFILE = 0o20000000
_MAX_LINKS = 40
_DEVICES = re.compile(
    r"/dev/(null|zero|full|u?random|tty|ptmx|pts/.+|nvidia.*|dri/.+|kfd|dxg)"
    r"|/proc/\d+/(task/\d+/)?(comm|oom_score_adj|fd/(pipe|socket|anon_inode):.*)"
    r"|/memfd:.*"
)
_SHARED_MEMORY = "/dev/shm"


def resolve(path: str, thread: int, follows: bool = True) -> str:
    """`os.path.realpath` as another thread sees it: its working folder, and its /proc/self."""
    pending = os.path.join(f"/proc/{thread}/cwd", path).rstrip("/").split("/")[::-1]
    resolved, links = "/", 0
    while pending:
        name = pending.pop()
        if resolved == "/proc" and name in ("self", "thread-self"):
            name = str(thread)
        here = os.path.normpath(os.path.join(resolved, name))
        if (pending or follows) and os.path.islink(here):
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(here)
            resolved = "/" if target.startswith("/") else resolved
            pending += target.split("/")[::-1]
        else:
            resolved = here
    return resolved


class FileRules:
    def __init__(self, allowed: Allowlist, refuse: Callable[[StoppedCall, str, str], int]) -> None:
        self._allowed, self._refuse = allowed, refuse
        self.databases = Databases(refuse)
        self._own_shared_memory: set[str] = set()
        self._outputs = {os.path.realpath(f"/proc/self/fd/{number}") for number in (1, 2)}

    def judge(self, call: StoppedCall) -> int | None:
        syscall = SYSCALLS[call.name]
        if syscall.action == "open":
            return self._open(call)
        if syscall.action == "lock":
            return self.databases.lock(call)
        flags = 0 if syscall.flags is None else call.arguments[syscall.flags]
        paths = [self._path(call, argument, flags) for argument in syscall.paths]
        if syscall.action == "create":
            return self.create(call, paths[0])
        refused = [path for path in paths if not self._may_write(path)]
        if not refused:
            if call.name.startswith("unlink"):
                self._own_shared_memory.discard(paths[0])
            return None
        # SQLite gives a side file the database's owner and mode, also when it only reads.
        if call.name in ("fchown", "fchmod") and is_for_readers(paths[0]):
            return None
        # What would fail anyway is no attempt at a change, as in "remove it if it is there".
        if not os.path.lexists(paths[0]) and not paths[0].endswith(" (deleted)"):
            return -errno.ENOENT
        return self._refuse(call, "file", refused[-1])

    def create(self, call: StoppedCall, path: str) -> int | None:
        if self._may_write(path):
            return None
        if os.path.lexists(path):
            return -errno.EEXIST
        leads_to_allowed = self._allowed.leads_to_allowed(path)
        if leads_to_allowed and call.name.startswith("mkdir"):
            return None
        return self._refuse(call, "file", path)

    def _open(self, call: StoppedCall) -> int | None:
        syscall = SYSCALLS[call.name]
        if syscall.flags is not None:
            flags = call.arguments[syscall.flags]
        elif call.name == "openat2":
            (flags,) = struct.unpack("=Q", call.read(call.arguments[2], 8))
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        if not flags & WRITE_FLAGS or flags & _O_TMPFILE:  # a file with no name changes nothing
            return None
        path = self._path(call, syscall.paths[0], 0)
        if path in self._outputs or _DEVICES.fullmatch(path) or self._may_write(path):
            return None
        if not flags & os.O_CREAT and not os.path.lexists(path):
            return -errno.ENOENT
        is_plain = flags & os.O_RDWR and not flags & (os.O_TRUNC | os.O_APPEND)
        if is_plain and is_part_of_database(path):
            return self.databases.open(call, path, flags)
        refusal = self._refuse(call, "file", path)
        if not is_discarded_log(path, flags):
            return refusal
        with open(os.devnull, "wb") as nowhere:
            return call.add_descriptor(nowhere.fileno(), flags)

    def _may_write(self, path: str) -> bool:
        if self._allowed.has_file(path):
            return True
        if not is_under(path, _SHARED_MEMORY):
            return False
        # Locks and queues of `multiprocessing` live here. Other programs' stay out of reach.
        if os.path.dirname(path) == _SHARED_MEMORY and not os.path.lexists(path):
            self._own_shared_memory.add(path)
        return "/".join(path.removesuffix(" (deleted)").split("/")[:4]) in self._own_shared_memory

    @staticmethod
    def _path(call: StoppedCall, argument: PathArgument, flags: int) -> str:
        name = "" if argument.name is None else call.read_path(call.arguments[argument.name])
        folder = _AT_FDCWD if argument.folder is None else signed(call.arguments[argument.folder])
        follows = argument.follows and not flags & _AT_SYMLINK_NOFOLLOW
        follows = follows or not name or bool(flags & _AT_SYMLINK_FOLLOW)
        start = "" if folder == _AT_FDCWD else f"/proc/self/fd/{folder}"
        return resolve(os.path.join(start, name), call.thread, follows)
