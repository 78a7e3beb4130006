"""Work that a replay starts in a task, a thread or an executor, and that may outlive its response.

A read-only stage gives the response to a user, so it must know that no write is still to come.
"""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from dryrun.runtime._recorder import Recorder, current


class Work:
    """A part of a recorder."""

    def __init__(self, recorder: Recorder) -> None:
        self.started: list[Callable[[], bool]] = []  # each says whether it has ended

    @property
    def is_running(self) -> bool:
        return not all(has_ended() for has_ended in self.started[:])


def note(has_ended: Callable[[], bool]) -> None:
    recorder = current()
    if recorder and recorder.envelope and recorder.envelope.serves_user:
        recorder.part(Work).started.append(has_ended)


def note_thread(thread: threading.Thread) -> None:
    # Starlette runs sync endpoints on these, waits for them, and then keeps them for the next.
    if not type(thread).__module__.startswith("anyio."):
        note(lambda: not thread.is_alive())


class _NotingFactory:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if self._inner:
            task = self._inner(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        note(lambda: task.done() or bool(task.cancelling()))
        return task


def note_tasks() -> None:
    """From now on, on the running loop."""
    loop = asyncio.get_running_loop()
    if not isinstance(factory := loop.get_task_factory(), _NotingFactory):
        loop.set_task_factory(_NotingFactory(factory))
