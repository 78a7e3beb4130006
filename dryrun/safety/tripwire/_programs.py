"""Subprocesses."""

import os
import re
from typing import Any

from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire._rules import (
    block,
    called_from,
    check_before,
    check_events,
    enclosing_read,
    patcher,
)

_SHELLS = ("/bin/sh", "/bin/bash")
# No option makes one of these write, or run another program.
_ONLY_READ = ("cat", "cut", "du", "echo", "grep", "head", "jq", "ls", "pwd", "stat", "tail", "wc")
_PLAIN_COMMAND = re.compile(r"[\w ./=:,@+-]+")


def _check_program(program: Any) -> None:
    name = os.fsdecode(program)
    if allowlist.has_program(name):
        return
    if os.path.basename(name) in _ONLY_READ and enclosing_read():
        return
    # The standard library asks `uname` and `ldconfig` about the machine, for model SDKs too.
    if not called_from("platform", "ctypes.util", "uuid"):
        # Without its arguments, which may hold secrets.
        block("subprocess", name, entry=f"exec:{os.path.basename(name)}")


def _check_shell(command: Any) -> None:
    """An allowed program does not bring along whatever follows it on the line."""
    line = os.fsdecode(command).strip()
    _check_program(line.split()[0] if _PLAIN_COMMAND.fullmatch(line) else _SHELLS[0])


def _check_argv(executable: Any, argv: Any, *_: Any) -> None:
    words = list(argv) if isinstance(argv, list | tuple) else [argv]
    if executable in _SHELLS and words[1:2] == ["-c"] and words[2:]:
        _check_shell(words[2])
    else:
        _check_program(executable or words[0])


def _patch_uvloop(module: Any) -> None:
    """libuv starts processes without an audit event."""

    def program(loop: Any, protocol: Any, program: Any, *args: Any, **kwargs: Any) -> None:
        _check_program(kwargs.get("executable") or program)

    def shell(loop: Any, protocol: Any, cmd: Any, **kwargs: Any) -> None:
        _check_shell(cmd)

    check_before(module.Loop, "subprocess_exec", program)
    check_before(module.Loop, "subprocess_shell", shell)


def install() -> None:
    patcher.when_imported("uvloop", _patch_uvloop)
    check_events(
        {
            "subprocess.Popen": _check_argv,
            "os.exec": _check_argv,
            "os.posix_spawn": _check_argv,
            "os.spawn": lambda mode, path, argv, env: _check_argv(path, argv),
            "os.system": _check_shell,
        }
    )
