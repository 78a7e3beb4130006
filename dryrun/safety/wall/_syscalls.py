"""The system calls that can change a file or reach an address or a process, and their arguments."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class PathArgument:
    """Positions among a call's arguments. With no `name`, the descriptor is the file itself."""

    name: int | None
    folder: int | None = None  # the descriptor at which a relative name starts
    follows: bool = False  # whether a symbolic link by that name is followed


@dataclass(frozen=True, slots=True)
class Syscall:
    x86_64: int
    aarch64: int | None
    action: Literal["open", "create", "change", "move", "socket", "lock", "signal"]
    paths: tuple[PathArgument, ...] = ()
    flags: int | None = None  # the position of O_* flags for `open`, and else of AT_* flags


_NAME = (PathArgument(0),)
_FILE = (PathArgument(0, follows=True),)
_NAME_AT = (PathArgument(1, 0),)
_FILE_AT = (PathArgument(1, 0, follows=True),)
_DESCRIPTOR = (PathArgument(None, 0, follows=True),)
_TWO_NAMES = (PathArgument(0), PathArgument(1))
_TWO_NAMES_AT = (PathArgument(1, 0), PathArgument(3, 2))

SYSCALLS = {
    "connect": Syscall(42, 203, "socket"),
    "sendto": Syscall(44, 206, "socket"),
    "sendmsg": Syscall(46, 211, "socket"),
    "sendmmsg": Syscall(307, 269, "socket"),
    "bind": Syscall(49, 200, "socket"),
    "kill": Syscall(62, 129, "signal"),
    "pidfd_send_signal": Syscall(424, 424, "signal"),
    "fcntl": Syscall(72, 25, "lock"),  # only F_SETLK
    "open": Syscall(2, None, "open", _FILE, flags=1),
    "openat": Syscall(257, 56, "open", _FILE_AT, flags=2),
    "openat2": Syscall(437, 437, "open", _FILE_AT),
    "creat": Syscall(85, None, "open", _FILE),
    "mkdir": Syscall(83, None, "create", _NAME),
    "mkdirat": Syscall(258, 34, "create", _NAME_AT),
    "mknod": Syscall(133, None, "create", _NAME),
    "mknodat": Syscall(259, 33, "create", _NAME_AT),
    "symlink": Syscall(88, None, "create", (PathArgument(1),)),
    "symlinkat": Syscall(266, 36, "create", (PathArgument(2, 1),)),
    # A hard link's source counts too, or a write to the new name would reach the old file.
    "link": Syscall(86, None, "move", _TWO_NAMES),
    "linkat": Syscall(265, 37, "move", _TWO_NAMES_AT, flags=4),
    "rename": Syscall(82, None, "move", _TWO_NAMES),
    "renameat": Syscall(264, 38, "move", _TWO_NAMES_AT),
    "renameat2": Syscall(316, 276, "move", _TWO_NAMES_AT),
    "unlink": Syscall(87, None, "change", _NAME),
    "unlinkat": Syscall(263, 35, "change", _NAME_AT),
    "rmdir": Syscall(84, None, "change", _NAME),
    "truncate": Syscall(76, 45, "change", _FILE),
    "chmod": Syscall(90, None, "change", _FILE),
    "fchmod": Syscall(91, 52, "change", _DESCRIPTOR),
    "fchmodat": Syscall(268, 53, "change", _FILE_AT),
    "fchmodat2": Syscall(452, 452, "change", _FILE_AT, flags=3),
    "chown": Syscall(92, None, "change", _FILE),
    "lchown": Syscall(94, None, "change", _NAME),
    "fchown": Syscall(93, 55, "change", _DESCRIPTOR),
    "fchownat": Syscall(260, 54, "change", _FILE_AT, flags=4),
    "utime": Syscall(132, None, "change", _FILE),
    "utimes": Syscall(235, None, "change", _FILE),
    "futimesat": Syscall(261, None, "change", _FILE_AT),
    "utimensat": Syscall(280, 88, "change", _FILE_AT, flags=3),
    "setxattr": Syscall(188, 5, "change", _FILE),
    "lsetxattr": Syscall(189, 6, "change", _NAME),
    "fsetxattr": Syscall(190, 7, "change", _DESCRIPTOR),
    "removexattr": Syscall(197, 14, "change", _FILE),
    "lremovexattr": Syscall(198, 15, "change", _NAME),
    "fremovexattr": Syscall(199, 16, "change", _DESCRIPTOR),
}

# Behind the wall these do not exist, as on an older kernel, and programs fall back to those above:
# io_uring_setup, whose queue the filter cannot see, open_by_handle_at, and all after `mseal`.
HIDDEN = {"x86_64": (425, 304), "aarch64": (425, 265)}
LAST_KNOWN = 462
