"""A gateway's part of the canary's examples: what users sent and got. No request waits on it."""

import asyncio
import contextlib
import re
import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace

from gateway import Exchange, RequestHead
from shadow_core.answers import read_response
from shadow_core.credentials import Credentials
from shadow_core.replay import Replayed
from shadow_core.run import Call, Run
from shadow_core.stand_ins import StandIns
from shadow_core.traffic import Headers, Request, Response, conversation_digest
from shadow_store import StoreError
from shadow_store.canary_effects import CanaryEffects
from shadowlane.canary._examples import example_of
from shadowlane.canary._received import ReplyReader
from shadowlane.canary.records import Assignment, Rollout
from shadowlane.config import Store
from shadowlane.console import user_message  # noqa: F401  or the first example would wait for it
from shadowlane.examples import records
from shadowlane.examples.redacting import stored_request
from shadowlane.examples.store import Examples

_MAX_BODY = 128 * 1024
_MAX_WAITING = 50  # of those that failed, and of the others
_REST = 19  # times the CPU that an example took, so that they take 5% at most
_POLL_SECONDS = 0.1
_BODY_HEADER = re.compile(rb"^(content-type|content-encoding): *([^\r]*)", re.I | re.M)


class Copy:
    """A `ResponseWatcher` that keeps the start of both bodies, and passes the response on."""

    def __init__(self, reader: ReplyReader) -> None:
        self._reader = reader
        self.lines = b""
        self.asked, self.answered = bytearray(), bytearray()
        self.is_cut = False

    def begin(self, header_lines: bytes) -> None:
        self.lines = header_lines
        self._reader.begin(header_lines)

    def add(self, piece: bytes) -> None:
        self._add(self.answered, piece)
        self._reader.add(piece)

    def add_request(self, piece: bytes) -> None:
        self._add(self.asked, piece)

    def _add(self, body: bytearray, piece: bytes) -> None:
        self.is_cut |= len(body) + len(piece) > _MAX_BODY
        body += piece[: _MAX_BODY - len(body)]


@dataclass
class Seen:
    """One request on the canary's side of a rollout."""

    assignment: Assignment
    id: str
    side: str
    version: str
    copy: Copy
    head: RequestHead
    status: int | None = None  # of the canary's own response
    run: Run | None = None  # the read-only candidate's; the canary sends its own to the hub
    response: Response | None = None  # likewise
    failure: str | None = None
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    at: float = field(default_factory=time.time)

    def take(self, replayed: Replayed) -> None:
        """Only as much as can wait in memory, and be redacted without holding up a request."""
        run, response = replayed.run, replayed.response
        run = replace(run, system_prompt=None, opening=None, requests=None)
        if len(run.to_json()) > _MAX_BODY:
            calls = [Call(c.tool, None, c.kind, c.outcome, source=c.source) for c in run.calls]
            run, self.copy.is_cut = replace(run, turns=[], calls=calls), True
        self.run = run
        self.response = response and replace(response, body=response.body[:_MAX_BODY])


class Keeper:
    def __init__(self, store: Store) -> None:
        self._config = store.config
        self._credentials = Credentials(store.config.mirror)
        self._examples, self._effects = Examples(store.link), CanaryEffects(store.link)
        self._failed: deque[Seen] = deque(maxlen=_MAX_WAITING)
        self._others: deque[Seen] = deque(maxlen=_MAX_WAITING)
        self._counts: dict[str, Counter[str]] = {}

    @property
    def unpublished(self) -> int:
        return len(self._counts)

    def watch(
        self, exchange: Exchange, reader: ReplyReader, assignment: Assignment, rollout: Rollout
    ) -> Seen:
        copy = Copy(reader)
        exchange.watcher, exchange.on_request_body = copy, copy.add_request
        side = "canary" if rollout.live_share else "candidate"
        return Seen(
            assignment, exchange.run_id or "", side, rollout.version, copy, exchange.request
        )

    def add(self, seen: Seen, exchange: Exchange, failure: str | None) -> None:
        """Under heavy traffic only the latest are kept, and failures before the others."""
        seen.failure = failure
        if exchange.served_by == "canary":
            seen.status = exchange.status
            self.count(seen.assignment.rollout, "sent")
        if failure:
            seen.notes.append(f"A request failed: {failure}")
        (self._failed if seen.failure else self._others).append(seen)

    def count(self, rollout: str, name: str) -> None:
        self._counts.setdefault(rollout, Counter())[name] += 1

    async def publish_counts(self) -> None:
        while True:
            for rollout in list(self._counts):
                amounts = self._counts[rollout].copy()
                try:
                    await self._effects.count(rollout, amounts)
                except StoreError:
                    break
                self._counts[rollout] -= amounts
                if not self._counts[rollout]:
                    del self._counts[rollout]
            await asyncio.sleep(_POLL_SECONDS)

    async def keep_examples(self) -> None:
        while True:
            if not (waiting := self._failed or self._others):
                await asyncio.sleep(_POLL_SECONDS)
                continue
            started = time.thread_time()
            with contextlib.suppress(StoreError):  # the mirror logs that Redis is away
                await self._examples.keep([self._example(waiting.pop())], extend=True)
            await asyncio.sleep(_REST * (time.thread_time() - started))

    def _example(self, seen: Seen) -> records.Example:
        config, head, copy = self._config, seen.head, seen.copy
        target = head.target.decode("latin-1")
        lines = b"".join(b"%b: %b\r\n" % (name, value) for name, _, value in head.fields)
        key = [
            (name, value)
            for name, value in self._credentials.headers(head.fields)
            if conversation_digest(value) == seen.assignment.conversation
        ]
        request = Request(
            head.method.decode(),
            self._credentials.target(target),
            [*_body_headers(lines), *key],
            bytes(copy.asked),
        )
        run, response = seen.run or Run(seen.id, seen.version), seen.response or Response(0)
        if seen.status:
            response = Response(seen.status, _body_headers(copy.lines), bytes(copy.answered))
        if response.status:
            read_response(run, response, config.worker.answer, _MAX_BODY)
        stand_ins = StandIns(request, response, config.mirror.kept_names)
        stand_ins.add_query(target)
        stand_ins.add_headers(head.fields)
        run = Run.from_json(stand_ins.written(run))
        asked = stored_request(stand_ins.message(request), config)
        part = records.Exchange(seen.id, seen.at, asked, run=run, cut=copy.is_cut)
        tags = seen.tags + ["failed"] * bool(seen.failure)
        return example_of(seen.assignment, seen.side, seen.version, part, tags, seen.notes)


def _body_headers(lines: bytes) -> Headers:
    """Only the conversation's key is kept besides, since any other may hold a credential."""
    found = _BODY_HEADER.findall(lines)
    return [(name.lower().decode(), value.decode("latin-1")) for name, value in found]
