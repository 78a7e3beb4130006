"""Carries the run into threads and executors, which Python does only for tasks.

Only dryrun's own variables are carried, so the agent's code sees no change.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from dryrun._patching import Patcher
from dryrun._recorder import current_call, current_run
from dryrun._tripwire._rules import is_permitted

_VARIABLES: tuple[ContextVar[Any], ...] = (current_run, current_call, is_permitted)
_NOTHING = [None, None, False]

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
    return _within(_NOTHING, function, *args, **kwargs)


def _start(start: Any, thread: Any) -> None:
    values = [variable.get() for variable in _VARIABLES]
    if values != _NOTHING:
        run = thread.run

        def run_once() -> None:
            vars(thread).pop("run", None)  # the cycle would keep the thread's object alive
            _within(values, run)

        thread.run = run_once
    start(thread)


def _submit(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    values = [variable.get() for variable in _VARIABLES]
    if values == _NOTHING:
        return submit(pool, function, *args, **kwargs)
    # The job belongs to this run. A worker thread that starts for it will serve others too.
    return detached(submit, pool, functools.partial(_within, values, function), *args, **kwargs)


@functools.cache
def install() -> None:
    patcher.patch(threading.Thread, "start", _start)
    patcher.patch(ThreadPoolExecutor, "submit", _submit)
