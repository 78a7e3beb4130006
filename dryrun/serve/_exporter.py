"""Ends a live process's runs, and sends the hub those that a gateway asked for."""

import time
from collections.abc import Callable
from typing import NamedTuple

from dryrun.runtime._code import tool_code
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from dryrun.serve._sender import BAD_BATCH, Sender, cause_of
from shadow_core.errors import RecordError
from shadow_core.replay import RunBatch
from shadow_core.run import Run
from shadow_core.secret_names import may_hold_secret

_RUN_OVERHEAD = 120  # bytes of memory for a queued run, beside its JSON
OBJECT_FACTOR = 8  # Python objects take up to about this many times their JSON
_ATTEMPTS = 17  # 12 s: enough to outlast a hub's restart, and about as long as a worker waits


class _Held(NamedTuple):
    due: float
    size: int
    deliver: Callable[[Run], None]


class Exporter(Sender[bytes]):
    """Queues runs as JSON, which is a fraction of the objects' size."""

    name, noun = "exporter", "runs"
    batch_items = 100
    linger_seconds = 0.02  # a worker is waiting for the run
    timeout_seconds = 5.0

    def _reset(self) -> None:
        super()._reset()
        self._held: dict[Recorder, _Held] = {}  # oldest first
        self._held_bytes = 0

    def _bounds(self) -> tuple[int, int]:
        limits = process.settings.limits
        return limits.max_queued_runs, limits.max_queued_bytes

    def prepare(self) -> None:
        super().prepare()
        Run("").to_json()  # imports pydantic
        may_hold_secret("")  # compiles its pattern

    def finish(
        self,
        recorder: Recorder,
        deliver: Callable[[Run], None] | None = None,
        write: Callable[[Run], bytes] = Run.to_json,
    ) -> None:
        """Close the run once nothing holds it open, and send it, or else pass it to `deliver`."""
        recorder.responded()
        tool_code.sign(recorder.run)
        limits, size = recorder.limits, recorder.size * OBJECT_FACTOR
        deliver = deliver or (lambda run: self._submit(run, recorder.size, write))
        with process.guard(self.name), self._lock:
            if recorder.closed or recorder in self._held:
                return
            if recorder.when_released(lambda: self._release(recorder)):
                if len(self._held) >= limits.max_queued_runs:
                    recorder.hit("max_queued_runs")
                elif self._held_bytes + size > limits.max_queued_bytes:
                    recorder.hit("max_queued_bytes")
                else:
                    due = time.monotonic() + limits.max_hold_seconds
                    self._held[recorder] = _Held(due, size, deliver)
                    self._held_bytes += size
                    self._wake_thread()
                    return
            deliver(recorder.close())

    def _release(self, recorder: Recorder) -> None:
        with process.guard(self.name), self._lock:
            if held := self._held.pop(recorder, None):
                self._held_bytes -= held.size
                held.deliver(recorder.close())

    def _give_up_holds(self, now: float) -> float | None:
        """Returns the seconds until the next hold is due."""
        with self._lock:
            while self._held:
                recorder, held = next(iter(self._held.items()))
                if held.due > now:
                    return held.due - now
                recorder.hit("max_hold_seconds")
                self._release(recorder)
        return None

    def _tend(self) -> float | None:
        return self._give_up_holds(time.monotonic())

    def flush(self) -> None:
        self._give_up_holds(float("inf"))
        super().flush()

    def _submit(self, run: Run, least_size: int, write: Callable[[Run], bytes]) -> None:
        if process.settings.hub is None:
            self.skip("no_hub", cause="SHADOWLANE_HUB is not set")
        elif not self.has_room(least_size):  # known without the cost of writing it
            self.skip("queue_full")
        else:
            try:
                data = write(run)
            except RecordError as error:
                self.skip("refused", cause=str(error))
            else:
                self.put(data, len(data) + _RUN_OVERHEAD)

    def skip(self, reason: str, count: int = 1, cause: str = "dryrun failed to send them") -> None:
        process.count("runs_dropped", count)
        if process.count(f"runs_dropped_{reason}", count) == count:
            self._warn("the hub is not keeping up" if reason == "queue_full" else cause)

    def _send(self, batch: list[bytes]) -> None:
        body = b'{"format":%d,"runs":[%b]}' % (RunBatch.FORMAT, b",".join(batch))
        status = None
        for _ in self._attempts(_ATTEMPTS):
            status = self._post("/v1/runs", body)[0]
            if status and status < 500 and status != 429:
                break
        if status and 200 <= status < 300:
            process.count("runs_sent", len(batch))
        elif status in BAD_BATCH and len(batch) > 1:
            for run in batch:  # one bad run must not take the others with it
                self._send([run])
        elif status is None or status >= 500:
            self.skip("hub_unreachable", len(batch), cause_of(None))
        else:
            reason = "unauthorized" if status in (401, 403) else "refused"
            self.skip(reason, len(batch), cause_of(status))


exporter = Exporter()
