"""The read-only stage: a user gets the shadow candidate's answer if its run changed nothing."""

import asyncio
import contextlib
import re
from dataclasses import replace

import structlog

from gateway import Body, Broken, Exchange, ResponseHead, Upstream, header_lines, read_head
from shadow_core import replay
from shadow_core.errors import RecordError
from shadow_core.replay import Envelope, Handshake, Replayed, ToolPolicy
from shadow_core.run import Run, agreed_kind
from shadow_core.tokens import token
from shadow_core.traffic import Request, Response
from shadowlane.canary.records import Rollout
from shadowlane.config import Config

log = structlog.get_logger()

_HANDSHAKE_SECONDS = 5
_MAX_HANDSHAKE = 16 * 2**20
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~\w-]+", re.ASCII)
# What the candidate's server would have dealt with, had the response come over a socket.
_FRAMING = frozenset({"content-length", "transfer-encoding", "connection", "keep-alive"})


class _Discard(Exception):
    pass


class ReadOnly:
    def __init__(self, config: Config, timeout: float) -> None:
        candidate = config.candidate
        assert candidate is not None  # a config with a canary has one
        self._upstream = Upstream("candidate", candidate.url, candidate.ca_file, config.gateway)
        self._config = config
        self._timeout = timeout
        self._tools: dict[str, ToolPolicy] = {}
        self._ready_for: str | None = None  # the rollout whose version the handshake showed

    async def handshake(self, rollout: Rollout) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                found = Handshake.from_json(await self._call(b"GET", b"", None))
            is_ready = (found.version, found.build) == (rollout.version, rollout.build)
        except (_Discard, Broken, OSError, RecordError):
            is_ready = False
        self._tools = self._policies(rollout)
        self._ready_for = rollout.id if is_ready else None

    def _policies(self, rollout: Rollout) -> dict[str, ToolPolicy]:
        """There is no tape, so a write that the candidate mislabels as a read would really run."""
        policies = self._config.tool_policies()
        for tool in rollout.write_tools:
            for name in (tool, *policies.get(tool, ToolPolicy()).aliases):
                policies[name] = replace(policies.get(name, ToolPolicy()), kind="write")
        return policies

    async def attempt(self, exchange: Exchange, rollout: Rollout, body: bytes) -> str:
        """Answer the client and return `served`, or leave it unanswered and return why."""
        if self._ready_for != rollout.id:
            return "not_ready"
        try:
            async with asyncio.timeout(self._timeout):
                sealed = self._envelope(exchange, body).seal()
                replayed = Replayed.from_json(await self._call(b"POST", sealed, exchange))
            response = self._harmless_response(replayed, rollout)
            exchange.answer(response.status, _lines(response), response.body)
        except _Discard as discard:
            return str(discard)
        except TimeoutError:
            return "timeout"
        except (Broken, OSError, RecordError, UnicodeError):
            return "error"
        except Exception:  # whatever happens here, the primary can still serve the user
            log.exception("read_only_failed", run_id=exchange.run_id)
            return "error"
        return "served"

    def _envelope(self, exchange: Exchange, body: bytes) -> Envelope:
        # The user's own credentials, never `candidate.headers`: the user gets this answer.
        request = exchange.request
        headers = [(name.decode(), value.decode("latin-1")) for name, _, value in request.fields]
        if request.length is not None and request.get(b"content-length") is None:
            headers.append(("content-length", str(len(body))))
        return Envelope(
            exchange.run_id or "",
            Request(request.method.decode(), request.target.decode("latin-1"), headers, body),
            tools=self._tools,
            deadline=self._timeout,
            max_turns=self._config.worker.max_turns,
            max_response_bytes=self._config.mirror.max_body,
        )

    def _harmless_response(self, replayed: Replayed, rollout: Rollout) -> Response:
        run, response = replayed.run, replayed.response
        if (run.mode, run.version, run.build) != ("shadow", rollout.version, rollout.build):
            self._ready_for = None
            raise _Discard("not_ready")
        if run.blocked or self._changed_something(run):
            raise _Discard("wrote")
        if run.error or response is None or not 200 <= response.status < 500:
            raise _Discard("error")
        if response.status >= 400 or any(call.outcome == "raised" for call in run.calls):
            raise _Discard("refused")
        # A run that was cut short, or that recorded nothing, does not show that it wrote nothing.
        if run.limits_hit or run.recorded_nothing:
            raise _Discard("unrecorded")
        return response

    def _changed_something(self, run: Run) -> bool:
        for call in run.calls:
            policy = self._tools.get(call.tool)
            kind = agreed_kind(call.kind, policy.kind if policy else None)
            if not call.handoff and (kind == "write" or call.saves or call.source == "simulated"):
                return True
        return False

    async def _call(self, method: bytes, sealed: bytes, exchange: Exchange | None) -> bytes:
        lines = b"Content-Type: %b\r\n" % replay.ENVELOPE_TYPE.encode() if sealed else b""
        if secret := token():
            lines += b"%b: %b\r\n" % (replay.TOKEN_HEADER.encode(), secret.encode())
        head = self._upstream.own_head(method, replay.REPLAY_PATH.encode(), lines, len(sealed))
        max_head = self._config.gateway.max_head
        with contextlib.closing(await self._upstream.connect()) as connection:
            connection.write(head + sealed)
            response = ResponseHead(connection, await read_head(connection, max_head))
            if response.withheld.get(replay.MODE_HEADER.encode()) != b"shadow":
                self._ready_for = None
                raise _Discard("not_ready")
            if response.status != 200:
                raise _Discard("error" if response.status >= 500 else "not_ready")
            body, reply = Body(connection, response.body_length(method), max_head), bytearray()
            while piece := await body.read():
                reply += piece
                has_room = exchange.reserve(len(piece)) if exchange else len(reply) < _MAX_HANDSHAKE
                if not has_room:
                    raise _Discard("too_large")
        return bytes(reply)


def _lines(response: Response) -> bytes:
    fields = []
    for name, value in response.headers:
        if not _HEADER_NAME.fullmatch(name) or re.search(r"[\r\n\0]", value):
            raise _Discard("error")
        if name.lower() not in _FRAMING and not name.lower().startswith(replay.HEADER_PREFIX):
            fields.append((name.encode(), name.encode(), value.encode("latin-1")))
    return header_lines(fields)
