"""A live process that samples and captures its own requests, with no gateway before it."""

import time
from collections.abc import Iterable

from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from dryrun.serve._exporter import exporter
from dryrun.serve._live import Field, LiveRequest
from dryrun.serve._mirror_sender import RawCapture, sender
from shadow_core.run import Run
from shadow_core.sampling import Fields
from shadow_core.traffic import has_last_event

_SMALL_BODY = 2**16  # up to here a body is not charged while open, and is parsed at once


def begin(method: bytes, target: bytes, fields: Fields, has_body: bool) -> "OpenCapture | None":
    """None if the request is not mirrored. It is then counted already."""
    capture, rules = RawCapture(method, target, fields), sender.current_rules()
    # Before the hub has given its rules all is captured, and the sender sorts it out later.
    if rules is not None:
        reason = rules.exclusion(capture)
        # Where all is sampled, finding the conversation can wait for the background.
        must_choose = reason is None and not rules.samples_all
        if must_choose and not (has_body and rules.sampler.reads_body):
            reason = rules.sample_by_request(capture)
        if reason:
            sender.skip(reason)
            return None
    return opened(capture, has_body)


def opened(capture: RawCapture, has_body: bool) -> "OpenCapture | None":
    if not sender.has_room():
        sender.skip("queue_full")
        return None
    return OpenCapture(capture, has_body)


class OpenCapture(LiveRequest):
    """Collects one request and its response as they pass. Nothing here waits or raises."""

    __slots__ = ("_charged", "_request", "_response", "_sizes", "capture", "skipped")

    announces_version = False
    takes_unread_body = True

    def __init__(self, capture: RawCapture, has_body: bool) -> None:
        super().__init__(Recorder(sender.new_id()))
        self.recorder.mirrored = True
        self.capture, self.wants_body = capture, has_body
        self.skipped: str | None = None
        self._request: list[bytes] = []
        self._response: list[bytes] = []
        self._sizes = [0, 0]
        self._charged = 0

    def add_request(self, piece: bytes, is_last: bool) -> None:
        if not self.wants_body:
            return
        self.wants_body = not is_last
        self._add(self._request, 0, piece)
        capture, rules = self.capture, sender.rules
        undecided = rules and not (rules.samples_all or capture.is_searched or self.skipped)
        if is_last and rules and undecided and self._sizes[0] <= _SMALL_BODY:
            capture.request_body = b"".join(self._request)
            with process.guard("mirror"):  # so that a request outside the sample costs no more
                if reason := rules.sample_by_request(capture):
                    self.abandon(reason)

    def start_response(self, status: int, fields: Iterable[Field]) -> None:
        self.recorder.run.status = self.capture.status = status
        self.capture.response_fields = list(fields)

    def add_response(self, piece: bytes) -> None:
        self._add(self._response, 1, piece)

    def _add(self, pieces: list[bytes], side: int, piece: bytes) -> None:
        if self.skipped or not piece:
            return
        size = self._sizes[side] = self._sizes[side] + len(piece)
        if size > sender.config.max_body:
            self.abandon("body_too_large")
            return
        if size > _SMALL_BODY:
            if not sender.charge_open(len(piece)):
                self.abandon("queue_full")
                return
            self._charged += len(piece)
        pieces.append(piece if type(piece) is bytes else bytes(piece))

    def abandon(self, reason: str) -> None:
        """The first reason stands. The rest of the run is not recorded."""
        self.skipped, self.wants_body = self.skipped or reason, False
        self._release()
        self.recorder.close()

    def _release(self) -> None:
        self._request, self._response = [], []
        if self._charged:
            sender.charge_open(-self._charged)
            self._charged = 0

    def finish(self) -> None:
        capture, recorder = self.capture, self.recorder
        recorder.responded()
        if not self.skipped and (self.wants_body or not self.has_response):
            self._judge_partial()
        if self.skipped:
            sender.skip(self.skipped)
            return
        capture.request_body, capture.response_body = map(b"".join, (self._request, self._response))
        capture.at, capture.seconds = time.time(), recorder.run.seconds or 0.0
        self._release()
        if recorder.when_released(_nothing):
            exporter.finish(recorder, self._deliver)  # which bounds how long a run is held
        else:
            self._deliver(recorder.close())

    def _deliver(self, run: Run) -> None:
        sender.submit(self.capture, run, self.recorder.size)

    def _judge_partial(self) -> None:
        """Decide whether a request or a response that was not seen whole is still of use."""
        run, has_request = self.recorder.run, not self.wants_body
        if run.error and not self.capture.status:
            self.start_response(500, [])  # as the server will
        elif not (self.has_response or has_last_event(b"".join(self._response))):
            self.abandon("primary_broken" if run.error else "client_left")
        if not has_request:
            is_refused = self.capture.status >= 400 and not run.turns
            self.abandon("refused_by_primary" if is_refused else "body_unread")


def _nothing() -> None:
    pass
