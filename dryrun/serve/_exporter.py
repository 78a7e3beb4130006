"""Sends a live process's runs to the hub, from a bounded queue, on a thread of its own."""

import atexit
import contextlib
import os
import threading
import time
from collections import deque
from typing import Any

from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import Recorder
from dryrun.runtime._threads import detached
from shadow_core.errors import RecordError
from shadow_core.replay import FOR_HUB_HEADER, RunBatch
from shadow_core.run import Run

_BATCH_RUNS = 100
_BATCH_BYTES = 2**20
_RUN_OVERHEAD = 64  # bytes of memory for a queued run, beside its JSON
_OBJECT_FACTOR = 8  # Python objects take up to about this many times their JSON
_LINGER_SECONDS = 0.02  # one request for many runs, and little delay for the worker that waits
# Between attempts: long enough to outlast a hub's restart, and about as long as a worker waits.
_PAUSES = (0.2, 0.3, 0.5, *(1.0,) * 11)
_TIMEOUT_SECONDS = 5.0
_FLUSH_SECONDS = 5.0  # at most, for a hub that is taking batches
_FLUSH_POLL_SECONDS = 0.01


class Exporter:
    def __init__(self) -> None:
        self._reset()
        atexit.register(self.flush)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """A child has no thread, and leaves the queue and the connection to its parent."""
        self._changed = threading.Condition()
        self._queue: deque[bytes] = deque()  # as JSON, which is a fraction of the objects' size
        self._queued_bytes = 0  # with the batch that is being sent
        self._held: dict[Recorder, tuple[float, int]] = {}  # oldest first: when to give up, bytes
        self._held_bytes = 0
        self._attempt_began: float | None = None
        self._failures = 0  # attempts that got no answer at all
        self._hurry = threading.Event()
        self._sending = False
        self._thread: threading.Thread | None = None
        self._transport: Any = None

    def prepare(self) -> None:
        """Import now what sending needs.

        On the exporter's thread, httpx would be half imported for a moment, and SDKs that look for
        it in `sys.modules` would fail in the middle of a user's request.
        """
        import httpx
        import tenacity  # noqa: F401

        # A bare transport, because a client would write a line to the agent's log for each batch.
        self._transport = self._transport or httpx.HTTPTransport()
        Run("").to_json()

    def finish(self, recorder: Recorder) -> None:
        """Send the run, once nothing holds it open."""
        recorder.responded()
        size = recorder.size * _OBJECT_FACTOR
        with self._changed:
            if not recorder.when_released(lambda: self._submit(recorder)):
                self._submit(recorder)
            elif len(self._held) >= recorder.limits.max_queued_runs:
                recorder.hit("max_queued_runs")
                self._submit(recorder)
            elif self._held_bytes + size > recorder.limits.max_queued_bytes:
                recorder.hit("max_queued_bytes")
                self._submit(recorder)
            else:
                self._held[recorder] = time.monotonic() + recorder.limits.max_hold_seconds, size
                self._held_bytes += size
                self._wake()

    def _submit(self, recorder: Recorder) -> None:
        with process.guard("exporter"), self._changed:
            self._held_bytes -= self._held.pop(recorder, (0, 0))[1]
            if recorder.closed:
                return
            run, limits = recorder.close(), recorder.limits
            if deliver := recorder.scratch.pop("deliver", None):  # it leaves with its capture
                deliver(run)
                return
            room = limits.max_queued_bytes - self._queued_bytes - _RUN_OVERHEAD
            if process.settings.hub is None:
                self._drop(1, "no_hub", "SHADOWLANE_HUB is not set")
                return
            try:
                has_room = len(self._queue) < limits.max_queued_runs and recorder.size <= room
                data = run.to_json() if has_room else None
            except RecordError as error:
                self._drop(1, "refused", str(error))
                return
            if data is None or len(data) > room:
                self._drop(1, "queue_full", "the hub is not keeping up")
            else:
                self._queue.append(data)
                self._queued_bytes += len(data) + _RUN_OVERHEAD
                self._wake()

    def _drop(self, runs: int, reason: str, cause: str) -> None:
        process.count("runs_dropped", runs)
        if process.count(f"runs_dropped_{reason}", runs) == runs:
            log.warning("runs are not reaching Shadowlane: %s", cause)

    def _wake(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="dryrun-exporter", daemon=True)
            detached(thread.start)
            self._thread = thread
        self._changed.notify_all()

    def flush(self) -> None:
        """Let what is queued leave, for as long as the hub takes it promptly.

        A server replaces a worker only once it has exited, so users wait for this too.
        """
        with self._changed:
            self._give_up_holds(float("inf"))
            if not self._queue and not self._sending:
                return
            patience = process.settings.limits.max_flush_ms / 1000
            deadline, failures = time.monotonic() + max(_FLUSH_SECONDS, patience), self._failures
            self._hurry.set()  # the hub may be back, so it gets one more attempt
            while (self._queue or self._sending) and self._failures == failures:
                now = time.monotonic()
                if now > deadline or now - (self._attempt_began or now) > patience:
                    break
                self._changed.wait(_FLUSH_POLL_SECONDS)
            self._hurry.clear()
            if (self._queue or self._sending) and process.count("limit_max_flush_ms") == 1:
                log.warning("runs are not reaching Shadowlane: the hub did not take them in time")

    def _give_up_holds(self, now: float) -> float | None:
        """The seconds until the next hold is due."""
        while self._held:
            recorder, (due, _) = next(iter(self._held.items()))
            if due > now:
                return due - now
            recorder.hit("max_hold_seconds")
            self._submit(recorder)
        return None

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._sending = False
                self._changed.notify_all()
                while True:
                    due = self._give_up_holds(time.monotonic())
                    if self._queue:
                        break
                    self._changed.wait(due)
                self._sending = True
            if len(self._queue) < _BATCH_RUNS and self._queued_bytes < _BATCH_BYTES:
                time.sleep(_LINGER_SECONDS)
            with process.guard("exporter"):
                runs = self._take()
                try:
                    self._send(runs)
                finally:
                    with self._changed:
                        self._queued_bytes -= sum(map(len, runs)) + _RUN_OVERHEAD * len(runs)
                    del runs

    def _take(self) -> list[bytes]:
        runs: list[bytes] = []
        taken = 0
        with self._changed:
            while self._queue and len(runs) < _BATCH_RUNS and taken < _BATCH_BYTES:
                runs.append(self._queue.popleft())
                taken += len(runs[-1])
        return runs

    def _send(self, runs: list[bytes]) -> None:
        status = self._post(b'{"format":%d,"runs":[%b]}' % (RunBatch.FORMAT, b",".join(runs)))
        if status is not None and 200 <= status < 300:
            process.count("runs_sent", len(runs))
        elif status in (400, 413, 422) and len(runs) > 1:
            for run in runs:  # one bad run must not take the others with it
                self._send([run])
        elif status is None or status >= 500:
            self._drop(len(runs), "hub_unreachable", "the hub at SHADOWLANE_HUB is down")
        elif status in (401, 403):
            self._drop(len(runs), "unauthorized", "the hub refuses SHADOWLANE_TOKEN")
        elif status == 421:
            self._drop(len(runs), "refused", "SHADOWLANE_HUB names the gateway, not the hub")
        else:
            self._drop(len(runs), "refused", f"the hub answered {status}")

    def _post(self, body: bytes) -> int | None:
        import httpx
        import tenacity

        if self._transport is None:  # in a forked child
            self.prepare()
        settings = process.settings
        headers = {"content-type": "application/json", FOR_HUB_HEADER: "1"}
        if settings.ingest_token:
            headers["authorization"] = f"Bearer {settings.ingest_token}"
        status: int | None = None  # the latest that the hub gave

        def attempt() -> None:
            nonlocal status
            # A hub that answers 5xx may only hiccup, so its attempts share one wait.
            if status is None:
                self._attempt_began = time.monotonic()
            with contextlib.suppress(httpx.HTTPError, httpx.InvalidURL):
                request = httpx.Request(
                    "POST",
                    f"{process.settings.hub}/v1/runs",
                    headers=headers,
                    content=body,
                    extensions={"timeout": httpx.Timeout(_TIMEOUT_SECONDS).as_dict()},
                )
                with contextlib.closing(self._transport.handle_request(request)) as response:
                    response.read()
                status = response.status_code
            if status is None:
                self._attempt_began = None
                self._failures += 1

        def pause(seconds: float) -> None:
            self._hurry.wait(seconds)
            self._hurry.clear()

        tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda _: not status or status >= 500 or status == 429),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSES)),
            stop=tenacity.stop_after_attempt(1 + len(_PAUSES)),
            sleep=pause,
            retry_error_callback=lambda _: None,
        )(attempt)
        self._attempt_began = None
        return status


exporter = Exporter()
