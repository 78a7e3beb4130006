import contextlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording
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

Environ = dict[str, Any]
StartResponse = Callable[..., Any]


def _key(header: str) -> str:
    key = header.upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


_RUN_KEY, _GATEWAY_KEY = _key(RUN_HEADER), _key(GATEWAY_HEADER)


class WSGIMiddleware(Endpoint):
    """`Middleware` for a WSGI app, such as Flask's `app.wsgi_app` or Django's `application`."""

    _wraps_wsgi = True

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if (base := base_of(environ.get("PATH_INFO", ""))) is not None:
            reply = self._serve(environ, base)
            start_response(reply.status_line, reply.headers)
            return [reply.body]
        run_id = environ.pop(_RUN_KEY, None)
        is_counted = environ.pop(_GATEWAY_KEY, None) or run_id or COUNTED in environ
        environ[COUNTED] = True
        if recorder := self._live_recorder(run_id):
            return self._record(recorder, environ, start_response)
        if self._tap and not is_counted and (tap := self._mirrored(environ)):
            return self._capture(tap, environ, start_response)
        body: Iterable[bytes] = self.app(environ, start_response)
        return body

    def _record(self, recorder: Recorder, environ: Environ, start: StartResponse) -> "_Recorded":
        def watch(status: str, headers: Headers, *exc_info: Any, **named: Any) -> Any:
            with process.guard("recording"):
                recorder.run.status = int(status[:3])
            return start(status, [*headers, (VERSION_HEADER, self._version)], *exc_info, **named)

        return self._watched(environ, watch, recorder, None)

    def _capture(self, tap: Any, environ: Environ, start: StartResponse) -> "_Recorded":
        def watch(status: str, headers: Headers, *exc_info: Any, **named: Any) -> Any:
            with process.guard("mirror"):
                tap.respond(status, headers)
            return tap.writer(start(status, headers, *exc_info, **named))

        return self._watched(environ, watch, tap.capture.recorder, tap)

    def _watched(
        self, environ: Environ, start: StartResponse, recorder: Recorder, tap: Any
    ) -> "_Recorded":
        address, port = environ.get("REMOTE_ADDR") or None, str(environ.get("REMOTE_PORT", ""))
        scheme = environ.get("wsgi.url_scheme", "http")
        recorder.run.caller = Caller(address, int(port) if port.isdecimal() else 0, scheme)
        recorder.scratch["request"] = environ
        try:
            with _inside(recorder):
                return _Recorded(self.app(environ, start), recorder, tap)
        except BaseException:
            _finish(recorder, tap)
            raise

    def _serve(self, environ: Environ, base: str) -> EndpointReply:
        headers = {
            key[5:].lower().replace("_", "-"): value
            for key, value in environ.items()
            if key.startswith("HTTP_")
        }
        peer = environ.get("REMOTE_ADDR") or "localhost"  # only a Unix socket has none
        if reply := self._reply(environ["REQUEST_METHOD"], environ["PATH_INFO"], headers, peer):
            return reply
        length = environ.get("CONTENT_LENGTH", "")
        if not length.isdecimal():
            return refusal(411, "a replay envelope needs a Content-Length")
        if int(length) > MAX_ENVELOPE_BYTES:
            return TOO_LARGE
        try:
            envelope = Envelope.unseal(environ["wsgi.input"].read(int(length)))
        except RecordError as error:
            return refusal(400, str(error))
        replay = Replay(envelope, self._recorder(envelope.id, envelope))
        inner = replay.recorder.scratch["request"] = _inner_environ(environ, base, replay)
        _run(self._app_for(envelope), inner, replay)
        return replay.reply()


@contextlib.contextmanager
def _inside(recorder: Recorder) -> Iterator[None]:
    try:
        with recording(recorder):
            yield
    except Exception as error:
        note_crash(recorder, error)
        raise


def _finish(recorder: Recorder, tap: Any) -> None:
    with process.guard("exporter"):
        if tap:
            tap.finish()
        else:
            exporter.finish(recorder)


class _Recorded:
    """A response body. A streamed one does its work as the server iterates, inside the run."""

    def __init__(self, body: Iterable[bytes], recorder: Recorder, tap: Any) -> None:
        self._body, self._recorder, self._tap = body, recorder, tap
        self._has_ended = False

    def __iter__(self) -> Iterator[bytes]:
        with _inside(self._recorder):
            chunks = iter(self._body)
        while True:
            with _inside(self._recorder):
                chunk = next(chunks, None)
            if chunk is None:
                self._recorder.responded()
                if self._tap:
                    self._tap.has_response = True
                return
            if self._tap:
                self._tap.capture.add_response(chunk)
            yield chunk

    def close(self) -> None:
        try:
            with _inside(self._recorder):
                _close(self._body)
        finally:
            self._end()

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            _finish(self._recorder, self._tap)

    __del__ = _end  # uvicorn's and Starlette's WSGI adapters never call `close`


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
