"""Tools that start their work and return a future or a task. Their result is what it gives."""

import asyncio
import concurrent.futures
from collections.abc import Callable
from typing import Any

from shadow_core.run import FutureKind


def future_kind(cls: Any) -> FutureKind | None:
    if isinstance(cls, type) and issubclass(cls, asyncio.Future):
        return "asyncio"
    if isinstance(cls, type) and issubclass(cls, concurrent.futures.Future):
        return "threads"
    return None


def when_done(future: Any, tell: Callable[[Any, BaseException | None], None]) -> None:
    """Give `tell` the value or the error, and leave the future as it is."""

    def look(_: Any) -> None:
        if future.cancelled():
            tell(None, asyncio.CancelledError())
            return
        # asyncio's `exception()` would silence the warning about an error that nobody retrieved.
        error = future._exception
        tell(None if error else future.result(), error)

    if future.done():
        look(future)
    else:
        future.add_done_callback(look)


def finished_future(kind: FutureKind, value: Any, error: Exception | None) -> Any:
    future: Any = asyncio.Future() if kind == "asyncio" else concurrent.futures.Future()
    if error:
        future.set_exception(error)
    else:
        future.set_result(value)
    return future
