"""Sends a live process's captures to the hub, from a bounded queue, on a thread of its own."""

import atexit
import contextlib
import json
import os
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx

from dryrun.runtime._process import log, process
from dryrun.runtime._threads import detached
from dryrun.serve._exporter import exporter
from shadow_core.config.mirror import MirrorConfig
from shadow_core.credentials import Credentials
from shadow_core.errors import RecordError
from shadow_core.mirroring import CAPTURES_PATH, CaptureBatch
from shadow_core.replay import ENTRY_PATH, FOR_HUB_HEADER, Handshake
from shadow_core.run import Run
from shadow_core.sampling import Fields, Sampler
from shadow_core.traffic import Mirrored, Request, Response

_BATCH_BYTES = 2**20
_CAPTURE_OVERHEAD = 1024
_FIELD_OVERHEAD = 120
_LINGER_SECONDS = 0.25  # a POST costs as much as ten captures
_FIRST_PAUSE = 0.05
_SMALL_RUN = 4096
_COUNTS_SECONDS = 0.5  # how long a skipped request waits to be told of
_RULES_SECONDS = 5.0
_LONGEST_PAUSE = 1.0
_TIMEOUT_SECONDS = 10.0
_FLUSH_SECONDS = 5.0  # at most, for a hub that is taking batches
_ENTRY_PATH = ENTRY_PATH.encode()
_CAUSES = {
    None: "the hub at SHADOWLANE_HUB is down",
    401: "the hub refuses SHADOWLANE_TOKEN",
    403: "the hub refuses SHADOWLANE_TOKEN",
    404: "SHADOWLANE_HUB names no hub, or one of an earlier release",
    409: "the hub's config has `kind: model`",
    421: "SHADOWLANE_HUB names the gateway, not the hub",
}


@dataclass(slots=True)
class OwnCapture:
    """A request as it came, credentials and all. It is made fit to leave in the background."""

    method: bytes
    target: bytes
    fields: Fields
    request_body: bytes = b""
    status: int = 0
    response_fields: Fields = ()
    response_body: bytes = b""
    conversation: str | None = None
    has_key: bool = False  # the request was searched for its conversation, and is in the sample
    at: float = 0.0
    seconds: float = 0.0
    id: str = ""
    version: str = ""
    run: Run | bytes = b""
    size: int = 0


class Rules:
    """The hub's `mirror` section. Methods give the reason to skip a request, or None."""

    def __init__(self, config: MirrorConfig) -> None:
        self.config = config
        self.sampler = Sampler(config)
        self.samples_all = config.share >= 1
        self._credentials = Credentials(config)

    def exclusion(self, capture: OwnCapture) -> str | None:
        path = capture.target.partition(b"?")[0]
        if path.startswith(_ENTRY_PATH):  # its decorator includes it
            return "excluded" if self.sampler.is_excluded(capture.method, path) else None
        return None if self.sampler.is_included(capture.method, path) else "excluded"

    def sample_by_request(self, capture: OwnCapture) -> str | None:
        capture.has_key = True
        capture.conversation = capture.conversation or self.sampler.conversation(
            capture.fields, capture.target, capture.request_body
        )
        return None if self.sampler.may_be_sampled(capture.conversation) else "not_sampled"

    def last_look(self, capture: OwnCapture) -> str | None:
        if not capture.has_key and (
            why := self.exclusion(capture) or self.sample_by_request(capture)
        ):
            return why
        if self.sampler.awaits_response(capture.conversation):
            fields = [(name.lower(), name, value) for name, value in capture.response_fields]
            capture.conversation = self.sampler.minted_conversation(fields, capture.response_body)
            if not self.sampler.is_sampled(capture.conversation):
                return "not_sampled"
        longest = max(len(capture.request_body), len(capture.response_body))
        return "body_too_large" if longest > self.config.max_body else None

    def mirrored(self, capture: OwnCapture) -> Mirrored:
        clean = self._credentials
        request = Request(
            capture.method.decode("latin-1"),
            clean.target(capture.target.decode("latin-1")),
            clean.headers(capture.fields),
            capture.request_body,
        )
        headers = clean.headers(capture.response_fields)
        response = Response(capture.status, headers, capture.response_body)
        return Mirrored(
            capture.id,
            capture.at,
            request,
            response,
            capture.seconds,
            capture.conversation,
            capture.version,
        )


class Sender:
    """A batch is sent until the hub takes it, so every request is counted there exactly once."""

    def __init__(self) -> None:
        self.rules: Rules | None = None
        self.config = MirrorConfig()  # the limits that hold until the hub gives its own
        self.describe: Callable[[], Handshake] | None = None
        self._rules_text = b""
        self._reset()
        atexit.register(self.flush)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """A child has no thread, and leaves the queue and the connection to its parent."""
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._hurry = threading.Event()
        self._queue: deque[OwnCapture] = deque()
        self._entries = self._bytes = 0  # with the batch that is being sent
        self._open_bytes = 0
        self._skipped: Counter[str] = Counter()
        self._untold = 0  # requests of which the hub does not know yet
        self._name, self._sequence = os.urandom(16).hex(), 0
        self._attempt_began: float | None = None
        self._failures = 0
        self._random = random.Random()  # its own, since an agent may seed the shared one
        self._is_started = self._is_stopped = False
        self._transport: Any = None

    def prepare(self) -> None:
        """Import now what sending needs: an SDK could meet it half imported on another thread."""
        if self._transport is None:
            is_https = (process.settings.hub or "").startswith("https")
            # A bare transport, because a client would write to the agent's log for each batch.
            self._transport = httpx.HTTPTransport(verify=is_https)
        for record in (Run(""), Mirrored("", 0, Request("", ""), Response(0), 0)):
            record.to_json()

    def started(self) -> Rules | None:
        """The thread starts with the first request, since a server may fork until then."""
        if not self._is_started:
            with self._lock:
                is_first, self._is_started = not self._is_started, True
            if is_first:
                thread = threading.Thread(target=self._serve, name="dryrun-mirror", daemon=True)
                detached(thread.start)
        return self.rules

    def new_id(self) -> str:
        return self._random.randbytes(16).hex()

    @property
    def is_full(self) -> bool:
        return self._entries >= self.config.queue_entries or self._bytes >= self.config.queue_bytes

    def charge_open(self, size: int) -> bool:
        """Requests under way have a budget of their own, so that they cannot starve the queue."""
        with self._lock:
            if size > 0 and self._open_bytes + size > self.config.queue_bytes:
                return False
            self._open_bytes += size
            return True

    def skip(self, reason: str) -> None:
        with self._lock:
            self._skipped[reason] += 1
            self._untold += 1

    def submit(self, capture: OwnCapture, run: Run, run_size: int) -> None:
        capture.id, capture.version, capture.run = run.id, run.version, run
        run_size = 8 * run_size + _CAPTURE_OVERHEAD * (len(run.turns) + len(run.calls))
        try:
            # A small run is cheaper to write along with others. A large one is smaller as JSON.
            if run_size > _SMALL_RUN or run.opening:
                capture.run = run.to_json()
                run_size = len(capture.run)
        except RecordError:
            process.fault("mirror")
            self.skip("mirror_error")
            return
        size = len(capture.request_body) + len(capture.response_body) + run_size
        size += len(capture.target) + _CAPTURE_OVERHEAD
        for field in capture.fields:
            size += len(field[-1]) + _FIELD_OVERHEAD
        capture.size = size
        with self._lock:
            self._untold += 1
            if self.is_full or self._bytes + size > self.config.queue_bytes:
                self._skipped["queue_full"] += 1
                return
            self._queue.append(capture)
            self._entries += 1
            self._bytes += size
        if not self._wake.is_set():
            self._wake.set()

    def flush(self) -> None:
        """Let what is queued leave, for as long as the hub takes it promptly."""
        exporter.flush()  # which gives up the runs that are still held
        if not self._untold:
            return
        patience = process.settings.limits.max_flush_ms / 1000
        deadline, failures = time.monotonic() + max(_FLUSH_SECONDS, patience), self._failures
        while self._untold and self._failures == failures:
            now = time.monotonic()
            if now > deadline or now - (self._attempt_began or now) > patience:
                break
            self._hurry.set()
            self._wake.set()
            time.sleep(0.002)
        self._hurry.clear()

    def stop(self) -> None:
        """For tests: end the thread, and send nothing more."""
        atexit.unregister(self.flush)
        self._is_stopped = True

    def _serve(self) -> None:
        rules_due = 0.0
        while not self._is_stopped:
            with process.guard("mirror"):
                is_due = self.rules is None or time.monotonic() >= rules_due
                if is_due or self._untold:
                    self._send_batch(introduce=is_due)
                if is_due:
                    rules_due = time.monotonic() + _RULES_SECONDS
            if self.rules is None:
                time.sleep(_LONGEST_PAUSE)
            elif self._bytes < _BATCH_BYTES:
                self._wake.clear()
                if self._queue or self._wake.wait(_COUNTS_SECONDS):
                    # A small queue must not fill for the sake of a larger batch.
                    is_busy = self._entries * 10 > self.config.queue_entries or (
                        self._bytes * 10 > self.config.queue_bytes
                    )
                    self._hurry.wait(0 if is_busy else _LINGER_SECONDS)

    def _send_batch(self, introduce: bool) -> None:
        taken = self._take() if self.rules else []
        captures, runs, skipped = self._prepared(taken)
        count, size = len(taken), sum(each.size for each in taken)
        del taken  # the hub may be away for long, and the body below holds it all again
        with self._lock:
            skipped += self._skipped
            self._skipped = Counter()
        agent = b"null"
        with process.guard("mirror"):
            agent = self.describe().to_json() if introduce and self.describe else agent
        self._sequence += 1
        head = {"format": CaptureBatch.FORMAT, "sender": self._name, "sequence": self._sequence}
        body = b'%b,"agent":%b,"captures":[%b],"runs":[%b]}' % (
            json.dumps(head | {"skipped": skipped}, separators=(",", ":")).encode()[:-1],
            agent,
            b",".join(captures),
            b",".join(runs),
        )
        sent = len(runs)
        del captures, runs
        is_taken = self._deliver(body)
        with self._lock:
            self._entries -= count
            self._bytes -= size
            if is_taken:
                self._untold -= sent + skipped.total()
            else:
                self._skipped += skipped + Counter(hub_refused=sent)
        if is_taken and sent:
            process.count("captures_sent", sent)
        elif not is_taken:
            time.sleep(_LONGEST_PAUSE)

    def _take(self) -> list[OwnCapture]:
        """A large capture goes alone, so that no other is lost if the hub refuses it."""
        taken: list[OwnCapture] = []
        room = _BATCH_BYTES
        while self._queue and (not taken or self._queue[0].size <= room):
            taken.append(self._queue.popleft())
            room -= taken[-1].size
        return taken

    def _prepared(self, taken: list[OwnCapture]) -> tuple[list[bytes], list[bytes], Counter[str]]:
        captures, runs, skipped, rules = [], [], Counter[str](), self.rules
        for capture in taken:
            assert rules
            try:
                if reason := rules.last_look(capture):
                    skipped[reason] += 1
                else:
                    run = capture.run if isinstance(capture.run, bytes) else capture.run.to_json()
                    captures.append(rules.mirrored(capture).to_json())
                    runs.append(run)
            except Exception:
                process.fault("mirror")
                skipped["mirror_error"] += 1
        return captures, runs, skipped

    def _deliver(self, body: bytes) -> bool:
        """False if the hub will never take it."""
        pause = _FIRST_PAUSE
        while not self._is_stopped:
            status, reply = self._post(body)
            if status == 202:
                with process.guard("mirror rules"):
                    self._follow(reply)
                return True
            self._failures += 1
            if process.count(f"mirror_failures_{status or 'unreachable'}") == 1:
                cause = _CAUSES.get(status, f"the hub answered {status}")
                log.warning("captures are not reaching Shadowlane: %s", cause)
            if status in (400, 413, 422):
                return False
            self._hurry.clear()
            self._hurry.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return False

    def _post(self, body: bytes) -> tuple[int | None, bytes]:
        settings = process.settings
        headers = {"content-type": "application/json", FOR_HUB_HEADER: "1"}
        if settings.ingest_token:
            headers["authorization"] = f"Bearer {settings.ingest_token}"
        try:
            if self._transport is None:  # in a forked child
                self.prepare()
            self._attempt_began = time.monotonic()
            request = httpx.Request(
                "POST",
                f"{settings.hub}{CAPTURES_PATH}?now={time.time():.3f}",
                headers=headers,
                content=body,
                extensions={"timeout": httpx.Timeout(_TIMEOUT_SECONDS).as_dict()},
            )
            with contextlib.closing(self._transport.handle_request(request)) as response:
                return response.status_code, response.read()
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError):
            return None, b""
        finally:
            self._attempt_began = None

    def _follow(self, reply: bytes) -> None:
        if reply != self._rules_text:
            given = json.loads(reply)["mirror"]
            known = {key: given[key] for key in MirrorConfig.model_fields if key in given}
            rules = Rules(MirrorConfig(**known))
            self.config, self.rules, self._rules_text = rules.config, rules, reply


sender = Sender()
