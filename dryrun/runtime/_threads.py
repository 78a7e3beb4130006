"""Carries the run into threads, executors and futures' callbacks, which Python does only for tasks.

Only dryrun's own variables are carried, so the agent's code sees no change.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from dryrun.runtime import _unfinished
from dryrun.runtime._patching import Patcher
from dryrun.runtime._recorder import Recorder, current, current_call, current_run

# True inside `tripwire.permitted()`, which the guards and the wall respect too.
is_permitted: ContextVar[bool] = ContextVar("dryrun_permitted", default=False)

_VARIABLES: tuple[ContextVar[Any], ...] = (current_run, current_call, is_permitted)
_DEFAULTS = [None, None, False]

ENTRY_MARK = "__dryrun_entry__"

patcher = Patcher()


def _within(values: list[Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    tokens = [variable.set(value) for variable, value in zip(_VARIABLES, values, strict=True)]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)


def detached(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call outside any run, so that a thread started meanwhile belongs to none."""
    return _within(_DEFAULTS, function, *args, **kwargs)


def _hold_for_entry(function: Any) -> None:
    """Keep the run open until the entry begins in its thread, or the run could end first."""
    while isinstance(function, functools.partial):
        function = function.func
    if getattr(function, ENTRY_MARK, None) is True and (recorder := current()):
        with recorder.lock:
            recorder.hold()
            recorder.awaited_entries += 1


def note_begun(recorder: Recorder) -> None:
    with recorder.lock:
        awaited = recorder.awaited_entries
        recorder.awaited_entries = max(0, awaited - 1)
    if awaited:
        recorder.release()


def _start(start: Any, thread: Any) -> None:
    values = [variable.get() for variable in _VARIABLES]
    if values != _DEFAULTS:
        run = thread.run
        _hold_for_entry(getattr(thread, "_target", None))

        def run_once() -> None:
            vars(thread).pop("run", None)  # the cycle would keep the thread's object alive
            _within(values, run)

        thread.run = run_once
        _unfinished.note_thread(thread)
    start(thread)


def _submit(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    values = [variable.get() for variable in _VARIABLES]
    if values == _DEFAULTS:
        return submit(pool, function, *args, **kwargs)
    _hold_for_entry(function)
    # The job belongs to this run. A worker thread that starts for it will serve others too.
    future = detached(submit, pool, functools.partial(_within, values, function), *args, **kwargs)
    _unfinished.note(future.done)
    return future


def _add_done_callback(add: Any, future: Any, fn: Any) -> None:
    """Otherwise it is inside the run only if the future happens to be done already."""
    values = [variable.get() for variable in _VARIABLES]
    add(future, fn if values == _DEFAULTS else functools.partial(_within, values, fn))


@functools.cache
def install() -> None:
    patcher.patch(threading.Thread, "start", _start)
    patcher.patch(ThreadPoolExecutor, "submit", _submit)
    patcher.patch(Future, "add_done_callback", _add_done_callback)
