"""When the tripwire is armed, and how it stops a side effect."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from dryrun.runtime._errors import SideEffectBlocked
from dryrun.runtime._patching import Patcher
from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import MAX_MESSAGE, current, enclosing_call
from dryrun.runtime._threads import is_permitted
from shadow_core.run import Blocked

_MAX_LISTED = 20

patcher = Patcher()
stopped_in_reads: dict[tuple[str, str], Blocked] = {}  # for the handshake


@contextlib.contextmanager
def permitted() -> Iterator[None]:
    """Let what is inside through, with the tasks and threads that it starts."""
    token = is_permitted.set(True)
    try:
        yield
    finally:
        is_permitted.reset(token)


def is_armed() -> bool:
    return process.instrumented and process.shadow and not is_permitted.get()


def enclosing_read() -> str | None:
    """The read or state load that is running for real around the caller."""
    invocation = enclosing_call()
    if invocation is None or invocation.writes or invocation.call.source != "live":
        return None
    return invocation.tool.name


def called_from(*modules: str) -> bool:
    """Whether one of these modules is on the stack, short of an import that it set off."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_globals.get("__name__") in modules:
            return True
        frame = frame.f_back
    return False


def block(kind: str, target: str, advice: str = "", *, entry: str | None = None) -> NoReturn:
    """Records first, because frameworks swallow exceptions.

    `entry` would allow it, and is given where only a person can tell whether it writes.
    """
    stopped = Blocked(kind, target[:MAX_MESSAGE])
    if entry and (read := enclosing_read()):
        stopped.read, stopped.allow = read, entry[:MAX_MESSAGE]
        advice = stopped.advice()
        if len(stopped_in_reads) < _MAX_LISTED:
            stopped_in_reads.setdefault((read, entry), stopped)
    if recorder := current():
        recorder.note_blocked(stopped)
    elif process.count("blocked_outside_a_run") == 1:
        log.warning("stopped a side effect outside any run (%s): %r", kind, target)
    allow = repr(entry) if entry else "..."
    advice = advice or f"move it under @dryrun.write, or call dryrun.instrument(allow=[{allow}])"
    raise SideEffectBlocked(f"a shadow process stopped a side effect ({kind}: {target}): {advice}")


def check_before(owner: Any, name: str, check: Callable[..., None]) -> None:
    """Call `check` with a method's arguments before the method, whenever the tripwire is armed.

    A coroutine is checked when it is awaited.
    """

    def checked(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_armed():
            check(*args, **kwargs)
        return original(*args, **kwargs)

    patcher.patch(owner, name, checked)


def check_events(checks: dict[str, Callable[..., None]]) -> None:
    """Call a check with an audit event's arguments, whenever the tripwire is armed."""

    def if_armed(check: Callable[..., None], *args: Any) -> None:
        if is_armed():
            check(*args)

    patcher.on_audit_events(
        {event: functools.partial(if_armed, check) for event, check in checks.items()}
    )
