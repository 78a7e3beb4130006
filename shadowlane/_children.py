"""Child processes that stop in the order we choose, and never outlive us."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

_PR_SET_PDEATHSIG = 1


def spawn(
    command: Sequence[str], env: Mapping[str, str] | None = None, log: IO[bytes] | None = None
) -> "subprocess.Popen[bytes]":
    """Call it from the main thread: Linux ties the child's life to the thread that started it."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        command,
        env=os.environ | dict(env or {}),
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        # Its own session, or Ctrl-C would stop Valkey before the roles have drained into it.
        start_new_session=True,
        preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))) if prctl else None,
    )


def stop(children: Iterable["subprocess.Popen[bytes]"], seconds: float) -> None:
    """SIGTERM to all at once, and SIGKILL to any that is still there after `seconds`."""
    children = list(children)
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(seconds)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def shadowlane(*arguments: str) -> list[str]:
    # -P, so that a user's own `gateway.py` in the working folder cannot shadow ours.
    return [sys.executable, "-P", "-m", "shadowlane", *arguments]
