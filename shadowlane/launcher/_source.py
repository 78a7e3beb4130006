"""Where an agent's code is, and which version git says that it is."""

import hashlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from shadow_core.errors import ConfigError


@dataclass(frozen=True)
class Source:
    folder: Path
    version: str | None  # None outside git: the agent then goes by its code's fingerprint


def _git(folder: Path, *arguments: str) -> str:
    # In a git hook these would point every command at the user's own repository.
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", str(folder), *arguments],
            env={name: value for name, value in os.environ.items() if name not in elsewhere},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
        )
    except OSError:
        raise ConfigError("git is not installed") from None
    if done.returncode:
        raise ConfigError(done.stderr.strip().removeprefix("fatal: ") or "git knows no such commit")
    return done.stdout.rstrip("\n")


def _existing(folder: str | Path | None, name: str) -> Path:
    path = Path(folder or ".").expanduser().resolve()
    if not path.is_dir():
        raise ConfigError(f"{name}.folder: {path} is not a folder")
    return path


def in_folder(folder: str | Path | None, name: str) -> Source:
    """The files as they are. Changes that are not committed add a suffix to the version."""
    path = _existing(folder, name)
    try:
        if not _git(path, "ls-files", "."):  # a folder that only happens to lie in a repository
            return Source(path, None)
        version = _git(path, "rev-parse", "--short", "HEAD")
        changes = _git(path, "diff", "--no-ext-diff", "--binary", "HEAD", "--", ".")
    except ConfigError:
        return Source(path, None)
    if changes:
        version += "+" + hashlib.sha256(os.fsencode(changes)).hexdigest()[:6]
    return Source(path, version)


def at_ref(folder: str | Path | None, ref: str, checkout: Path, name: str) -> Source:
    """A fresh work tree of `ref`, entered as deep as `folder` lies in its repository.

    It is a clone that borrows the objects, since `git worktree` would write into the repository.
    """
    path = _existing(folder, name)
    try:
        top = _git(path, "rev-parse", "--show-toplevel")
        inner = _git(path, "rev-parse", "--show-prefix")
        commit = _commit(path, ref)
        shutil.rmtree(checkout, ignore_errors=True)
        _git(path, "clone", "--quiet", "--shared", "--no-checkout", top, str(checkout))
        _git(checkout, "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--detach", commit)
        version = _git(path, "rev-parse", "--short", commit)
    except ConfigError as error:
        raise ConfigError(f"cannot check out {ref!r} from {path} for the {name}: {error}") from None
    if not (checkout / inner).is_dir():
        raise ConfigError(f"the {name}'s ref {ref!r} has no folder {inner}")
    return Source(checkout / inner, version)


def _commit(path: Path, ref: str) -> str:
    """As with `git checkout`, a branch that was only fetched will do."""
    try:
        return _git(path, "rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")
    except ConfigError:
        return _git(path, "rev-parse", "--quiet", "--verify", f"origin/{ref}^{{commit}}")
