"""Keeps a run's model requests and responses, so that a replay can be set against them.

They have a budget of their own. Past it, reuse is lost and the run is still compared.
"""

import functools
import os
import socket
import sys
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from shadow_core.model_requests import (
    ModelRequests,
    RequestParts,
    SentMessage,
    SentRequest,
    Setup,
    as_text,
    split_request,
)
from shadow_core.model_routes import Destination
from shadow_core.record import Json
from shadow_core.run import Turn
from shadow_core.secret_names import looks_secret
from shadow_core.sent_requests import digest_of
from shadow_core.traffic import HOP_BY_HOP, Response, header
from shadow_core.wire import ModelCall
from shadow_core.wire.shapes import obj, string

_MAX_MESSAGE = 2**14  # characters; a longer message is known by its digest
_MAX_DEPTH = 100  # of a setup; a run nested much deeper could not be read again
_MAX_BODY_FACTOR = 2  # times the budget: the largest request or response that is looked at
_MAX_MEASURED, _MAX_MEASURED_SIZE = 16, 2**18  # setups that are remembered, and their characters
_ENTRY_BYTES = 64
_INDEX_BYTES = 4
# The body is kept uncompressed, and a cookie would be the primary's credential.
_NOT_KEPT = HOP_BY_HOP | {"content-length", "content-encoding", "content-type", "set-cookie"}


@functools.cache
def _network() -> str | None:
    """The same in two processes only if a private address means the same to both."""
    if sys.platform != "linux":
        return socket.gethostname()
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/net')}"
    except OSError:
        return None


class _Way(NamedTuple):
    """What is kept of a destination. A run's requests mostly share one."""

    choice: object
    endpoint: str
    options: dict[str, str]
    route: str | None
    size: int


class _Measured(NamedTuple):
    system: str | None
    digest: str
    size: int
    is_too_deep: bool


# By the JSON of all else in the setup. An agent has few setups, and sends them on every turn.
_measured: dict[bytes, _Measured] = {}


def _measure(endpoint: str, model: str | None, parts: RequestParts) -> _Measured:
    from pydantic_core import to_json

    try:  # not by ==, to which 1 is True and the order of a schema's fields is nothing
        key = to_json([endpoint, model, parts.parameters, parts.tools, parts.layout])
    except ValueError:  # half a surrogate pair, or nested too deep
        key = b""
    if (known := _measured.get(key)) and known.system == parts.system:
        return known
    fields = parts.parameters, parts.system, parts.tools, parts.layout
    text = f"[{','.join(map(as_text, (endpoint, model, *fields)))}]"
    found = _Measured(parts.system, digest_of(text), len(text), _is_too_deep(text, fields))
    if key and len(text) <= _MAX_MEASURED_SIZE:
        if len(_measured) >= _MAX_MEASURED:
            _measured.clear()
        _measured[key] = found
    return found


class RequestLog:
    def __init__(self, recorder: Recorder) -> None:
        self.requests = ModelRequests()
        self._recorder = recorder
        self._room = recorder.limits.max_model_bytes
        self._by_turn: dict[int, SentRequest] = {}
        self._setups: dict[str, int] = {}
        self._messages: dict[str, int] = {}
        # A request mostly repeats the last one, and comparing is far cheaper than digesting.
        self._last: list[tuple[Json, int]] = []
        self._last_body: Json = None
        self._way: _Way | None = None

    def add(self, turn: Turn, call: ModelCall, to: Destination, size: int) -> SentRequest | None:
        recorder, requests = self._recorder, self.requests
        if not self._is_small_enough(size):
            return None
        with recorder.lock:
            turns = recorder.run.turns
            index = next((i for i in reversed(range(len(turns))) if turns[i] is turn), None)
            if recorder.closed or index is None:
                return None
            if index in self._by_turn:  # another attempt at it
                return self._by_turn[index]
            last_way, way = self._way, self._way_to(to)
            goes_on = self._last and call.earlier is self._last_body and way is last_way
            parts = None if goes_on and call.earlier else split_request(call)
            given = parts.messages if parts else [each for each, _ in self._last] + call.added
            self._last_body = None
            if not self._reserve(_ENTRY_BYTES + _INDEX_BYTES * len(given) + way.size):
                return None
            setup = self._setup(call, way.endpoint, parts) if parts else requests.sent[-1].setup
            messages, self._last_body = self._indices(given), call.body
            digests = [
                requests.setups[setup].digest,
                *(requests.messages[i].digest for i in messages),
            ]
            began = time.monotonic() - recorder.started
            sent = SentRequest(index, digest_of("".join(digests)), setup, messages, round(began, 4))
            sent.options, sent.route = dict(way.options), way.route
            requests.sent.append(sent)
            self._by_turn[index] = sent
            recorder.run.requests = requests
            return sent

    def _way_to(self, to: Destination) -> _Way:
        choice, run_id = to.choice(), self._recorder.run.id
        if self._way is None or self._way.choice != choice:
            options = to.options(run_id)
            route = to.route(f"{process.settings.token or ''}/{run_id}", _network())
            self._way = _Way(choice, to.endpoint(), options, route, len(as_text(options)))
        return self._way

    def keep_response(self, sent: SentRequest, response: Response, body: bytearray) -> None:
        if not self._is_small_enough(len(body)):
            return
        # A stream repeats itself in every event. Clearing zlib's usual tables would take longer.
        deflater = zlib.compressobj(1, wbits=12, memLevel=4)
        deflated = deflater.compress(body) + deflater.flush()
        headers = [
            (name, value)
            for name, value in response.headers
            if name not in _NOT_KEPT and not looks_secret(value)
        ]
        size = len(deflated) * 4 // 3 + sum(len(name) + len(value) + 8 for name, value in headers)
        with self._recorder.lock:
            if not self._recorder.closed and self._reserve(size):
                sent.response, sent.headers = deflated, headers
                sent.content_type = (header(response.headers, "content-type") or "")[:100]

    def _is_small_enough(self, size: int) -> bool:
        """A user waits while a body is digested or deflated."""
        if size > _MAX_BODY_FACTOR * self._recorder.limits.max_model_bytes:
            process.count("limit_max_model_bytes")
            return False
        return True

    def _reserve(self, size: int, spared: float = 0.0) -> bool:
        """`spared` is the share of the budget to leave for what matters more."""
        if size > self._room - spared * self._recorder.limits.max_model_bytes:
            process.count("limit_max_model_bytes")
            return False
        self._room -= size
        return True

    def _setup(self, call: ModelCall, endpoint: str, parts: RequestParts) -> int:
        system, digest, size, is_too_deep = _measure(endpoint, call.model, parts)
        if digest not in self._setups:
            fields = parts.parameters, system, parts.tools, parts.layout
            head = digest, call.api, endpoint[:2000], call.model and call.model[:500]
            fits = not is_too_deep and self._reserve(size, spared=0.25)
            self._setups[digest] = len(self.requests.setups)
            self.requests.setups.append(
                Setup(*head, *fields) if fits else Setup(*head, omitted=True)
            )
        return self._setups[digest]

    def _indices(self, messages: list[Json]) -> list[int]:
        last = self._last
        self._last = [
            last[i] if i < len(last) and last[i][0] == message else (message, self._index(message))
            for i, message in enumerate(messages)
        ]
        return [index for _, index in self._last]

    def _index(self, message: Json) -> int:
        text = as_text(message)
        if (digest := digest_of(text)) not in self._messages:
            self._room -= _ENTRY_BYTES
            fits = len(text) <= _MAX_MESSAGE and self._reserve(len(text), spared=0.75)
            role = string(obj(message).get("role") or obj(message).get("type"))[:32] or "user"
            self._messages[digest] = len(self.requests.messages)
            self.requests.messages.append(SentMessage(digest, role, text if fits else None))
        return self._messages[digest]


def _is_too_deep(text: str, fields: tuple[Json, ...]) -> bool:
    # Most setups have too few brackets in a row to be worth a walk.
    if "}" * 8 not in text.replace("]", "}"):
        return False
    level = list(fields)
    for _ in range(_MAX_DEPTH):
        nested = (item for item in level if isinstance(item, dict | list))
        level = [c for item in nested for c in (item.values() if isinstance(item, dict) else item)]
    return bool(level)
