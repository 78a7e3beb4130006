"""The middleware for WSGI apps."""

import contextlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording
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
from shadow_core.caller import Caller
from shadow_core.replay import (
    GATEWAY_HEADER,
    HEADER_PREFIX,
    MAX_ENVELOPE_BYTES,
    RUN_HEADER,
    VERSION_HEADER,
)
from shadow_core.traffic import HOP_BY_HOP, Headers

Environ = dict[str, Any]
StartResponse = Callable[..., Any]


def _key(header: str) -> str:
    key = header.upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


_RUN_KEY, _GATEWAY_KEY = _key(RUN_HEADER), _key(GATEWAY_HEADER)
_HOP_BY_HOP = frozenset(map(_key, HOP_BY_HOP))
_LEFT_OUT_PREFIXES = (_key(HEADER_PREFIX), "HTTP_CONTENT_TYPE")  # some servers give that twice
_MOST_UNREAD = 2**16  # so little comes with the headers, and a server would discard it anyway


def _bytes(text: str) -> bytes:
    return text.encode("latin-1", "replace")


def _body_length(environ: Environ) -> int | None:
    """None for a chunked body."""
    if (given := environ.get("CONTENT_LENGTH") or "").isdecimal():
        return int(given)
    return None if "HTTP_TRANSFER_ENCODING" in environ else 0


def _head_of(environ: Environ) -> Head:
    fields = []
    for key, value in environ.items():
        if key.startswith("HTTP_"):
            if key in _HOP_BY_HOP or key.startswith(_LEFT_OUT_PREFIXES):
                continue
            key = key[5:]
        elif key not in ("CONTENT_TYPE", "CONTENT_LENGTH") or not value:
            continue
        fields.append((_bytes(key.lower().replace("_", "-")), _bytes(value)))
    target = _bytes(quote(environ.get("PATH_INFO") or "/", "/:@!$&'()*+,;=", "latin-1"))
    if query := environ.get("QUERY_STRING"):
        target += b"?" + _bytes(query)
    return _bytes(environ["REQUEST_METHOD"]), target, fields, _body_length(environ) != 0


def _headers_of(environ: Environ) -> dict[str, str]:
    named = ((key, value) for key, value in environ.items() if key.startswith("HTTP_"))
    return {key[5:].lower().replace("_", "-"): value for key, value in named}


def _is_refused(environ: Environ) -> bool:
    path, has_query = environ.get("PATH_INFO", ""), bool(environ.get("QUERY_STRING"))
    return refuses(environ["REQUEST_METHOD"], path, has_query, _headers_of(environ))


class WSGIMiddleware(Endpoint):
    """`Middleware` for a WSGI app, such as Flask's `app.wsgi_app` or Django's `application`."""

    _wraps_wsgi = True
    _head_of = staticmethod(_head_of)

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        base = base_of(environ.get("PATH_INFO", ""))
        if base is not None or (process.shadow and _is_refused(environ)):
            reply = refusal(503, REFUSAL) if base is None else self._serve(environ, base)
            start_response(reply.status_line, reply.headers)
            return [reply.body]
        run_id, mark = environ.pop(_RUN_KEY, None), environ.pop(_GATEWAY_KEY, "")
        is_counted = mark or run_id or COUNTED in environ
        environ[COUNTED] = True
        if live := self._begin(environ, run_id, bool(is_counted), mark):
            return _record(self.app, live, environ, start_response)
        body: Iterable[bytes] = self.app(environ, start_response)
        return body

    def _serve(self, environ: Environ, base: str) -> EndpointReply:
        headers = _headers_of(environ)
        peer = environ.get("REMOTE_ADDR") or "localhost"  # only a Unix socket has none
        if reply := self._reply(environ["REQUEST_METHOD"], environ["PATH_INFO"], headers, peer):
            return reply
        length = environ.get("CONTENT_LENGTH", "")
        if not length.isdecimal():
            return refusal(411, "a replay envelope needs a Content-Length")
        if int(length) > MAX_ENVELOPE_BYTES:
            return TOO_LARGE
        replay = self._unsealed(environ["wsgi.input"].read(int(length)))
        if isinstance(replay, EndpointReply):
            return replay
        inner = replay.recorder.request = _inner_environ(environ, base, replay)
        _run(self._app_for(replay.envelope), inner, replay)
        return replay.reply()


@contextlib.contextmanager
def _inside(recorder: Recorder) -> Iterator[None]:
    try:
        with recording(recorder):
            yield
    except Exception as error:
        note_crash(recorder, error)
        raise


def _record(app: Any, live: LiveRequest, environ: Environ, start: StartResponse) -> "_Recorded":
    """Call the app, and report what passes between it and the server to `live`."""
    address, port = environ.get("REMOTE_ADDR") or None, str(environ.get("REMOTE_PORT", ""))
    scheme = environ.get("wsgi.url_scheme", "http")
    live.recorder.run.caller = Caller(address, int(port) if port.isdecimal() else 0, scheme)
    copied = None
    if live.wants_body:
        with process.guard("recording"):
            environ["wsgi.input"] = copied = _CopiedInput(environ, live)

    def start_response(status: str, headers: Headers, *exc_info: Any, **named: Any) -> Any:
        with process.guard("recording"):
            live.start_response(int(status[:3]), ((_bytes(k), _bytes(v)) for k, v in headers))
        if live.announces_version:
            headers = [*headers, (VERSION_HEADER, live.recorder.run.version)]
        write = start(status, headers, *exc_info, **named)

        def copy_and_write(piece: bytes) -> Any:
            live.add_response(piece)
            return write(piece)

        return copy_and_write

    try:
        with _inside(live.recorder):
            # Not in a variable: an exception that the app handled can keep this frame alive,
            # and that would put off `__del__`.
            return _Recorded(app(environ, start_response), live, copied)
    except BaseException:
        with process.guard("recording"):
            live.finish()
        raise


class _Recorded:
    """A response body. A streamed one does its work as the server iterates, inside the run."""

    def __init__(self, body: Iterable[bytes], live: LiveRequest, copied: "_CopiedInput | None"):
        self._body, self._live, self._input = body, live, copied
        self._has_ended = False

    def __iter__(self) -> Iterator[bytes]:
        live = self._live
        with _inside(live.recorder):
            chunks = iter(self._body)
        while True:
            with _inside(live.recorder):
                chunk = next(chunks, None)
            if chunk is None:
                live.end_response()
                return
            live.add_response(chunk)
            yield chunk

    def close(self) -> None:
        try:
            with _inside(self._live.recorder):
                _close(self._body)
        finally:
            self._end()

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            with process.guard("recording"):
                if self._input is not None and self._live.takes_unread_body:
                    self._input.take_unread()
                self._live.finish()

    __del__ = _end  # uvicorn's and Starlette's WSGI adapters never call `close`


class _CopiedInput:
    """The request's body, copied as the app reads it."""

    def __init__(self, environ: Environ, live: LiveRequest) -> None:
        self._stream, self._live = environ["wsgi.input"], live
        self._left = _body_length(environ)  # None while a chunked body goes on
        self._is_sent = "HTTP_EXPECT" not in environ  # or else the client waits to be asked

    def take_unread(self) -> None:
        """The app may have ignored the body, which a candidate may not. Take it if it is small."""
        live = self._live
        is_wanted = live.wants_body and live.has_response and (live.recorder.run.status or 0) < 400
        if is_wanted and self._is_sent and self._left and self._left <= _MOST_UNREAD:
            with contextlib.suppress(Exception):  # each server has its own for a client that left
                self.read(self._left)

    def _copied(self, piece: bytes, is_end: bool) -> bytes:
        if self._left != 0:
            if self._left is not None:
                self._left = max(0, self._left - len(piece))
            elif is_end:
                self._left = 0
            self._live.add_request(piece, self._left == 0)
        return piece

    def read(self, *size: int | None) -> bytes:
        piece, asked = self._stream.read(*size), next(iter(size), None)
        return self._copied(piece, asked is None or asked < 0 or (asked > 0 and not piece))

    def readinto(self, buffer: Any) -> int:
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readline(self, *size: int) -> bytes:
        line = self._stream.readline(*size)
        return self._copied(line, not line)

    def readlines(self, *_: int) -> list[bytes]:
        return list(self)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _close(body: Any) -> None:
    if hasattr(body, "close"):
        body.close()


def _inner_environ(outer: Environ, base: str, replay: Replay) -> Environ:
    request = replay.envelope.request
    path, query = replay.path_and_query()
    # The envelope's own headers go, and so do the server's socket and file shortcuts.
    stale = ("HTTP_", "CONTENT_", "RAW_URI", "REQUEST_URI", "wsgi.file_wrapper")
    inner = {k: v for k, v in outer.items() if not k.startswith(stale) and ".socket" not in k}
    inner |= {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": base + unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "wsgi.input": io.BytesIO(request.body),
    }
    if caller := replay.envelope.caller:
        inner["REMOTE_ADDR"], inner["REMOTE_PORT"] = caller.address or "", str(caller.port)
        inner["wsgi.url_scheme"] = caller.scheme
    for name, value in replay.request_headers(outer.get("HTTP_HOST")):
        if "_" not in name:  # servers drop these, since they could pose as another header
            key, separator = _key(name), "; " if name == "cookie" else ","
            inner[key] = inner[key] + separator + value if key in inner else value
    return inner


def _run(app: Any, environ: Environ, replay: Replay) -> None:
    """In a thread of its own, so that the reply can leave at the deadline whatever it does."""
    recorder = replay.recorder

    def start_response(status: str, headers: Headers, exc_info: Any = None) -> Any:
        replay.start_response(int(status[:3]), headers)
        return replay.add_body

    def call() -> None:
        try:
            with recording(recorder):
                body = app(environ, start_response)
                try:
                    for chunk in body:
                        replay.add_body(chunk)
                    recorder.responded()
                finally:
                    _close(body)
        except BaseException as error:
            note_crash(recorder, error)
        else:
            replay.app_returned(recorder.run.status is not None)

    thread = threading.Thread(target=call, name="dryrun-replay", daemon=True)
    thread.start()
    thread.join(min(recorder.seconds_left, threading.TIMEOUT_MAX))
    if thread.is_alive():
        recorder.time_out()
    released = threading.Event()
    if recorder.when_released(released.set) and not released.wait(replay.hold_seconds):
        replay.give_up_holds()
