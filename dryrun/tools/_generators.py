"""Tools that yield. Their result is the list of what they yielded, and items are never delayed."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any

from dryrun.codec._values import Encoder, TooLarge
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current_call
from dryrun.runtime._tool import Answer, Tool
from dryrun.tools._dispatch import begin, delay_of, end

Around = Callable[[], contextlib.AbstractContextManager[None]]  # entered for each step


class _Stream:
    """One call of a generator. Each item is copied as it passes, since a reader may change it."""

    def __init__(self, tool: Tool, arguments: Any, around: Around) -> None:
        self._around, self._flat = around, tool.encode or (lambda item: item)
        self.invocation, self.answer = begin(tool, arguments)
        recorder = self.invocation.recorder
        self._encoder = Encoder(recorder.room() if recorder else 0)
        self._items: list[Any] | None = [] if recorder else None

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """Between two items the reader's code runs, and that is not inside the tool."""
        outside = current_call.get()
        current_call.set(self.invocation)
        try:
            with self._around():
                yield
        finally:
            current_call.set(outside)

    def note(self, item: Any) -> None:
        if self._items is None or not (recorder := self.invocation.recorder):
            return
        items, self._items = self._items, None
        try:
            items.append(self._encoder.encode(self._flat(item), (None, len(items))))
        except TooLarge:
            recorder.hit(recorder.tightest_limit())
        except Exception:
            process.fault("recording")
        else:
            self._items = items

    def end(self, error: BaseException | None) -> None:
        # A reader that stops early has had its result.
        error = None if isinstance(error, GeneratorExit) else error
        end(self.invocation, self.answer, self._items or (None if error else []), error)
        self.invocation.call.types = self._encoder.types or None
        self.invocation.call.omitted |= self._items is None


def _answer_items(answer: Answer) -> Generator[Any, Any, None]:
    for item in (answer.produce() if answer.produce else answer.value) or ():  # noqa: UP028
        yield item  # `yield from` would pass a reader's send() on to a list
    if answer.error:
        raise answer.error


async def _answer_items_async(answer: Answer) -> AsyncGenerator[Any, Any]:
    items = answer.produce() if answer.produce else answer.value
    if inspect.isasyncgen(items):
        items = [item async for item in items]
    elif inspect.isawaitable(items):
        items = await items
    for item in _answer_items(Answer(answer.source, items, answer.error)):
        yield item


def stream_tool(
    tool: Tool, arguments: Any, run: Callable[[], Any], around: Around = contextlib.nullcontext
) -> Generator[Any, Any, Any]:
    stream = _Stream(tool, arguments, around)
    try:
        if stream.answer.delay:
            time.sleep(delay_of(stream.invocation, stream.answer))
        source = run() if stream.answer.source == "live" else _answer_items(stream.answer)
        advance: Callable[[Any], Any] = source.send
        sent: Any = None
        while True:
            with stream.step():
                try:
                    item = advance(sent)
                except StopIteration as stop:
                    stream.end(None)
                    return stop.value
            stream.note(item)
            try:
                advance, sent = source.send, (yield item)
            except GeneratorExit:
                with stream.step():
                    source.close()
                raise
            except BaseException as thrown:
                advance, sent = source.throw, thrown
    except BaseException as error:
        stream.end(error)
        raise


def async_stream_wrapper(
    prepare: Callable[..., tuple[Tool, Any]],
    function: Callable[..., Any],
    around: Around = contextlib.nullcontext,
) -> Callable[..., Any]:
    """The wrapper itself, since an async generator cannot delegate with `yield from`."""

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream = _Stream(*prepare(args, kwargs), around)
        try:
            if stream.answer.delay:
                await asyncio.sleep(delay_of(stream.invocation, stream.answer))
            live = stream.answer.source == "live"
            source = function(*args, **kwargs) if live else _answer_items_async(stream.answer)
            step = source.asend(None)
            while True:
                with stream.step():
                    try:
                        item = await step
                    except StopAsyncIteration:
                        stream.end(None)
                        return
                stream.note(item)
                try:
                    step = source.asend((yield item))
                except GeneratorExit:
                    with stream.step():
                        await source.aclose()
                    raise
                except BaseException as thrown:
                    step = source.athrow(thrown)
        except BaseException as error:
            stream.end(error)
            raise

    return wrapper
