"""The read-only stage: a user gets the shadow candidate's answer if its run changed nothing."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus

import structlog

from gateway import Broken, Exchange, header_lines
from shadow_core import replay
from shadow_core.asks import with_proposals
from shadow_core.replay import Envelope, Replayed, ToolPolicy
from shadow_core.run import Run
from shadow_core.traffic import Request, Response
from shadow_store import StoreError
from shadow_store.canary_effects import CanaryEffects
from shadow_store.config import AgentConfig
from shadow_store.link import keep_trying
from shadow_store.status import Spend, add_spend_now
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.door import Door, Refused
from shadow_worker.targets import Interrupted, NotReady, Skip, Unreachable
from shadowlane.canary._discards import COUNTED, LATE, writes_late
from shadowlane.canary.records import Rollout
from shadowlane.config import Store

log = structlog.get_logger()

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~\w-]+", re.ASCII)
# What the candidate's server would have dealt with, had the response come over a socket.
_FRAMING = frozenset({"content-length", "transfer-encoding", "connection", "keep-alive"})


class _Discard(Exception):
    pass


@dataclass
class Attempt:
    result: str = "error"  # `served`, or why the client was left unanswered
    replayed: Replayed | None = None


class ReadOnly:
    def __init__(self, store: Store, timeout: float) -> None:
        self._config = store.config
        self._link = store.link
        self._door = Door.of(store.config, store)
        self._timeout = timeout
        self._tools: dict[str, ToolPolicy] = {}
        self._ready_for: str | None = None  # the rollout whose version the handshake showed
        self._late_in: str | None = None  # the rollout whose candidate has written outside its runs
        self._uncharged = Spend()

    @property
    def unpublished(self) -> bool:
        return bool(self._uncharged.totals)

    async def charge(self) -> None:
        """Adds the stage's tokens to the day's budget."""
        while True:
            if (spend := self._uncharged).totals:
                self._uncharged = Spend()
                await keep_trying(partial(add_spend_now, self._link, spend), lambda _: None)
            await asyncio.sleep(0.1)

    async def watch(self, active: Callable[[], Rollout | None]) -> None:
        """Keeps the door up to date, so that no request waits for a handshake or for Redis."""
        candidate, door = self._config.candidate, self._door
        assert candidate is not None  # a config with a canary has one
        # The user's own credentials, never `candidate.headers`: the user gets this answer.
        agent = AgentConfig(url=candidate.url, ca_file=candidate.ca_file)
        async with client_session() as session:
            watch = door.add("candidate", AgentTarget("candidate", agent, session))
            while True:
                if (rollout := active()) is None or rollout.current.kind != "read_only":
                    await asyncio.sleep(0.1)
                    continue
                await watch.refresh()
                with contextlib.suppress(StoreError):  # what was last read still holds
                    await door.refresh()
                    # Another gateway may have met another of the candidate's processes.
                    counts = await CanaryEffects(self._link).counts(rollout.id, COUNTED)
                    if any(name.endswith(LATE) for name in counts):
                        self._late_in = rollout.id
                running = watch.last and (watch.last.version, watch.last.build)
                is_ready = door.state and running == (rollout.version, rollout.build)
                if is_ready and watch.last and writes_late(watch.last):
                    self._late_in = rollout.id
                self._tools = self._policies(rollout)
                self._ready_for = rollout.id if is_ready else None
                await asyncio.sleep(self._config.worker.handshake_every)

    def _policies(self, rollout: Rollout) -> dict[str, ToolPolicy]:
        """There is no tape, so a write that the candidate mislabels as a read would really run."""
        policies = self._config.tool_policies()
        for tool in rollout.write_tools:
            for name in (tool, *policies.get(tool, ToolPolicy()).aliases):
                known = policies.get(name, ToolPolicy())
                policies[name] = replace(known, kind="write", always_writes=True)
        return policies

    async def attempt(self, exchange: Exchange, rollout: Rollout, body: bytes) -> Attempt:
        attempt = Attempt()
        attempt.result = await self._answer(exchange, rollout, body, attempt)
        return attempt

    async def _answer(
        self, exchange: Exchange, rollout: Rollout, body: bytes, attempt: Attempt
    ) -> str:
        if self._late_in == rollout.id:
            return LATE
        if self._ready_for != rollout.id:
            return "not_ready"
        try:
            async with asyncio.timeout(self._timeout):
                replayed = attempt.replayed = await self._replay(exchange, body)
            response = self._harmless_response(replayed, rollout)
            exchange.answer(response.status, _lines(response), response.body)
        except _Discard as discard:
            return str(discard)
        except Refused as refused:
            return refused.reason
        except Skip:
            return "too_large"
        except TimeoutError:
            return "timeout"
        except (Unreachable, Interrupted, Broken, OSError, UnicodeError):
            return "error"
        except NotReady:
            return "not_ready"
        except Exception:  # whatever happens here, the primary can still serve the user
            log.exception("read_only_failed", run_id=exchange.run_id)
            return "error"
        return "served"

    async def _replay(self, exchange: Exchange, body: bytes) -> Replayed:
        spend, envelope = Spend(), self._envelope(exchange, body)
        try:
            return await self._door.replay("candidate", envelope, spend, exchange.reserve)
        finally:
            self._uncharged.tokens += spend.tokens
            for total, amount in spend.totals.items():
                self._uncharged.add(total, amount)
            if self._door.state:  # so that the next request need not wait for Redis to know
                self._door.state.tokens_today += spend.tokens

    def _envelope(self, exchange: Exchange, body: bytes) -> Envelope:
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
            serves_user=True,
        )

    def _harmless_response(self, replayed: Replayed, rollout: Rollout) -> Response:
        run, response = replayed.run, replayed.response
        if (run.mode, run.version, run.build) != ("shadow", rollout.version, rollout.build):
            self._ready_for = None
            raise _Discard("not_ready")
        if replayed.late_effects or self._late_in == rollout.id:
            self._late_in = rollout.id
            raise _Discard(LATE)
        if run.blocked or self._changed_something(run):
            raise _Discard("wrote")
        if run.error or response is None or not 200 <= response.status < 500:
            raise _Discard("error")
        if response.status >= 400 or any(call.outcome == "raised" for call in run.calls):
            raise _Discard("refused")
        if replayed.left_running or response.status == HTTPStatus.ACCEPTED:
            raise _Discard("unfinished")
        # A run that was cut short, or that recorded nothing, does not show that it wrote nothing.
        if run.limits_hit or run.recorded_nothing:
            raise _Discard("unrecorded")
        return response

    def _changed_something(self, run: Run) -> bool:
        # The client would carry out a proposal.
        for call in with_proposals(run, self._tools).calls:
            policy = self._tools.get(call.tool)
            kind = call.agreed_kind(policy.kind if policy else None)
            if not call.handoff and (kind == "write" or call.saves or call.source == "simulated"):
                return True
        return False


def _lines(response: Response) -> bytes:
    fields = []
    for name, value in response.headers:
        if not _HEADER_NAME.fullmatch(name) or re.search(r"[\r\n\0]", value):
            raise _Discard("error")
        if name.lower() not in _FRAMING and not name.lower().startswith(replay.HEADER_PREFIX):
            fields.append((name.encode(), name.encode(), value.encode("latin-1")))
    return header_lines(fields)
