"""A user's request while a live process records it."""

from collections.abc import Iterable

from dryrun.codec._exceptions import describe
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from dryrun.serve._exporter import exporter

Field = tuple[bytes, bytes]


class LiveRequest:
    """What a middleware reports to as a request passes. Nothing here waits.

    This class keeps only the run, since a gateway has the request and the response. With no
    gateway, its subclass `OpenCapture` keeps those too.
    """

    __slots__ = ("has_response", "recorder", "wants_body")

    announces_version = True  # in a response header, for the gateway

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.wants_body = self.has_response = False

    def add_request(self, piece: bytes, is_last: bool) -> None:
        pass

    def start_response(self, status: int, fields: Iterable[Field]) -> None:
        self.recorder.run.status = status

    def add_response(self, piece: bytes) -> None:
        pass

    def end_response(self) -> None:
        self.has_response = True
        self.recorder.responded()

    def abandon(self, reason: str) -> None:
        """The request cannot be captured. A gateway decides that for itself."""

    def finish(self) -> None:
        exporter.finish(self.recorder)


def note_crash(recorder: Recorder, error: BaseException) -> None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    with process.guard("recording"):
        recorder.fail("crash", f"{type(error).__name__}: {describe(error).message}")
