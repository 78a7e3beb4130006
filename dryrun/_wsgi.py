import contextlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from dryrun._endpoint import (
    TOO_LARGE,
    Endpoint,
    EndpointReply,
    Replay,
    base_of,
    note_crash,
    refusal,
)
from dryrun._exporter import exporter
from dryrun._process import process
from dryrun._recorder import Recorder, recording
from shadow_core.errors import RecordError
from shadow_core.replay import MAX_ENVELOPE_BYTES, RUN_HEADER, VERSION_HEADER, Envelope
from shadow_core.traffic import Headers

Environ = dict[str, Any]
StartResponse = Callable[..., Any]


def _key(header: str) -> str:
    key = header.upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


_RUN_KEY = _key(RUN_HEADER)


class WSGIMiddleware(Endpoint):
    """`Middleware` for a WSGI app, such as Flask's `app.wsgi_app` or Django's `application`."""

    _wraps_wsgi = True

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if (base := base_of(environ.get("PATH_INFO", ""))) is not None:
            reply = self._serve(environ, base)
            start_response(reply.status_line, reply.headers)
            return [reply.body]
        if recorder := self._live_recorder(environ.pop(_RUN_KEY, None)):
            return self._record(recorder, environ, start_response)
        body: Iterable[bytes] = self.app(environ, start_response)
        return body

    def _record(self, recorder: Recorder, environ: Environ, start: StartResponse) -> "_Recorded":
        def watch(status: str, headers: Headers, *exc_info: Any, **named: Any) -> Any:
            with process.guard("recording"):
                recorder.run.status = int(status[:3])
            return start(status, [*headers, (VERSION_HEADER, self._version)], *exc_info, **named)

        try:
            with _inside(recorder):
                return _Recorded(self.app(environ, watch), recorder)
        except BaseException:
            _finish(recorder)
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
        _run(self.app, _inner_environ(environ, base, replay), replay)
        return replay.reply()


@contextlib.contextmanager
def _inside(recorder: Recorder) -> Iterator[None]:
    try:
        with recording(recorder):
            yield
    except Exception as error:
        note_crash(recorder, error)
        raise


def _finish(recorder: Recorder) -> None:
    with process.guard("exporter"):
        exporter.finish(recorder)


class _Recorded:
    """A response body. A streamed one does its work as the server iterates, inside the run."""

    def __init__(self, body: Iterable[bytes], recorder: Recorder) -> None:
        self._body, self._recorder = body, recorder

    def __iter__(self) -> Iterator[bytes]:
        with _inside(self._recorder):
            chunks = iter(self._body)
        while True:
            with _inside(self._recorder):
                chunk = next(chunks, None)
            if chunk is None:
                self._recorder.responded()
                return
            yield chunk

    def close(self) -> None:
        try:
            with _inside(self._recorder):
                _close(self._body)
        finally:
            _finish(self._recorder)


def _close(body: Any) -> None:
    if hasattr(body, "close"):
        body.close()


def _inner_environ(outer: Environ, base: str, replay: Replay) -> Environ:
    request = replay.envelope.request
    path, _, query = request.target.partition("?")
    # The envelope's own headers go, and so do the server's socket and file shortcuts.
    stale = ("HTTP_", "CONTENT_", "RAW_URI", "REQUEST_URI", "wsgi.file_wrapper")
    inner = {k: v for k, v in outer.items() if not k.startswith(stale) and ".socket" not in k}
    inner |= {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": base + unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "wsgi.input": io.BytesIO(request.body),
    }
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
