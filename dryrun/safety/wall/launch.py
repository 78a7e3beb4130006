"""Runs a command in shadow mode, behind the wall."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from typing import NoReturn

from dryrun.safety.policy import Allowlist, absolute
from dryrun.safety.wall._channel import (
    ALLOW_VARIABLE,
    FOLDER_VARIABLE,
    NO_WALL_VARIABLE,
    is_behind_wall,
    tell,
    why_no_wall,
)
from dryrun.safety.wall._refusals import say
from dryrun.safety.wall._yielding import (
    give_way,
    memory_limit,
    watch_memory,
    watch_memory_from_outside,
)
from shadow_core.errors import ConfigError, ShadowlaneError


def check_entries(entries: Iterable[str]) -> list[str]:
    """The entries with their paths made absolute. Raises ConfigError for one that is no entry."""
    checked = [absolute(entry) for entry in entries]
    for entry in checked:
        Allowlist().add(entry)
    return checked


def run(command: Sequence[str], allow: Iterable[str] = (), require_wall: bool = False) -> int:
    """The command's exit status. It takes over the process: its signals and all its children."""
    if not command:
        raise ConfigError("name the command to run, as in: shadowlane shadow -- uvicorn agent:app")
    entries = check_entries(allow)
    if shutil.which(command[0]) is None:
        hint = ": leave out the quotes around the command" if " " in command[0] else ""
        raise ConfigError(f"cannot run {command[0]!r}: there is no such program{hint}")
    limit = memory_limit()
    environment = dict(os.environ, SHADOWLANE_MODE="shadow")
    environment.pop(NO_WALL_VARIABLE, None)
    inherited = environment.get(ALLOW_VARIABLE, "").splitlines() if is_behind_wall() else []
    environment[ALLOW_VARIABLE] = "\n".join([*inherited, *entries])
    try:
        if is_behind_wall():  # the kernel allows one wall, and one is enough
            for entry in entries:
                tell("allow", entry)
            _exec(command, environment)
        give_way()
        if (reason := why_no_wall()) is None:
            from dryrun.safety.wall._kernel import NoWall

            try:
                return _run_walled(command, environment, entries, limit)
            except NoWall as error:
                reason = str(error)
        if require_wall:
            raise ShadowlaneError(f"the wall is required, and this system cannot give it: {reason}")
        say(f"there is no wall here: {reason}. Only the guards inside Python stop writes.")
        if sys.platform == "linux":
            watch_memory_from_outside(limit)
        _exec(command, environment | {NO_WALL_VARIABLE: reason})
    except OSError as error:
        raise ConfigError(f"cannot run {command[0]!r}: {error.strerror}") from None


def _exec(command: Sequence[str], environment: dict[str, str]) -> NoReturn:
    os.execvpe(command[0], list(command), environment)


def _run_walled(
    command: Sequence[str], environment: dict[str, str], entries: list[str], limit: int
) -> int:
    from dryrun.safety.wall._command import WalledCommand
    from dryrun.safety.wall._keeper import Keeper

    with tempfile.TemporaryDirectory(prefix="shadow-", ignore_cleanup_errors=True) as made:
        folder = os.path.realpath(made)
        allowed = Allowlist(own_folders=[folder])
        for entry in entries:
            allowed.add(entry)
        if (hub := environment.get("SHADOWLANE_HUB", "").strip()).startswith("http"):
            allowed.add("/".join(hub.split("/")[:3]))
        inside = dict.fromkeys(("TMPDIR", "TEMP", "TMP", FOLDER_VARIABLE), folder)
        inside["PYTHONDONTWRITEBYTECODE"] = "1"
        keeper, walled = Keeper(allowed), WalledCommand(command, environment | inside)
        if listener := walled.start():
            threading.Thread(target=watch_memory, args=(os.getpid(), limit), daemon=True).start()
            keeper.serve(listener, walled.done)
        status = walled.status()
        if 0 < status < 128:  # SQLite's own error names neither the file nor the wall
            for path in sorted(keeper.files.databases.read_only):
                say(f"the wall kept the database {path!r} read-only. If it is private, allow it.")
        return status
