"""The middleware for ASGI apps."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import quote, unquote

from dryrun.runtime._process import process
from dryrun.runtime._recorder import current_run, recording
from dryrun.runtime._unfinished import note_tasks
from dryrun.serve._endpoint import (
    COUNTED,
    TOO_LARGE,
    Endpoint,
    EndpointReply,
    Head,
    Replay,
    base_of,
    refusal,
)
from dryrun.serve._health import REFUSAL, refuses
from dryrun.serve._live import LiveRequest, note_crash
from dryrun.serve._sender import flush_all
from shadow_core.caller import Caller
from shadow_core.replay import (
    GATEWAY_HEADER,
    HEADER_PREFIX,
    MAX_ENVELOPE_BYTES,
    RUN_HEADER,
    VERSION_HEADER,
)
from shadow_core.traffic import HOP_BY_HOP, Headers

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_RUN_HEADER, _GATEWAY_HEADER = RUN_HEADER.encode(), GATEWAY_HEADER.encode()
_MARKS = frozenset([_RUN_HEADER, _GATEWAY_HEADER])
_OWN_PREFIX = HEADER_PREFIX.encode()
_HOP_BY_HOP = frozenset(name.encode() for name in HOP_BY_HOP)
_running: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


def _as_text(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def _as_bytes(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(k.encode("latin-1", "replace"), v.encode("latin-1", "replace")) for k, v in headers]


def _head_of(scope: Message) -> Head:
    fields = []
    # From HTTP/2 on, a body needs no header to announce it.
    has_body = scope.get("http_version", "1.1") not in ("1.0", "1.1")
    has_body = has_body and scope["method"] not in ("GET", "HEAD")
    for field in scope["headers"]:
        name = field[0]
        if name in _HOP_BY_HOP:
            has_body |= name == b"transfer-encoding"
        elif not name.startswith(_OWN_PREFIX):
            fields.append(field)
            if name == b"content-length":
                has_body = field[1] != b"0"
    path = (scope.get("raw_path") or quote(scope["path"]).encode()).partition(b"?")[0]
    if root := scope.get("root_path"):  # a shadow process has one of its own
        rest = path.removeprefix(quote(root).encode())
        path = rest if rest.startswith(b"/") else path
    target = path + b"?" + query if (query := scope.get("query_string")) else path
    return scope["method"].encode(), target, fields, has_body


def _is_refused(scope: Message) -> bool:
    if scope["type"] == "http" and base_of(scope["path"]) is not None:
        return False
    path = scope.get("path", "").removeprefix(scope.get("root_path") or "")
    headers = dict(_as_text(scope.get("headers", ())))
    return refuses(scope.get("method", ""), path, bool(scope.get("query_string")), headers)


async def _send_reply(reply: EndpointReply, send: Send) -> None:
    headers = _as_bytes(reply.headers)
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})


class Middleware(Endpoint):
    """Wraps an ASGI app. Put it outermost, so that the app's auth sees a replayed request.

    In a live process it records the requests that are sampled. In a shadow process it takes
    replays and health checks, and refuses users. For a WSGI app, use `WSGIMiddleware`.
    """

    _wraps_wsgi = False
    _head_of = staticmethod(_head_of)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, self._flushing(send))
        elif process.shadow and _is_refused(scope):
            if scope["type"] == "http":
                await _send_reply(refusal(503, REFUSAL), send)
            else:
                await send({"type": "websocket.close", "code": 1013, "reason": REFUSAL})
        elif scope["type"] != "http":
            if not _take_marks(scope)[1] and self._sender and scope["type"] == "websocket":
                self._sender.start()
                self._sender.skip("websocket")
            await self.app(scope, receive, send)
        elif (base := base_of(scope["path"])) is not None:
            await _send_reply(await self._serve(scope, receive, base), send)
        elif live := self._begin(scope, *_take_marks(scope)):
            await _Tap(live, scope, receive, send).run(self.app)
        elif (leaked := current_run.get()) and leaked.closed:
            # A server may start a request in the context of the one before it.
            with recording(None):
                await self.app(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _flushing(self, send: Send) -> Send:
        """uvicorn ends by raising SIGTERM again, so exit handlers never run."""
        if self._sender:
            with process.guard("mirror"):
                self._sender.start()

        async def flush_first(message: Message) -> None:
            if message["type"].startswith("lifespan.shutdown"):
                with process.guard("exporter"):
                    await asyncio.to_thread(flush_all)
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
        if isinstance(replay := self._unsealed(bytes(sealed)), EndpointReply):
            return replay
        inner = _inner_scope(scope, base, replay, headers.get("host"))
        replay.recorder.request = inner
        await _run(self._app_for(replay.envelope), inner, replay, receive)
        return replay.reply()


class _Tap:
    """Stands between the server and the app, and reports what passes to a `LiveRequest`."""

    __slots__ = ("_early", "_is_reading", "_live", "_receive", "_scope", "_send")

    def __init__(self, live: LiveRequest, scope: Message, receive: Receive, send: Send) -> None:
        self._live, self._scope, self._receive, self._send = live, scope, receive, send
        self._is_reading = False  # the app has asked for the body
        self._early: Message | None = None  # taken from the server before the app asked

    async def run(self, app: Any) -> None:
        live, scope = self._live, self._scope
        address, port = scope.get("client") or (None, 0)
        live.recorder.run.caller = Caller(address, port or 0, scope.get("scheme", "http"))
        scope.setdefault("state", {})
        try:
            with recording(live.recorder):
                await app(scope, self.receive if live.wants_body else self._receive, self.send)
            if process.has_entries:
                await _let_tasks_begin()
        except Exception as error:
            note_crash(live.recorder, error)
            raise
        finally:
            try:
                live.finish()
            except Exception:
                process.fault("recording")

    async def receive(self) -> Message:
        if message := self._early:
            self._early = None
            return message
        self._is_reading = True
        return self._copied(await self._receive())

    def _copied(self, message: Message) -> Message:
        if message["type"] == "http.request":
            self._live.add_request(message.get("body", b""), not message.get("more_body"))
        return message

    async def send(self, message: Message) -> None:
        live, kind = self._live, message["type"]
        if kind == "http.response.start":
            headers = message.get("headers", ())
            if live.announces_version:
                version = _as_bytes([(VERSION_HEADER, live.recorder.run.version)])
                message = {**message, "headers": [*headers, *version]}
            elif not isinstance(headers, list | tuple):  # it can be read only once
                message = {**message, "headers": list(headers)}
            live.start_response(int(message["status"]), message.get("headers", ()))
        elif kind == "http.response.body":
            live.add_response(message.get("body", b""))
            if not message.get("more_body"):
                live.end_response()
                if live.wants_body and live.takes_unread_body and not self._is_reading:
                    self._take_arrived_body()
        elif kind in ("http.response.pathsend", "http.response.zerocopysend"):
            live.abandon("excluded")  # a file, which the server sends by itself
        await self._send(message)

    def _take_arrived_body(self) -> None:
        """The app ignored the body, which a candidate may not. Take it if that needs no wait."""
        if any(name == b"expect" for name, _ in self._scope["headers"]):
            return  # reading would ask the client to send it
        reading = self._receive().__await__()
        try:
            next(reading)
        except StopIteration as done:
            self._early = self._copied(done.value)
        except Exception:
            return
        else:
            reading.close()


def _take_marks(scope: Message) -> tuple[str | None, bool, str]:
    """The run's id, whether a gateway has counted the request, and what else it said.

    The app never sees them, so it cannot pass them on to a second agent or a second middleware.
    """
    for name, _ in scope.get("headers", ()):
        if name in _MARKS:
            given = dict(scope["headers"])
            run_id, mark = given.get(_RUN_HEADER), given.get(_GATEWAY_HEADER, b"")
            scope["headers"] = [header for header in scope["headers"] if header[0] not in _MARKS]
            scope[COUNTED] = True
            return run_id and str(run_id, "latin-1"), True, str(mark, "latin-1")
    is_counted = COUNTED in scope
    scope[COUNTED] = True
    return None, is_counted, ""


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
        if message["type"] == "http.response.body" and not message.get("more_body"):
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

    if replay.envelope.serves_user:
        note_tasks()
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
