"""The bounded queue between requests and Redis. Nothing here makes a request wait."""

import asyncio
import functools
import time
import uuid
from collections import Counter, deque

import structlog

from gateway._http import Field, Head, RequestHead, ResponseHead
from gateway._metrics import Metrics
from shadow_core.credentials import Credentials
from shadow_core.replay import VERSION_HEADER
from shadow_core.sampling import Sampler, source_of
from shadow_core.stand_ins import StandIns, suspect_body
from shadow_core.traffic import Headers, Mirrored, Request, Response
from shadow_store import Store, StoreError
from shadow_store.config import MirrorConfig
from shadow_store.link import keep_trying

log = structlog.get_logger()

# Serialising a batch blocks requests, so batches grow only as far as needed to keep up.
_LEAST_BATCH_BYTES = 2**19
_MOST_BATCH_BYTES = 16 * 2**20
_GATHER_SECONDS = 0.02
_PROBE_SECONDS = 5
_ENTRY_OVERHEAD = 1024
_FIELD_OVERHEAD = 200
_CACHED_FIELDS, _CACHED_HEAD_BYTES = 1024, 4096

Collected = bytes | bytearray  # most bodies come in one piece, which is then never copied


class Budget:
    """Bytes that many requests share."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0

    def reserve(self, size: int) -> bool:
        if self.used + size > self.limit:
            return False
        self.used += size
        return True


class Capture:
    """A copy of one request and its response, charged to a budget as it grows."""

    response: ResponseHead

    def __init__(self, budget: Budget, max_body: int, request: RequestHead) -> None:
        self.request = request
        self.request_body: Collected = b""
        self.response_body: Collected = b""
        self.skipped: str | None = None
        self.size = 0
        self.run_id = ""
        self.conversation: str | None = None
        self.is_searched = False  # the request, for its conversation's key
        self.seconds = 0.0
        self.ended_at = 0.0
        self._budget = budget
        self._max_body = max_body
        self._add_head(request, _ENTRY_OVERHEAD + len(request.target))  # held whole and split

    def add_response(self, response: ResponseHead) -> None:
        self.response = response
        self._add_head(response, 0)

    def add_request_piece(self, piece: bytes) -> None:
        self.request_body = self._with(self.request_body, piece)

    def add_response_piece(self, piece: bytes) -> None:
        self.response_body = self._with(self.response_body, piece)

    def _with(self, body: Collected, piece: bytes) -> Collected:
        if len(body) + len(piece) > self._max_body:
            self.abandon("body_too_large")
        if not self._charge(len(piece)):
            return b""
        if not (body and piece):
            return body or piece
        body = bytearray(body) if isinstance(body, bytes) else body
        body += piece
        return body

    def abandon(self, reason: str) -> None:
        self.skipped = self.skipped or reason
        self.release()

    def release(self) -> None:
        self._budget.used -= self.size
        self.size = 0
        self.request_body = self.response_body = b""

    def move_to(self, budget: Budget) -> bool:
        if fits := budget.reserve(self.size):
            self._budget.used -= self.size
            self._budget = budget
        return fits

    def _add_head(self, head: Head, overhead: int) -> None:
        if (head.length or 0) > self._max_body:
            self.abandon("body_too_large")
        self._charge(overhead + head.size + _FIELD_OVERHEAD * len(head.fields))

    def _charge(self, size: int) -> bool:
        if self.skipped:
            return False
        if not self._budget.reserve(size):
            self.abandon("too_many_open")
            return False
        self.size += size
        return True


class Mirror:
    def __init__(self, config: MirrorConfig, store: Store, metrics: Metrics) -> None:
        self._config = config
        self._store = store
        self._metrics = metrics
        self._credentials = Credentials(config)
        self._kept_names = config.kept_names
        self._clean_field = functools.lru_cache(_CACHED_FIELDS)(self._without_credentials)
        self.sampler = Sampler(config)
        self._queue_bytes, self._queue_entries = config.queue_bytes, config.queue_entries
        self._open_budget = Budget(store.config.gateway.max_captured)
        self._queue_budget = Budget(config.queue_bytes)
        self._queue: deque[Capture] = deque()  # a batch stays here until Redis has it
        self._skipped: Counter[str] = Counter()
        self._redis_up: bool | None = None
        self._queued_bytes = 0
        self._arrived_bytes = 0  # since the latest attempt to publish began
        metrics.gauges["queue_entries"] = lambda: len(self._queue)
        metrics.gauges["queue_bytes"] = lambda: self._queue_budget.used
        metrics.gauges["captured_bytes"] = lambda: self._open_budget.used
        metrics.gauges["redis_up"] = lambda: bool(self._redis_up)

    @property
    def unpublished(self) -> int:
        return len(self._queue) + self._skipped.total()

    def capture(self, request: RequestHead) -> Capture:
        capture = Capture(self._open_budget, self._config.max_body, request)
        needed = self._queued_bytes + capture.size + max(0, request.length or 0)
        if needed > self._queue_bytes or len(self._queue) >= self._queue_entries:
            capture.abandon("queue_full")
        return capture

    def submit(self, capture: Capture, seconds: float) -> None:
        if len(self._queue) >= self._queue_entries:
            capture.abandon("queue_full")
        # One that was not searched is sampled whatever its key. That is cheaper to find in a batch.
        if capture.is_searched and not (capture.skipped or self._is_sampled(capture)):
            capture.abandon("not_sampled")
        # Many long requests may end at once. A full queue drops them only if Redis is away.
        if not capture.skipped and not capture.move_to(self._queue_budget) and not self._redis_up:
            capture.abandon("queue_full")
        if capture.skipped:
            self.skip(capture.skipped)
        else:
            capture.seconds, capture.ended_at = seconds, time.time()
            self._queue.append(capture)
            self._arrived_bytes += capture.size
            self._queued_bytes += capture.size

    def _is_sampled(self, capture: Capture) -> bool:
        """Also finds its conversation."""
        request, body = capture.request, bytes(capture.request_body)
        capture.request_body, capture.response_body = body, bytes(capture.response_body)
        if not capture.is_searched:
            capture.is_searched = True
            capture.conversation = self.sampler.conversation(request.fields, request.target, body)
        capture.conversation, is_sampled = self.sampler.after_response(
            capture.conversation,
            (request.target, body),
            capture.response.fields,
            capture.response_body,
        )
        return is_sampled

    def skip(self, reason: str) -> None:
        self._skipped[reason] += 1
        self._metrics.count("skipped", reason)

    async def run(self) -> None:
        sender, sequence = uuid.uuid4().hex, 0
        probe_at = 0.0
        while True:
            if self.unpublished or time.monotonic() > probe_at:
                sequence += 1
                await self._publish(sender, sequence)
                probe_at = time.monotonic() + _PROBE_SECONDS
            if self._queued_bytes < _LEAST_BATCH_BYTES:
                await asyncio.sleep(_GATHER_SECONDS)

    async def _publish(self, sender: str, sequence: int) -> None:
        entries: list[Mirrored] = []
        room = min(_LEAST_BATCH_BYTES + self._arrived_bytes, _MOST_BATCH_BYTES)
        for capture in self._queue:
            entries.append(self._mirrored(capture))
            if (room := room - capture.size) <= 0:
                break
        skipped = self._skipped.copy()

        async def send() -> None:
            self._arrived_bytes = 0
            await self._store.backlog.publish(sender, sequence, entries, skipped)

        await keep_trying(send, self._note_failure)
        if self._redis_up is False:
            log.info("redis_available")
        self._redis_up = True
        self._skipped -= skipped
        for _ in entries:
            self._queued_bytes -= self._queue[0].size
            self._queue.popleft().release()
        self._metrics.count("mirrored", by=len(entries))

    def _note_failure(self, error: StoreError) -> None:
        if self._redis_up is not False:
            log.warning("redis_unavailable", error=str(error))
        self._redis_up = False
        self._metrics.count("publish_failures")

    def _without_credentials(self, field: Field) -> Headers:
        return self._credentials.headers([field])

    def _headers(self, head: Head) -> Headers:
        """Most fields are the same from one request to the next."""
        if head.size > _CACHED_HEAD_BYTES:
            return self._credentials.headers(head.fields)
        return [pair for kept in map(self._clean_field, head.fields) for pair in kept]

    def _mirrored(self, capture: Capture) -> Mirrored:
        request, response, clean = capture.request, capture.response, self._credentials
        if not capture.is_searched:
            try:
                self._is_sampled(capture)
            except Exception:  # or this one request would hold up the queue for ever
                log.exception("conversation_not_found", run_id=capture.run_id)
        version = response.withheld.get(VERSION_HEADER.encode())
        asked = Request(
            request.method.decode(),
            clean.target(request.target.decode("latin-1")),
            self._headers(request),
            bytes(capture.request_body),
        )
        answered = Response(response.status, self._headers(response), bytes(capture.response_body))
        if suspect_body(asked) or suspect_body(answered):
            stand_ins = StandIns(asked, answered, self._kept_names)
            asked, answered = stand_ins.message(asked), stand_ins.message(answered)
        return Mirrored(
            id=capture.run_id,
            at=capture.ended_at,
            request=asked,
            response=answered,
            seconds=capture.seconds,
            conversation=capture.conversation and str(capture.conversation),
            keyed_by=source_of(capture.conversation),
            version=None if version is None else version.decode("latin-1"),
        )
