import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import quote, unquote

from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, current_run, recording
from dryrun.serve._endpoint import (
    COUNTED,
    TOO_LARGE,
    Endpoint,
    EndpointReply,
    Replay,
    base_of,
    note_crash,
    refusal,
)
from dryrun.serve._exporter import exporter
from shadow_core.caller import Caller
from shadow_core.errors import RecordError
from shadow_core.replay import (
    GATEWAY_HEADER,
    MAX_ENVELOPE_BYTES,
    RUN_HEADER,
    VERSION_HEADER,
    Envelope,
)
from shadow_core.traffic import Headers

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_RUN_HEADER = RUN_HEADER.encode()
_MARKS = frozenset([_RUN_HEADER, GATEWAY_HEADER.encode()])
_running: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


def _as_text(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def _as_bytes(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(k.encode("latin-1", "replace"), v.encode("latin-1", "replace")) for k, v in headers]


def _ends_response(message: Message) -> bool:
    return message["type"] == "http.response.body" and not message.get("more_body")


class Middleware(Endpoint):
    """Wraps an ASGI app. Put it outermost, so that the app's auth sees a replayed request.

    In a live process it records the requests that the gateway samples. In a shadow process it
    takes replays. For a WSGI app, use `WSGIMiddleware`.
    """

    _wraps_wsgi = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, self._flushing(send))
        elif scope["type"] != "http":
            if not _take_marks(scope)[1] and self._tap and scope["type"] == "websocket":
                self._sender.started()
                self._sender.skip("websocket")
            await self.app(scope, receive, send)
        elif (base := base_of(scope["path"])) is not None:
            reply = await self._serve(scope, receive, base)
            headers = _as_bytes(reply.headers)
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            await send({"type": "http.response.body", "body": reply.body})
        elif recorder := self._live_recorder((marks := _take_marks(scope))[0]):
            await self._record(recorder, scope, receive, send)
        elif self._tap and not marks[1] and (tap := self._mirrored(scope, receive, send)):
            await self._capture(tap, scope)
        elif (leaked := current_run.get()) and leaked.closed:
            # A server may start a request in the context of the one before it.
            with recording(None):
                await self.app(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _record(
        self, recorder: Recorder, scope: Message, receive: Receive, send: Send
    ) -> None:
        async def watch(message: Message) -> None:
            if message["type"] == "http.response.start":
                recorder.run.status = int(message["status"])
                version = _as_bytes([(VERSION_HEADER, self._version)])
                message = {**message, "headers": [*message.get("headers", ()), *version]}
            elif _ends_response(message):
                recorder.responded()
            await send(message)

        _note_caller(recorder, scope)
        try:
            with recording(recorder):
                await self.app(scope, receive, watch)
            if process.has_entries:
                await _let_tasks_begin()
        except Exception as error:
            note_crash(recorder, error)
            raise
        finally:
            with process.guard("exporter"):
                exporter.finish(recorder)

    async def _capture(self, tap: Any, scope: Message) -> None:
        recorder = tap.capture.recorder
        _note_caller(recorder, scope)
        try:
            with recording(recorder):
                await self.app(scope, tap.receive, tap.send)
            if process.has_entries:
                await _let_tasks_begin()
        except Exception as error:
            note_crash(recorder, error)
            raise
        finally:
            try:
                tap.finish()
            except Exception:
                process.fault("mirror")

    def _flushing(self, send: Send) -> Send:
        """uvicorn ends by raising SIGTERM again, so exit handlers never run."""
        if self._tap:
            with process.guard("mirror"):
                self._sender.started()

        async def flush_first(message: Message) -> None:
            if message["type"].startswith("lifespan.shutdown"):
                with process.guard("exporter"):
                    mirror = sys.modules.get("dryrun.serve._mirror_sender")
                    await asyncio.to_thread(mirror.sender.flush if mirror else exporter.flush)
            await send(message)

        return flush_first

    async def _serve(self, scope: Message, receive: Receive, base: str) -> EndpointReply:
        headers = dict(_as_text(scope["headers"]))
        # Only a Unix socket has no peer address.
        peer = (scope.get("client") or ("",))[0] or "localhost"
        if reply := self._reply(scope["method"], scope["path"], headers, peer):
            return reply
        sealed, more = bytearray(), True
        while more:
            message = await receive()
            sealed += message.get("body", b"")
            more = message.get("more_body", False)
            if len(sealed) > MAX_ENVELOPE_BYTES:
                return TOO_LARGE
        try:
            envelope = Envelope.unseal(bytes(sealed))
        except RecordError as error:
            return refusal(400, str(error))
        replay = Replay(envelope, self._recorder(envelope.id, envelope))
        inner = _inner_scope(scope, base, replay, headers.get("host"))
        replay.recorder.scratch["request"] = inner
        await _run(self._app_for(envelope), inner, replay, receive)
        return replay.reply()


def _take_marks(scope: Message) -> tuple[str | None, bool]:
    """The run's id, and whether a gateway has counted the request.

    The app never sees them, so it cannot pass them on to a second agent or a second middleware.
    """
    for name, _ in scope.get("headers", ()):
        if name in _MARKS:
            run_id = dict(scope["headers"]).get(_RUN_HEADER)
            scope["headers"] = [header for header in scope["headers"] if header[0] not in _MARKS]
            scope[COUNTED] = True
            return run_id and str(run_id, "latin-1"), True
    is_counted = COUNTED in scope
    scope[COUNTED] = True
    return None, is_counted


def _note_caller(recorder: Recorder, scope: Message) -> None:
    address, port = scope.get("client") or (None, 0)
    recorder.run.caller = Caller(address, port or 0, scope.get("scheme", "http"))
    recorder.scratch["request"] = scope
    scope.setdefault("state", {})


async def _let_tasks_begin() -> None:
    """An entry that the app has just started as a task must be in this run, and not by luck."""
    for _ in range(2):
        await asyncio.sleep(0)


def _inner_scope(outer: Message, base: str, replay: Replay, host: str | None) -> Message:
    request = replay.envelope.request
    path, query = replay.path_and_query()
    seen: Message = {}
    if caller := replay.envelope.caller:
        client = (caller.address, caller.port) if caller.address else None
        seen = {"client": client, "scheme": caller.scheme}
    return {
        **outer,
        **seen,
        "state": dict(outer.get("state", ())),
        "method": request.method,
        "path": base + unquote(path),
        "raw_path": (quote(base) + path).encode("latin-1", "replace"),
        "query_string": query.encode("latin-1", "replace"),
        "headers": _as_bytes(replay.request_headers(host)),
        "extensions": {},  # the server's, such as sending a file by its path, are not on offer
    }


async def _run(app: Any, scope: Message, replay: Replay, from_worker: Receive) -> None:
    recorder = replay.recorder
    unread = [{"type": "http.request", "body": replay.envelope.request.body, "more_body": False}]
    responded = asyncio.Event()

    async def receive() -> Message:
        if unread:
            return unread.pop()
        await responded.wait()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            replay.start_response(int(message["status"]), _as_text(message.get("headers", ())))
        elif message["type"] == "http.response.body":
            replay.add_body(message.get("body", b""))
        if _ends_response(message):
            recorder.responded()
            responded.set()
        else:
            await asyncio.sleep(0)  # an endless stream must not starve the other replays

    async def call() -> None:
        try:
            with recording(recorder):
                await app(scope, receive, send)
            if process.has_entries:
                await _let_tasks_begin()
        except BaseException as error:  # sys.exit() too is this replay's crash, not the server's
            note_crash(recorder, error)
        else:
            replay.app_returned(responded.is_set())

    task = asyncio.create_task(call())
    _running.add(task)
    task.add_done_callback(_running.discard)
    worker_left = asyncio.create_task(_disconnect(from_worker))
    try:
        await asyncio.wait(
            (task, worker_left), timeout=recorder.seconds_left, return_when=asyncio.FIRST_COMPLETED
        )
        if task.done():
            await _wait_for_holds(replay)
    finally:
        worker_left.cancel()
        if not task.done():
            recorder.time_out()
            # It is not awaited: a sync tool in a thread would keep it, and the reply, waiting.
            task.cancel()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        # Some in-process clients repeat the request instead of waiting.
        await asyncio.sleep(1)


async def _wait_for_holds(replay: Replay) -> None:
    loop, released = asyncio.get_running_loop(), asyncio.Event()
    if replay.recorder.when_released(lambda: loop.call_soon_threadsafe(released.set)):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(released.wait(), replay.hold_seconds)
            return
        replay.give_up_holds()
