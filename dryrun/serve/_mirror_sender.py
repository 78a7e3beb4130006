"""Sends a live process's captures to the hub, and follows the rules that the hub replies with."""

import json
import os
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from dryrun.runtime._process import process
from dryrun.serve._exporter import OBJECT_FACTOR
from dryrun.serve._left_behind import LeftBehind
from dryrun.serve._sender import BAD_BATCH, LONGEST_PAUSE, Sender, cause_of
from shadow_core.config.mirror import MirrorConfig
from shadow_core.credentials import Credentials
from shadow_core.errors import RecordError
from shadow_core.mirroring import CAPTURES_PATH, CaptureBatch
from shadow_core.replay import ENTRY_PATH, Handshake
from shadow_core.run import Run
from shadow_core.sampling import Fields, Sampler, source_of
from shadow_core.stand_ins import StandIns
from shadow_core.traffic import Mirrored, Request, Response

_CAPTURE_OVERHEAD = 1024
_FIELD_OVERHEAD = 120
_SMALL_RUN = 4096
_COUNTS_SECONDS = 0.5  # between batches that hold only counts of skips
_HANDSHAKE_SECONDS = 5.0  # also the longest that the rules go without a refresh
_ENTRY_PATH = ENTRY_PATH.encode()


@dataclass(slots=True)
class RawCapture:
    """A request as it came, credentials and all. They are removed in the background."""

    method: bytes
    target: bytes
    fields: Fields
    request_body: bytes = b""
    status: int = 0
    response_fields: Fields = ()
    response_body: bytes = b""
    conversation: str | None = None
    is_searched: bool = False  # for its conversation's key
    at: float = 0.0
    seconds: float = 0.0
    id: str = ""
    version: str = ""
    run: Run | bytes = b""


class Rules:
    """The hub's `mirror` section. Methods give the reason to skip a request, or None."""

    def __init__(self, config: MirrorConfig) -> None:
        self.config = config
        self.sampler = Sampler(config)
        self.samples_all = config.share >= 1
        self._credentials = Credentials(config)
        self._kept_names = config.kept_names

    def exclusion(self, capture: RawCapture) -> str | None:
        path = capture.target.partition(b"?")[0]
        if path.startswith(_ENTRY_PATH):  # its decorator includes it
            return "excluded" if self.sampler.is_excluded(capture.method, path) else None
        return None if self.sampler.is_included(capture.method, path) else "excluded"

    def sample_by_request(self, capture: RawCapture) -> str | None:
        capture.is_searched = True
        capture.conversation = capture.conversation or self.sampler.conversation(
            capture.fields, capture.target, capture.request_body
        )
        return None if self.sampler.may_be_sampled(capture.conversation) else "not_sampled"

    def final_check(self, capture: RawCapture) -> str | None:
        """Apply the rules that the request's own thread left to the background."""
        if not capture.is_searched and (
            reason := self.exclusion(capture) or self.sample_by_request(capture)
        ):
            return reason
        fields = [(name.lower(), name, value) for name, value in capture.response_fields]
        request = capture.target, capture.request_body
        capture.conversation, is_sampled = self.sampler.after_response(
            capture.conversation, request, fields, capture.response_body
        )
        if not is_sampled:
            return "not_sampled"
        longest = max(len(capture.request_body), len(capture.response_body))
        return "body_too_large" if longest > self.config.max_body else None

    def written(self, capture: RawCapture) -> tuple[bytes, bytes]:
        """The JSON of a capture and of its run, without credentials and secrets."""
        clean = self._credentials
        request = Request(
            capture.method.decode("latin-1"),
            clean.target(capture.target.decode("latin-1")),
            clean.headers(capture.fields),
            capture.request_body,
        )
        headers = clean.headers(capture.response_fields)
        response = Response(capture.status, headers, capture.response_body)
        stand_ins = StandIns(request, response, self._kept_names)
        stand_ins.add_query(capture.target.decode("latin-1"))
        stand_ins.add_headers(capture.fields, request, response)
        if stand_ins:
            request, response = stand_ins.message(request), stand_ins.message(response)
        mirrored = Mirrored(
            capture.id,
            capture.at,
            request,
            response,
            capture.seconds,
            capture.conversation and str(capture.conversation),
            capture.version,
            source_of(capture.conversation),
        )
        return mirrored.to_json(), stand_ins.written(capture.run)


@dataclass(slots=True)
class _Posting:
    """The batch that the hub may or may not have taken."""

    items: int  # that left the queue for it
    captures: int
    skipped: Counter[str]


class Outlet(Protocol):
    """Another process that sends for this one. Methods say whether it took what they were given."""

    def capture(self, capture: RawCapture, run: bytes) -> bool: ...
    def skip(self, reason: str, count: int) -> bool: ...
    def flush(self) -> None: ...


class CaptureSender(Sender[RawCapture]):
    """A batch is sent until the hub takes it, so every request is counted there exactly once."""

    name, noun = "mirror", "captures"
    batch_items = 1000
    linger_seconds = 0.25  # a POST costs as much as ten captures
    timeout_seconds = 10.0

    def __init__(self) -> None:
        self._left_behind = LeftBehind()
        super().__init__()
        self.rules: Rules | None = None
        self.config = MirrorConfig()  # the limits that hold until the hub gives its own
        self.describe: Callable[[], Handshake] | None = None
        self._rules_text = b""

    def _reset(self) -> None:
        super()._reset()
        self.outlet: Outlet | None = None
        self.collect: Callable[[], None] | None = None  # what other processes have left for it
        self._open_bytes = 0
        self._skipped: Counter[str] = Counter()  # until the hub has taken these counts
        self._id, self._sequence = os.urandom(16).hex(), 0
        self._handshake_due = self._counts_due = self._notes_due = 0.0
        self._posting: _Posting | None = None
        self._left_behind.let_go()
        self._random = random.Random()  # its own, since an agent may seed the shared one

    def _bounds(self) -> tuple[int, int]:
        return self.config.queue_entries, self.config.queue_bytes

    def prepare(self) -> None:
        super().prepare()
        for record in (Run(""), Mirrored("", 0, Request("", ""), Response(0), 0)):
            record.to_json()

    def current_rules(self) -> Rules | None:
        """None until the hub has replied. The first call starts asking it."""
        if self.outlet is None:
            self.start()
        return self.rules

    def introduce_again(self) -> None:
        self._handshake_due = 0.0

    def new_id(self) -> str:
        return self._random.randbytes(16).hex()

    def charge_open(self, size: int) -> bool:
        """Requests under way have a budget of their own, so that they cannot starve the queue."""
        with self._lock:
            if size > 0 and self._open_bytes + size > self.config.queue_bytes:
                return False
            self._open_bytes += size
            return True

    def skip(self, reason: str, count: int = 1) -> None:
        with self._lock:
            if self.outlet and self.outlet.skip(reason, count):
                return
            self._skipped[reason] += count
        if self.outlet:  # which is full, so this process must send for itself
            self.start()

    def submit(self, capture: RawCapture, run: Run, run_size: int) -> None:
        capture.id, capture.version, capture.run = run.id, run.version, run
        size = OBJECT_FACTOR * run_size + _CAPTURE_OVERHEAD * (len(run.turns) + len(run.calls))
        try:
            # A small run is cheaper to write along with others. A large one is smaller as JSON.
            if size > _SMALL_RUN or run.opening or self.outlet:
                capture.run = run.to_json()
                size = len(capture.run)
        except RecordError:
            process.fault(self.name)
            self.skip("mirror_error")
            return
        if self.outlet and isinstance(capture.run, bytes):
            with self._lock:
                if self.outlet.capture(capture, capture.run):
                    return
        self.queue(capture, size)

    def queue(self, capture: RawCapture, run_size: int) -> None:
        size = run_size + len(capture.request_body) + len(capture.response_body)
        size += len(capture.target) + _CAPTURE_OVERHEAD
        for field in capture.fields:
            size += len(field[-1]) + _FIELD_OVERHEAD
        self.put(capture, size)

    def _has_unsent(self) -> bool:
        return bool(self._items or self._skipped)

    def flush(self) -> None:
        if self.outlet:
            with self._lock:
                self.outlet.flush()
        super().flush()
        self._note_unsent()

    def _note_unsent(self) -> None:
        """Leave the batches that would count what is unsent, should this process end now.

        They have their own numbers, so the hub ignores one that it has in fact received.
        """
        with self._lock:
            if not self._has_unsent():
                self._left_behind.withdraw()
                return
            posting = self._posting or _Posting(0, 0, Counter())
            counts = (
                posting.skipped + Counter(primary_exited=posting.captures),
                self._skipped
                - posting.skipped
                + Counter(primary_exited=self._items - posting.items),
            )
            batches = [
                self._head(self._sequence + later, skipped)
                for later, skipped in enumerate(counts)
                if skipped
            ]
            self._left_behind.leave(self._id, batches)

    def _head(self, sequence: int, skipped: Counter[str]) -> dict[str, Any]:
        head = {"format": CaptureBatch.FORMAT, "sender": self._id, "sequence": sequence}
        return head | {"skipped": skipped}

    def _report(self, batch: dict[str, Any]) -> bool:
        """Send one that another process left behind."""
        posts = [self._post(CAPTURES_PATH, json.dumps(batch).encode()) for _ in self._attempts(1)]
        return posts[0][0] in (202, *BAD_BATCH)

    def _tend(self) -> float:
        """An empty batch fetches the rules, and carries the counts and the handshake."""
        while self.rules is None and not self._is_stopped:  # no capture may leave before them
            self._send([])
            if self.rules is None:
                time.sleep(LONGEST_PAUSE)
        if self.collect:
            self.collect()
        now = time.monotonic()
        if self._left_behind.has_note:
            self._note_unsent()
        elif now >= self._notes_due:
            self._notes_due = now + _COUNTS_SECONDS
            self._left_behind.report(self._report)
        has_counts = self._skipped and (self._is_flushing or now >= self._counts_due)
        if not self._queue and (has_counts or now >= self._handshake_due):
            self._send([])
        return 0 if self._is_flushing and self._skipped else _COUNTS_SECONDS

    def _send(self, batch: list[RawCapture]) -> None:
        captures, runs = self._written(batch)
        with self._lock:
            skipped = self._skipped.copy()
            self._sequence += 1
            self._posting = _Posting(len(batch), len(runs), skipped)
            if self._left_behind.has_note:
                self._note_unsent()
        body = b'%b,"agent":%b,"captures":[%b],"runs":[%b]}' % (
            json.dumps(self._head(self._sequence, skipped), separators=(",", ":")).encode()[:-1],
            self._handshake_if_due(),
            b",".join(captures),
            b",".join(runs),
        )
        count = len(runs)
        for copies in (batch, captures, runs):
            copies.clear()  # the hub may be away for long, and the body holds it all again
        is_taken = self._deliver(body)
        with self._lock:
            self._posting = None
            self._skipped -= skipped if is_taken else Counter()
        if is_taken:
            if count:
                process.count("captures_sent", count)
        else:
            if count:
                self.skip("hub_refused", count)
            time.sleep(LONGEST_PAUSE)
        self._counts_due = time.monotonic() + _COUNTS_SECONDS

    def _handshake_if_due(self) -> bytes:
        now = time.monotonic()
        if self.rules is None or now >= self._handshake_due:
            self._handshake_due = now + _HANDSHAKE_SECONDS
            with process.guard(self.name):
                if self.describe:
                    return self.describe().to_json()
        return b"null"

    def _written(self, batch: list[RawCapture]) -> tuple[list[bytes], list[bytes]]:
        """The JSON of the captures that the rules let through, and of their runs."""
        captures, runs, rules = [], [], self.rules
        for capture in batch:
            assert rules
            try:
                if reason := rules.final_check(capture):
                    self.skip(reason)
                else:
                    mirrored, run = rules.written(capture)
                    captures.append(mirrored)
                    runs.append(run)
            except Exception:
                process.fault(self.name)
                self.skip("mirror_error")
        return captures, runs

    def _deliver(self, body: bytes) -> bool:
        """False if the hub will never take it."""
        for _ in self._attempts():
            status, reply = self._post(f"{CAPTURES_PATH}?now={time.time():.3f}", body)
            if status == 202:
                with process.guard("mirror rules"):
                    self._follow(reply)
                return True
            if process.count(f"mirror_failures_{status or 'unreachable'}") == 1:
                self._warn(cause_of(status))
            self._end_flush()  # even for a 5xx, since rq flushes after every job
            if status in BAD_BATCH:
                break
        return False

    def _follow(self, reply: bytes) -> None:
        if self.rules is None or reply != self._rules_text:
            given = json.loads(reply)["mirror"]  # a newer hub may add keys
            known = {key: given[key] for key in MirrorConfig.model_fields if key in given}
            rules = Rules(MirrorConfig(**known))
            self.config, self.rules, self._rules_text = rules.config, rules, reply


sender = CaptureSender()
