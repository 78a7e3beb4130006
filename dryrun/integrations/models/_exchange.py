"""One request to a model and its response, whichever HTTP client carries them."""

import contextlib
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from dryrun.integrations.models._request_log import RequestLog
from dryrun.integrations.models._reuse import ReusedTurns
from dryrun.integrations.models._scripted_ports import is_scripted
from dryrun.integrations.models._thinking import EarlierThinking
from dryrun.runtime._patching import Patcher
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, current, enclosing_call
from dryrun.safety._hosted_tools import refuse_hosted_writes
from dryrun.safety.entries import request_entry
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire import block
from dryrun.tools._coverage import Coverage
from dryrun.tools._saving import current_save, note_agent_turn
from shadow_core.errors import ConfigError
from shadow_core.model_endpoints import base_url, checked_base_url, how_to_list, is_model_endpoint
from shadow_core.model_requests import SentRequest
from shadow_core.model_routes import Destination
from shadow_core.run import Turn
from shadow_core.traffic import (
    Headers,
    Request,
    Response,
    decoded_body,
    header,
    without_credentials,
)
from shadow_core.wire import (
    EVENT_STREAM,
    MAX_BYTES,
    EventStreamDecoder,
    GrowingRequests,
    ModelCall,
    TurnReader,
    as_event_stream,
    conversation_lines,
    system_prompt,
)
from shadow_core.wire.tool_results import last_results

_MAX_RETRIES = 10  # past it an attempt is a new turn, so the turn cap still ends an endless loop
_MAX_UNLISTED = 10
_MAX_RESUMED = 50
_MAX_IDS = 10_000  # a thread older than that is refused like another's


class Interceptor(Protocol):
    """Sees every model request of the process. What its methods raise reaches the caller.

    A request has no headers and no query, since keys travel there. A response is uncompressed,
    and Bedrock's binary stream is given and taken as server-sent events.
    """

    def answer(self, request: Request, call: ModelCall) -> Response | None:
        """A response to give in the provider's place, or None to send the request."""

    def observe(self, request: Request, call: ModelCall, response: Response) -> None:
        """Called with the provider's response, as far as the agent read it."""


@dataclass
class _Settings:
    endpoints: tuple[str, ...] = ()
    keep_responses: bool = False
    max_bytes: int = MAX_BYTES
    interceptors: list[Interceptor] = field(default_factory=list)

    def update(self, urls: Sequence[str], keep: bool | None, max_bytes: int | None) -> None:
        """Only what is given changes."""
        try:
            self.endpoints = tuple(map(checked_base_url, urls)) or self.endpoints
        except ValueError as error:
            raise ConfigError(f"model_endpoints: {error}") from None
        self.keep_responses = keep or self.keep_responses
        self.max_bytes = max_bytes or self.max_bytes

    def is_endpoint(self, url: str) -> bool:
        """Whether `url` is known to be a model's. An allowed one may be called whatever it is."""
        recorder, parts = current(), urlsplit(url)
        in_config = recorder.envelope.model_endpoints if recorder and recorder.envelope else ()
        listed = [*self.endpoints, *in_config]
        if is_model_endpoint(url, listed) or allowlist.has_url(url, "POST"):
            return True
        # A list that names the scripted model's server says which of its paths count.
        is_named = any(urlsplit(each).netloc == parts.netloc for each in listed)
        is_local = parts.hostname in ("127.0.0.1", "localhost")
        return is_local and not is_named and is_scripted(parts.port or 0)


patcher = Patcher()
settings = _Settings()


@contextlib.contextmanager
def intercepted(interceptor: Interceptor) -> Iterator[None]:
    """Put `interceptor` before the network, in every thread. The innermost one is asked."""
    settings.interceptors.append(interceptor)
    try:
        yield
    finally:
        settings.interceptors.remove(interceptor)


def is_watching() -> bool:
    """False for a live request that is not sampled, which then costs nothing more."""
    return _is_recording() or current_save.get() is not None


def _is_recording() -> bool:
    return process.shadow or bool(settings.interceptors) or current() is not None


def find_exchange(to: Destination, body: bytes) -> "ModelExchange | None":
    """The exchange that a POST begins, if it is a model call."""
    parts, recorder = urlsplit(to.url), current()
    requests = recorder.part(_ModelCalls).requests if recorder else GrowingRequests()
    call = requests.read(parts.path, body)
    if call is None:
        return None
    if save := current_save.get():
        if call.body.get("tools") or call.body.get("toolConfig"):  # a summary offers none
            note_agent_turn(save)
        if not _is_recording():
            return None
    request = Request("POST", parts.path, [], body)
    return ModelExchange(call, to, request)


class _ProviderIds:
    """The threads and containers that responses named, which a later request may go on with."""

    def __init__(self) -> None:
        self.own: deque[str] = deque(maxlen=_MAX_IDS)
        # Named by an interceptor's answers, and so perhaps production's: never sent to a provider.
        self.answered: deque[str] = deque(maxlen=_MAX_IDS)


class _ModelCalls:
    """What one run's model calls have in common."""

    def __init__(self, recorder: Recorder) -> None:
        self.failed: dict[int, Turn] = {}  # by the hash of the request, which a retry repeats
        self.ids = _ProviderIds()
        self.requests = GrowingRequests()
        self.coverage = Coverage(recorder)


_ids_outside_runs = _ProviderIds()


def _provider_ids() -> _ProviderIds:
    return recorder.part(_ModelCalls).ids if (recorder := current()) else _ids_outside_runs


class ModelExchange:
    """`begin`, then `respond`, `feed` and `end`. A refusal, a stop or an interceptor may raise."""

    def __init__(
        self, call: ModelCall, to: Destination, request: Request, can_be_answered: bool = True
    ) -> None:
        self._call = call
        self._to = to
        self._host = urlsplit(to.url).hostname
        self._request = request
        self.is_listed = settings.is_endpoint(to.url)
        self._can_be_answered = can_be_answered
        self._sent: SentRequest | None = None
        # A stream is often read in another task or thread, so the run is fixed here.
        self._recorder = current() if call.is_turn else None
        self._interceptor = next(reversed(settings.interceptors), None) if can_be_answered else None
        self._ids = _provider_ids() if process.shadow else None
        self._was_answered = False
        self._events: EventStreamDecoder | None = None
        self._turn: Turn | None = None
        self._retries = 0
        self._reader: TurnReader | None = None
        self._response: Response | None = None
        self._inflater: zlib._Decompress | None = None
        self._late_coding: str | None = None
        self._kept: bytearray | None = None
        self._ended = False

    @property
    def call(self) -> ModelCall:
        return self._call

    def begin(self, in_process: bool = False) -> Response | None:
        """Refuse the request, or answer it, or return None to have it sent.

        `in_process`: it goes to the agent's own code, which stays under the tripwire.
        """
        if not (in_process or self._interceptor):
            self._check_listed()
        own, answered = (self._ids.own, self._ids.answered) if self._ids else ((), ())
        refuse_hosted_writes(self._call, [*own, *answered], self._to.headers)
        self._start_turn()
        try:
            answer = self._reused_answer()
            if answer is None and self._interceptor:
                answer = self._interceptor.answer(self._request, self._call)
                if answer is None and not in_process:
                    self._check_listed()
            if answer is None and answered:
                refuse_hosted_writes(self._call, [*own])
        except BaseException as error:
            self.end(error)
            raise
        if answer is None:
            return None
        self._interceptor, self._was_answered = None, True
        is_events = "text/event-stream" in (header(answer.headers, "content-type") or "")
        if is_events and (form := self._call.event_stream):
            body = as_event_stream(answer.body, wrapped=form == "invoke")
            return Response(answer.status, _typed(answer.headers, EVENT_STREAM), body)
        return answer

    def _check_listed(self) -> None:
        """A shadow process stops the request. A live one tells the worker, who asks the user."""
        if self.is_listed:
            return
        base = base_url(self._to.url)[:500]
        if process.shadow:
            url = without_credentials(self._to.url)
            block("http", f"POST {url}", how_to_list(base), entry=request_entry("POST", url))
        if (recorder := current()) and not _is_stood_in_for():
            with recorder.lock:
                found = recorder.run.unlisted_models
                if not recorder.closed and base not in found and len(found) < _MAX_UNLISTED:
                    found.append(base)

    def _reused_answer(self) -> Response | None:
        recorder = self._recorder
        if not (recorder and recorder.envelope and recorder.envelope.reuse):
            return None
        turns = recorder.part(ReusedTurns)
        with process.guard("reusing a turn"):
            if (
                self._sent
                and self._can_be_answered
                and (answer := turns.answer(self._call, self._sent))
            ):
                return answer
        turns.check_sendable(self._call)
        return None

    def _start_turn(self) -> None:
        if self._recorder is None:
            return
        with process.guard("model request"):
            calls = self._recorder.part(_ModelCalls)
            failed = calls.failed.pop(hash(self._request.body), None) if calls.failed else None
            if failed is not None and failed.retries < _MAX_RETRIES:
                self._turn, self._retries = failed, failed.retries + 1
                failed.seconds = None
            else:
                self._turn = self._recorder.start_turn()
                with self._recorder.lock:
                    if not self._recorder.closed:
                        calls.coverage.note_request(self._turn, self._call)
            run = self._recorder.run
            if run.system_prompt is None:
                self._recorder.note_system_prompt(system_prompt(self._call.api, self._call.body))
            # Several may be the first, if they are made at once. Their order is then chance.
            if not self._recorder.closed and all(turn.seconds is None for turn in run.turns):
                lines = conversation_lines(self._call.body)
                run.opening = max(run.opening or [], lines, key=lambda each: (len(each), each))
                answered = run.resumes + last_results(self._call.body)
                run.resumes = [*dict.fromkeys(answered)][:_MAX_RESUMED]
            self._sent = self._recorder.part(RequestLog).add(
                self._turn, self._call, self._to, len(self._request.body)
            )

    def respond(self, status: int, fields: Iterable[tuple[str, str]], decoded: bool = True) -> None:
        """`decoded`: whether `feed` gets the body without its Content-Encoding."""
        with process.guard("model response"):
            headers = [(name.lower(), value) for name, value in fields]
            coding = "" if decoded else header(headers, "content-encoding") or ""
            if self._turn is not None or (self._ids and self._call.is_turn):
                self._reader = TurnReader(self._call.api, status, settings.max_bytes)
            if self._call.event_stream and status == 200 and not coding:
                self._events = EventStreamDecoder(settings.max_bytes)
                headers = _typed(headers, "text/event-stream")
            self._response = Response(status, headers)
            coding = coding.strip().lower()
            if coding in ("gzip", "x-gzip"):
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
            elif coding not in ("", "identity"):
                self._late_coding = coding  # rare, so it is read whole at the end
            is_wanted = self._reader and (settings.keep_responses or self._sent)
            if self._late_coding or self._interceptor or is_wanted:
                self._kept = bytearray()

    def feed(self, chunk: bytes) -> None:
        if self._ended or (self._reader is None and self._kept is None):
            return
        try:  # cheaper than `guard`, and this runs for every chunk
            if self._inflater is not None:
                inflater, self._inflater = self._inflater, None  # stays off if the data is damaged
                chunk = inflater.decompress(chunk, settings.max_bytes + 1)
                self._inflater = inflater
            if self._events is not None:
                chunk = self._events.feed(chunk)
            self._keep(chunk)
            if self._reader is not None and self._late_coding is None:
                self._reader.feed(chunk)
                if self._reader.ended:
                    self._record()  # an SDK may stop here and leave the stream open
        except Exception:
            process.fault("model response")

    def _keep(self, chunk: bytes) -> None:
        if self._kept is not None:
            self._kept += chunk
            if len(self._kept) > settings.max_bytes:
                self._kept = None
                process.count("limit_max_model_response_kept")

    def end(self, error: BaseException | None = None) -> None:
        if self._ended:
            return
        self._ended = True
        with process.guard("model response"):
            if self._late_coding and self._kept is not None:
                coded, self._kept = bytes(self._kept), None
                headers = [("content-encoding", self._late_coding)]
                self._kept = bytearray(decoded_body(headers, coded, settings.max_bytes))
                if self._reader is not None:
                    self._reader.feed(bytes(self._kept))
        with process.guard("model response"):
            self._record(error)
        if self._interceptor and self._response and self._kept is not None:
            kind = _typed([], header(self._response.headers, "content-type") or "")
            seen = Response(self._response.status, kind, bytes(self._kept))
            self._interceptor.observe(self._request, self._call, seen)

    def _note_ids(self, ids: set[str]) -> None:
        if self._ids is None:
            return
        # A response that goes on from another's may name a container that the other one made.
        earlier = self._call.body.get("previous_response_id")
        if self._was_answered:
            self._ids.answered.extend(ids)
        elif not earlier or earlier in self._ids.own:
            self._ids.own.extend(each for each in ids if each.encode() not in self._request.body)

    def _record(self, error: BaseException | None = None) -> None:
        turn, self._turn = self._turn, None
        reader, self._reader = self._reader, None
        call = self._call
        parsed = Turn(call.model, self._host, retries=self._retries, api=call.api, cut_short=True)
        if reader is not None:
            reader.finish(parsed)
            self._note_ids(reader.made)
            if reader.too_large:
                process.count("limit_max_model_response")
        if turn is None or self._recorder is None:
            return
        # Being cancelled is no Exception: the model did not fail, and its tokens are unknown.
        if parsed.cut_short and isinstance(error, Exception):
            parsed.error, parsed.cut_short = type(error).__name__, False
        if settings.keep_responses and self._kept is not None:
            parsed.raw = self._kept.decode(errors="replace")
        parsed.reused = self._sent is not None and self._sent.reused is not None
        is_whole = not (parsed.error or parsed.cut_short or parsed.reused)
        if is_whole and self._sent and self._response and self._kept:
            self._recorder.part(RequestLog).keep_response(self._sent, self._response, self._kept)
        if is_whole and process.shadow and self._kept and call.api in ("anthropic", "bedrock"):
            self._recorder.part(EarlierThinking).note_response(bytes(self._kept))
        with self._recorder.lock:
            self._recorder.finish_turn(turn, parsed)
            if not self._recorder.closed:
                self._recorder.part(_ModelCalls).coverage.note_response(turn)
        if parsed.error is not None:
            self._recorder.part(_ModelCalls).failed[hash(self._request.body)] = turn


def _typed(headers: Headers, content_type: str) -> Headers:
    return [("content-type", content_type), *(h for h in headers if h[0] != "content-type")]


def _is_stood_in_for() -> bool:
    """Whether this is inside a write, a load or a save, whose body no replay runs."""
    invocation = enclosing_call()
    while invocation and not (invocation.writes or invocation.call.kind == "state"):
        invocation = invocation.enclosing
    return invocation is not None
