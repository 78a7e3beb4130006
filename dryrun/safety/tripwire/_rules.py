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
from dryrun.runtime._recorder import current, enclosing_call
from dryrun.runtime._threads import is_permitted

patcher = Patcher()


@contextlib.contextmanager
def permitted() -> Iterator[None]:
    """Let what is inside through, with the tasks and threads that it starts."""
    token = is_permitted.set(True)
    try:
        yield
    finally:
        is_permitted.reset(token)


def is_armed() -> bool:
    if not (process.instrumented and process.shadow) or is_permitted.get():
        return False
    invocation = enclosing_call()
    return invocation is None or invocation.writes or invocation.call.source != "live"


def called_from(*modules: str) -> bool:
    """Whether one of these modules is on the stack, short of an import that it set off."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_globals.get("__name__") in modules:
            return True
        frame = frame.f_back
    return False


def block(kind: str, target: str, advice: str = "") -> NoReturn:
    """Records first, because frameworks swallow exceptions."""
    if recorder := current():
        recorder.note_blocked(kind, target)
    elif process.count("blocked_outside_a_run") == 1:
        log.warning("stopped a side effect outside any run (%s): %r", kind, target)
    advice = advice or "move it into a declared tool, or list it in dryrun.instrument(allow=[...])"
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
