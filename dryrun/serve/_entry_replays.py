"""Replays of `@dryrun.entry`, as an ASGI app and a WSGI app for the middlewares to call."""

import asyncio
import functools
import gc
import inspect
import json
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from dryrun.codec._values import revive
from dryrun.runtime._recorder import Recorder, current_run
from dryrun.runtime._threads import detached
from dryrun.serve._entries import CALL_HEADER, EntryFunction, answer_with, entries
from dryrun.serve._stand_ins import unpacked
from shadow_core.replay import ENTRY_PATH
from shadow_core.traffic import header

_owners_lock = threading.Lock()


def _replayed_call() -> tuple[Recorder, "functools.partial[Any]"]:
    recorder = current_run.get()
    assert recorder and recorder.envelope
    request = recorder.envelope.request
    name = unquote(request.target.removeprefix(ENTRY_PATH))
    if name not in entries:
        raise LookupError(
            f"this process has no entry {name!r}: import the module that declares it at the start"
        )
    call = json.loads(header(request.headers, CALL_HEADER) or "{}")
    sent = revive(json.loads(request.body or b"{}"), call.get("types", {}), {})
    given = unpacked(sent, recorder)
    args = [given.pop(each) for each in call.get("positional", ())]
    if entries[name].is_method:
        with _owners_lock:
            args.insert(0, _owner(entries[name]))
    return recorder, functools.partial(entries[name].function, *args, **given)


@functools.cache
def _owner(entry: EntryFunction) -> Any:
    """`self` for a method: the instance that this process has made, or else a new one."""
    objects, function = gc.get_objects(), entry.function
    place = (function.__module__, function.__qualname__.rpartition(".")[0])
    classes = (each for each in objects if issubclass(type(each), type))
    cls: Any = next(each for each in classes if (each.__module__, each.__qualname__) == place)
    if next(iter(entry.signature.parameters)) == "cls":
        return cls
    found = [each for each in objects if cls in type(each).__mro__]
    if len(found) > 1:
        raise LookupError(
            f"this process has {len(found)} instances of {cls.__name__}, so {entry.name} has no "
            "one `self`: put @dryrun.entry on a function that picks one"
        )
    try:
        return found[0] if found else cls()
    except TypeError as error:
        raise LookupError(
            f"{entry.name} needs a {cls.__name__}: make one when its module is imported ({error})"
        ) from None


async def asgi(_: Any, __: Any, send: Any) -> None:
    recorder, call = _replayed_call()
    try:
        is_async = inspect.iscoroutinefunction(call.func)
        result = await (call() if is_async else asyncio.to_thread(call))
    except Exception:
        await send({"type": "http.response.start", "status": 500})
        raise
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": answer_with(result, recorder)})


def wsgi(_: Any, start_response: Callable[..., Any]) -> list[bytes]:
    recorder, call = _replayed_call()
    try:
        if inspect.iscoroutinefunction(call.func):
            with _owners_lock:
                loop = _loop()
            result, error = asyncio.run_coroutine_threadsafe(
                _bounded(call, recorder), loop
            ).result()
            if error:
                raise error
        else:
            result = call()
    except Exception:
        start_response("500 Internal Server Error", [])
        raise
    start_response("200 OK", [("content-type", "application/json")])
    return [answer_with(result, recorder)]


async def _bounded(call: Any, recorder: Recorder) -> tuple[Any, BaseException | None]:
    try:
        async with asyncio.timeout(recorder.seconds_left + 1):
            return await call(), None
    except BaseException as error:  # sys.exit() would end the loop, and every other replay
        return None, error


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for all replays, since async clients stay bound to the first that they meet."""
    loop = asyncio.new_event_loop()
    detached(threading.Thread(target=loop.run_forever, name="dryrun-loop", daemon=True).start)
    return loop
