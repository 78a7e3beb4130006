"""Sends things to the hub from a bounded queue, on a thread of its own."""

import atexit
import contextlib
import itertools
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from dryrun.runtime._process import log, process
from dryrun.runtime._threads import detached
from shadow_core.replay import FOR_HUB_HEADER

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

BAD_BATCH = (400, 413, 422)  # the hub will never take this body
LONGEST_PAUSE = 1.0
_FIRST_PAUSE = 0.05
_BATCH_BYTES = 2**20
_FLUSH_SECONDS = 5.0  # at most, for a hub that is taking batches
_FLUSH_POLL_SECONDS = 0.002
_CAUSES = {
    None: "the hub at SHADOWLANE_HUB is down",
    401: "the hub refuses SHADOWLANE_TOKEN",
    403: "the hub refuses SHADOWLANE_TOKEN",
    404: "SHADOWLANE_HUB names no hub",
    409: "the hub's config has `kind: model`",
    421: "SHADOWLANE_HUB names the gateway, not the hub",
}

_senders: "list[Sender[Any]]" = []


def cause_of(status: int | None) -> str:
    return _CAUSES.get(status, f"the hub answered {status}")


class Sender(ABC, Generic[T]):
    """Queues items without ever waiting, and hands them to `_send` in batches.

    It never looks inside an item. A subclass says how a batch is written, and how to count what
    is not sent.
    """

    name: ClassVar[str]  # of its thread and its fault counter
    noun: ClassVar[str]  # what the log calls the items
    batch_items: ClassVar[int]
    linger_seconds: ClassVar[float]  # how long an item waits for others to share its batch
    timeout_seconds: ClassVar[float]

    def __init__(self) -> None:
        self._reset()
        _senders.append(self)

    def _reset(self) -> None:
        """A forked child has no thread, and leaves the queue and the connection to its parent."""
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._hurry = threading.Event()  # cuts a pause short
        self._queue: deque[tuple[T, int]] = deque()
        self._items = self._bytes = 0  # with the batch that is being sent
        self._waiting_since: float | None = None  # for the hub to take a batch
        self._failures = 0
        self._is_started = self._is_stopped = self._is_flushing = False
        self._transport: httpx.HTTPTransport | None = None

    @abstractmethod
    def _bounds(self) -> tuple[int, int]:
        """The most items, and the most bytes, that may wait."""

    @abstractmethod
    def _send(self, batch: list[T]) -> None:
        """Write the batch and `_post` it. Called on the thread."""

    @abstractmethod
    def _tend(self) -> float | None:
        """Do timed work between batches. Returns the seconds until more is due."""

    @abstractmethod
    def skip(self, reason: str, count: int = 1) -> None:
        """Count items that will not be sent."""

    def prepare(self) -> None:
        """Import now what sending needs.

        On the thread, httpx would be half imported for a moment, and SDKs that look for it in
        `sys.modules` would fail in the middle of a user's request.
        """
        self._connection()

    def _connection(self) -> "httpx.HTTPTransport":
        import httpx

        if self._transport is None:
            is_https = (process.settings.hub or "").startswith("https")  # certificates load slowly
            # A bare transport, because a client would write to the agent's log for each batch.
            self._transport = httpx.HTTPTransport(verify=is_https)
        return self._transport

    def start(self) -> None:
        """Called at first use and no earlier, since a server may fork until then."""
        if self._is_started:
            return
        with self._lock:
            if not self._is_started:
                name = f"dryrun-{self.name}"
                detached(threading.Thread(target=self._serve, name=name, daemon=True).start)
                self._is_started = True

    def stop(self) -> None:
        """For tests: end the thread, and send nothing more."""
        _senders.remove(self)
        self._is_stopped = True

    def has_room(self, size: int = 1) -> bool:
        most_items, most_bytes = self._bounds()
        return self._items < most_items and self._bytes + size <= most_bytes

    def put(self, item: T, size: int) -> None:
        with self._lock:
            if not self.has_room(size):
                self.skip("queue_full")
                return
            self._queue.append((item, size))
            self._items += 1
            self._bytes += size
        self._wake_thread()

    def _wake_thread(self) -> None:
        self.start()
        if not self._wake.is_set():
            self._wake.set()

    def _has_unsent(self) -> bool:
        return self._items > 0

    def flush(self) -> None:
        """Let what is queued leave, for as long as the hub takes it promptly.

        A server replaces a worker only once it has exited, so users wait for this too.
        """
        if not self._has_unsent():
            return
        patience = process.settings.limits.max_flush_ms / 1000
        deadline, failures = time.monotonic() + max(_FLUSH_SECONDS, patience), self._failures
        self._is_flushing = True
        self._hurry.set()  # the hub may be back, so it gets one more attempt
        self._wake.set()
        while self._has_unsent() and self._failures == failures:
            now = time.monotonic()
            if now > deadline or now - (self._waiting_since or now) > patience:
                break
            time.sleep(_FLUSH_POLL_SECONDS)
        self._is_flushing = False
        self._hurry.clear()
        if self._has_unsent() and process.count("limit_max_flush_ms") == 1:
            self._warn("the hub did not take them in time")

    def _warn(self, cause: str) -> None:
        log.warning("%s are not reaching Shadowlane: %s", self.noun, cause)

    def _serve(self) -> None:
        while not self._is_stopped:
            try:
                self._wake.clear()
                due = self._tend()
                if self._queue:
                    self._linger()
                    self._send_next()
                else:
                    self._wake.wait(due)
            except Exception:
                process.fault(self.name)
                time.sleep(_FIRST_PAUSE)

    def _linger(self) -> None:
        # A small queue must not fill for the sake of a larger batch.
        most_items, most_bytes = self._bounds()
        has_few = self._items < min(self.batch_items, most_items / 10)
        if has_few and self._bytes < min(_BATCH_BYTES, most_bytes / 10) and not self._is_flushing:
            self._hurry.wait(self.linger_seconds)

    def _send_next(self) -> None:
        batch, size = self._take()
        count = len(batch)
        try:
            self._send(batch)
        except Exception:
            self.skip(f"{self.name}_error", count)
            raise
        finally:
            with self._lock:
                self._items -= count
                self._bytes -= size

    def _take(self) -> tuple[list[T], int]:
        """A large item goes alone, so that no other is lost if the hub refuses it."""
        batch: list[T] = []
        total = 0
        while self._queue and len(batch) < self.batch_items:
            if batch and total + self._queue[0][1] > _BATCH_BYTES:
                break
            item, size = self._queue.popleft()
            batch.append(item)
            total += size
        return batch, total

    def _attempts(self, most: int | None = None) -> Iterator[None]:
        """Yields once for each attempt to post a batch, with growing pauses between them."""
        pause = _FIRST_PAUSE
        try:
            yield
            for _ in itertools.count() if most is None else range(most - 1):
                self._hurry.wait(pause)
                self._hurry.clear()
                if self._is_stopped:
                    return
                yield
                pause = min(2 * pause, LONGEST_PAUSE)
        finally:
            self._waiting_since = None

    def _post(self, path: str, body: bytes) -> tuple[int | None, bytes]:
        """The status and the reply. The status is None if the hub did not answer."""
        import httpx

        transport, settings = self._connection(), process.settings
        headers = {"content-type": "application/json", FOR_HUB_HEADER: "1"}
        if settings.ingest_token:
            headers["authorization"] = f"Bearer {settings.ingest_token}"
        timeout = {"timeout": httpx.Timeout(self.timeout_seconds).as_dict()}
        self._waiting_since = self._waiting_since or time.monotonic()
        try:
            url = f"{settings.hub}{path}"
            request = httpx.Request("POST", url, headers=headers, content=body, extensions=timeout)
            with contextlib.closing(transport.handle_request(request)) as response:
                return response.status_code, response.read()
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError):
            self._end_flush()
            return None, b""

    def _end_flush(self) -> None:
        """The hub is not taking batches, so an exiting process need not wait for it."""
        self._waiting_since = None
        self._failures += 1


@atexit.register
def flush_all() -> None:
    """In order of creation: the exporter comes first, and passes held captures to the mirror."""
    for sender in _senders:
        with process.guard(sender.name):
            sender.flush()


def _reset_all() -> None:
    for sender in _senders:
        sender._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
