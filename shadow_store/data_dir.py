"""Keeps users' data on disk from other users of the machine, and out of git."""

import contextlib
import errno
import os
import stat
from pathlib import Path

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def private_folder(path: Path | str) -> Path:
    """Make the folder, or mend one that exists, so that only its owner opens it and git ignores it.

    All that writes into `data_dir` calls this first. Raises OSError.
    """
    folder = Path(path)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = folder.stat().st_mode
    if mode & stat.S_ISVTX and mode & stat.S_IWOTH and not folder.is_mount():
        raise _shared(folder, "everyone's temporary files")
    if (folder / ".git").exists():
        raise _shared(folder, "a git repository")
    if mode & _OTHERS:
        with contextlib.suppress(PermissionError):  # a volume that root owns; `doctor` says so
            folder.chmod(stat.S_IMODE(mode) & ~_OTHERS)
    ignore = folder / ".gitignore"
    rules = ignore.read_bytes() if ignore.exists() else b""
    if rules.split()[-1:] != [b"*"]:
        ignore.write_bytes(rules + b"\n" * bool(rules) + b"*\n")
    return folder


def private_file(path: Path | str) -> Path:
    """Make the file, or mend one that exists, so that only its owner reads it. Raises OSError."""
    file = Path(path)
    if file.is_file() or not file.exists():  # not /dev/stdout
        file.touch(mode=0o600)
        with contextlib.suppress(PermissionError):  # a colleague's
            file.chmod(0o600)
    return file


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & _OTHERS


def _shared(folder: Path, what: str) -> OSError:
    cause = f"it holds {what}, and data_dir needs a folder of its own, such as .shadowlane"
    return OSError(errno.EEXIST, cause, os.fspath(folder))
