"""rq forks for each job. Its worker sends the job's captures, so that no job waits for the hub.

The worker also loads what recording needs, once, and keeps the captures while the hub is away.
"""

import dataclasses
import json
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dryrun.runtime._process import process
from dryrun.serve._handover import Handover
from dryrun.serve._mirror_sender import RawCapture, Rules, sender
from shadow_core.config.mirror import MirrorConfig
from shadow_core.replay import Handshake
from shadow_core.sampling import Fields

_handover: ContextVar[Handover | None] = ContextVar("dryrun_handover", default=None)


class JobOutlet:
    """In the job's process, where it takes the place of the sender's queue."""

    def __init__(self, handover: Handover) -> None:
        self._write = handover.write
        self._counters = process.counters.copy()
        self._loaded = _loaded()

    def capture(self, capture: RawCapture, run: bytes) -> bool:
        if self._loaded != _loaded() and sender.describe:  # the worker lacks what the job imported
            self._write(b"handshake", sender.describe().to_json())
            self._loaded = _loaded()
        fields = _as_text(capture.fields), _as_text(capture.response_fields)
        times = capture.at, capture.seconds
        about = capture.status, capture.conversation, *times, capture.id, capture.version, *fields
        raw = capture.method, capture.target, capture.request_body, capture.response_body
        return self._write(b"capture", json.dumps(about).encode(), *raw, run)

    def skip(self, reason: str, count: int) -> bool:
        return self._write(b"skip", reason.encode(), b"%d" % count)

    def flush(self) -> None:
        if counted := process.counters - self._counters:
            self._write(b"counters", json.dumps(counted).encode())
            self._counters += counted


class JobInlet:
    """In the worker. `describe` gives the worker's own handshake."""

    def __init__(self, describe: Callable[[], Handshake]) -> None:
        self._describe = describe
        self._of_a_job: Handshake | None = None
        self._open: set[Handover] = set()
        # A module that the sender's thread is importing at a fork is never finished in the job.
        Rules(MirrorConfig()).written(RawCapture(b"POST", b"/", [], b"{}", run=b"{}"))
        describe().to_json()
        "".encode("idna")

    def describe(self) -> Handshake:
        if self._of_a_job is None:
            return self._describe()
        return dataclasses.replace(self._of_a_job, counters=dict(process.counters))

    def execute(self, execute_job: Callable[[], Any]) -> Any:
        handover = None
        with process.guard("entry"):
            sender.collect = self.collect
            sender.start()
            self._open.add(handover := Handover())
        token = _handover.set(handover)
        try:
            return execute_job()
        finally:
            _handover.reset(token)
            if handover:
                self._open.discard(handover)
                self._take(handover, is_last=True)

    def collect(self) -> None:
        """A job may go on for long after an entry that it called."""
        for handover in [*self._open]:
            self._take(handover)

    def enter_job(self) -> None:
        self._open.clear()
        self._of_a_job = None
        if handover := _handover.get():
            # Without rules all is captured. The worker samples, since it has seen the other jobs.
            sender.outlet, sender.rules = JobOutlet(handover), None

    def _take(self, handover: Handover, is_last: bool = False) -> None:
        with process.guard("entry"):
            for kind, *parts in handover.read(is_last=is_last):
                if kind == b"capture":
                    sender.queue(_capture_of(*parts), len(parts[-1]))
                elif kind == b"skip":
                    sender.skip(parts[0].decode(), int(parts[1]))
                elif kind == b"counters":
                    for name, count in json.loads(parts[0]).items():
                        process.count(name, count)
                else:
                    self._of_a_job = Handshake.from_json(parts[0])
                    sender.introduce_again()


def _loaded() -> tuple[int, int]:
    return len(sys.modules), len(process.tools)


def _capture_of(
    about: bytes, method: bytes, target: bytes, asked: bytes, answered: bytes, run: bytes
) -> RawCapture:
    status, conversation, at, seconds, id, version, *texts = json.loads(about)
    fields, response_fields = map(_as_bytes, texts)
    exchange = method, target, fields, asked, status, response_fields, answered
    return RawCapture(*exchange, conversation, False, at, seconds, id, version, run)


def _as_text(fields: Fields) -> list[list[str]]:
    return [[part.decode("latin-1") for part in field] for field in fields]


def _as_bytes(fields: list[list[str]]) -> Fields:
    return [[part.encode("latin-1") for part in field] for field in fields]
