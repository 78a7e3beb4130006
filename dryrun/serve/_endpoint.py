"""What the ASGI and WSGI middlewares share: what to record, who may ask, and a replay's record."""

import functools
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from urllib.parse import parse_qsl, urlencode

from dryrun.runtime import _threads
from dryrun.runtime._code import tool_code
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._fingerprint import fingerprint
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from dryrun.runtime._unfinished import Work
from dryrun.serve._exporter import exporter
from dryrun.serve._handshake import handshake_of
from dryrun.serve._live import Field, GatewayRequest, LiveRequest
from shadow_core.errors import ConfigError, RecordError
from shadow_core.replay import (
    CODE_PATH,
    ENTRY_PATH,
    HEADER_PREFIX,
    MAX_ENVELOPE_BYTES,
    MODE_HEADER,
    PATH_PREFIX,
    REPLAY_PATH,
    TOKEN_HEADER,
    Envelope,
    Replayed,
    Sources,
)
from shadow_core.tokens import matches
from shadow_core.traffic import Headers, Response, is_loopback

if TYPE_CHECKING:
    from dryrun.serve._mirror_sender import CaptureSender

Head = tuple[bytes, bytes, list[Field], bool]  # method, target, headers, whether a body follows

COUNTED = "shadowlane.counted"  # in a scope or an environ, for a second middleware further in
_RUN_ID = re.compile(r"[!-~]{1,128}")
_RELAYED = ("forwarded", "x-forwarded-for", "x-real-ip", "origin")  # by a proxy, or a browser
_FRAMING = ("content-length", "transfer-encoding", "connection", "expect")


class EndpointReply(NamedTuple):
    status: int
    body: bytes

    @property
    def headers(self) -> Headers:
        return [
            ("content-type", "application/json"),
            ("content-length", str(len(self.body))),
            ("cache-control", "no-store"),
            (MODE_HEADER, process.settings.mode),
        ]

    @property
    def status_line(self) -> str:
        return f"{self.status} {HTTPStatus(self.status).phrase}"


def refusal(status: int, reason: str) -> EndpointReply:
    return EndpointReply(status, json.dumps({"error": reason}).encode())


TOO_LARGE = refusal(413, f"a replay envelope may have up to {MAX_ENVELOPE_BYTES} bytes")


def base_of(path: str) -> str | None:
    """What comes before PATH_PREFIX, as when the agent's URL has a path. None for other paths."""
    position = (path + "/").find(PATH_PREFIX + "/")
    return None if position < 0 else path[:position]


def _announced_hosts() -> list[str]:
    """Where the command line says to listen: a middleware is never told before a request."""
    hosts = [os.environ.get(name, "") for name in ("UVICORN_HOST", "FLASK_RUN_HOST")]
    line = " ".join(sys.argv[1:])
    hosts += re.findall(r"(?:^| )--host[ =](\S+)", line)
    binds = re.findall(r"(?:^| )(?:--bind|-b|--listen|runserver)[ =](\S*):\d+(?= |$)", line)
    return [host for host in hosts if host] + [host or "0.0.0.0" for host in binds]


def _is_wsgi(app: Any) -> bool:
    """Only for the frameworks that can be told for sure."""
    owner = type(getattr(app, "__self__", app))
    return any(cls.__name__ in ("Flask", "WSGIHandler") for cls in owner.__mro__)


class Endpoint:
    """The base of both middlewares."""

    _wraps_wsgi: ClassVar[bool]
    _head_of: Callable[[Any], Head]  # given a scope or an environ

    def __init__(self, app: Any) -> None:
        if _is_wsgi(app) and not self._wraps_wsgi:
            raise TypeError("this is a WSGI app: wrap it in dryrun.WSGIMiddleware")
        if self._wraps_wsgi and inspect.iscoroutinefunction(type(app).__call__):
            raise TypeError("this is an ASGI app: wrap it in dryrun.Middleware")
        self.app = app
        settings = process.settings
        if settings.hub and not process.shadow:
            with process.guard("exporter"):
                exporter.prepare()
        if process.shadow and not settings.token:
            for host in _announced_hosts():
                if not is_loopback(host.strip("[]")):
                    raise ConfigError(
                        f"a shadow process that listens on {host} needs SHADOWLANE_TOKEN: "
                        "without one, anyone could replay requests on it"
                    )
        self._build = "unknown"
        entry_module = sys._getframe(1).f_globals.get("__name__", "")
        with process.guard("fingerprint"):
            self._build = fingerprint(entry_module)
        tool_code.start(entry_module)
        self._version = settings.version or self._build
        _threads.install()
        self._sender: CaptureSender | None = None  # if it mirrors by itself
        if settings.mirrors:
            with process.guard("mirror"):
                self._prepare_mirror()

    def _prepare_mirror(self) -> None:
        from dryrun.serve._mirror import begin
        from dryrun.serve._mirror_sender import sender

        sender.prepare()
        sender.describe = functools.partial(handshake_of, self._version, self._build)
        self._begin_capture, self._sender = begin, sender

    def _begin(
        self, request: Any, run_id: str | None, is_counted: bool, gateway_mark: str
    ) -> LiveRequest | None:
        """Start to record a user's request, if a gateway or the mirror's rules sample it."""
        live: LiveRequest | None = None
        if run_id and not process.shadow and _RUN_ID.fullmatch(run_id):
            with process.guard("recording"):
                live = GatewayRequest(Recorder(run_id), self._head_of(request), gateway_mark)
        elif self._sender and not is_counted:
            try:
                live = self._begin_capture(*self._head_of(request))
            except Exception:
                process.fault("mirror")
                self._sender.skip("mirror_error")
        if live:
            live.recorder.run.version, live.recorder.run.build = self._version, self._build
            live.recorder.request = request
        return live

    def _app_for(self, envelope: Envelope) -> Any:
        if not envelope.request.target.startswith(ENTRY_PATH):
            return self.app
        from dryrun.serve import _entry_replays

        return _entry_replays.wsgi if self._wraps_wsgi else _entry_replays.asgi

    def __getattr__(self, name: str) -> Any:
        # So that `app = dryrun.Middleware(app)` may come before the routes.
        if name == "app" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.app, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # And so that `app.secret_key = ...` is not silently lost on the wrapper.
        if name != "app" and not name.startswith("_") and hasattr(self.app, name):
            setattr(self.app, name, value)
        else:
            super().__setattr__(name, value)

    def _unsealed(self, sealed: bytes) -> "Replay | EndpointReply":
        try:
            envelope = Envelope.unseal(sealed)
        except RecordError as error:
            return refusal(400, str(error))
        recorder = Recorder(envelope.id, envelope)
        recorder.run.version, recorder.run.build = self._version, self._build
        if envelope.memory is not None:
            from dryrun.serve._carried import begin_with

            try:
                begin_with(recorder, envelope.memory)
            except Exception as error:
                recorder.stop("crash", f"what the earlier replay saved cannot be read: {error!r}")
        process.note_replay()
        return Replay(envelope, recorder)

    def _reply(
        self, method: str, path: str, headers: Mapping[str, str], peer: str
    ) -> EndpointReply | None:
        """The reply to a request under PATH_PREFIX, or None if it is a replay to go ahead with."""
        if token := process.settings.token:
            if not matches(headers.get(TOKEN_HEADER), token):
                return refusal(401, f"{TOKEN_HEADER} must hold this agent's SHADOWLANE_TOKEN")
        elif not is_loopback(peer.strip("[]")) or any(name in headers for name in _RELAYED):
            return refusal(403, "without SHADOWLANE_TOKEN this agent answers only on loopback")
        if method == "GET" and path.endswith(CODE_PATH):
            return EndpointReply(200, Sources(tool_code.sources).to_json())
        if not path.endswith(REPLAY_PATH):
            return refusal(404, f"only {REPLAY_PATH} is served here")
        if method == "GET":
            return EndpointReply(200, handshake_of(self._version, self._build).to_json())
        if method != "POST":
            return refusal(405, "GET is the handshake and POST is a replay")
        if not process.shadow:
            return refusal(409, "this agent is live: replays need SHADOWLANE_MODE=shadow")
        return None


class Replay:
    """One envelope on its way through the app."""

    def __init__(self, envelope: Envelope, recorder: Recorder) -> None:
        self.envelope, self.recorder = envelope, recorder
        self._response: Response | None = None
        self._body = bytearray()

    def _placeholders(self, wanted: str) -> Headers:
        given = self.envelope.caller.placeholders if self.envelope.caller else []
        return [(name, text) for place, name, text in given if place == wanted]

    def path_and_query(self) -> tuple[str, str]:
        path, _, query = self.envelope.request.target.partition("?")
        if wanted := self._placeholders("query"):
            sent = dict(parse_qsl(query))
            added = urlencode([pair for pair in wanted if pair[0] not in sent])
            query = "&".join(filter(None, (query, added)))
        return path, query

    def request_headers(self, host: str | None) -> Headers:
        request = self.envelope.request
        lowered = [(name.lower(), value) for name, value in request.headers]
        kept = [(k, v) for k, v in lowered if k not in _FRAMING and not k.startswith(HEADER_PREFIX)]
        if host and all(name != "host" for name, _ in kept):
            kept.append(("host", host))
        sent = dict(kept)
        kept += [pair for pair in self._placeholders("header") if pair[0] not in sent]
        if "cookie" not in sent and (cookies := self._placeholders("cookie")):
            kept.append(("cookie", "; ".join(map("=".join, cookies))))
        if request.body or request.method not in ("GET", "HEAD"):
            kept.append(("content-length", str(len(request.body))))
        return kept

    def start_response(self, status: int, headers: Headers) -> None:
        self.recorder.check()
        self._response = Response(status, [(name.lower(), value) for name, value in headers])
        self.recorder.run.status = status

    def add_body(self, chunk: bytes) -> None:
        self.recorder.check()
        room = self.envelope.max_response_bytes - len(self._body)
        self._body += chunk[:room]
        if len(chunk) > room:
            message = f"the response is larger than {self.envelope.max_response_bytes} bytes"
            self.recorder.hit("max_response_bytes")
            self.recorder.stop("crash", message)
            raise RunStopped(message)

    def app_returned(self, complete: bool) -> None:
        # An app that blocks its event loop cannot be interrupted, but it is late all the same.
        if self.recorder.seconds_left <= 0:
            self.recorder.time_out()
        elif not complete:
            self.recorder.fail("crash", "the app returned without finishing its response")

    @property
    def hold_seconds(self) -> float:
        """How long to wait for work that outlives the response."""
        if self.recorder.stopped:
            return 0.0
        return max(0.0, min(self.recorder.seconds_left, self.recorder.limits.max_hold_seconds))

    def give_up_holds(self) -> None:
        if not self.recorder.stopped:
            self.recorder.hit("max_hold_seconds")
            self.recorder.stopped = True

    def reply(self) -> EndpointReply:
        from dryrun.safety.wall import inside  # not at the top, where `import dryrun` would load it

        inside.note_refusals(self.recorder)
        # Before the close, so that work which has ended has all its calls in the run.
        left_running = self.recorder.part(Work).is_running
        run = self.recorder.close()
        tool_code.sign(run)
        if self.envelope.keep_memory and not run.error:
            from dryrun.serve._carried import memory_of

            run.memory = memory_of(self.recorder)
        if run.requests and self.envelope.reuse and self.envelope.brief:
            run = replace(run, requests=run.requests.without(self.envelope.reuse.requests))
        if self._response:
            self._response.body = bytes(self._body)
        try:
            replayed = Replayed(run, self._response, left_running, process.late_effects)
            return EndpointReply(200, replayed.to_json())
        except RecordError as error:
            return refusal(500, str(error))
