"""A user's request while a live process records it."""

from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from dryrun.codec._exceptions import describe
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from dryrun.serve._exporter import exporter
from shadow_core.stand_ins import StandIns
from shadow_core.traffic import Headers, Request, Response

Field = tuple[bytes, bytes]
Head = tuple[bytes, bytes, Sequence[Sequence[bytes]], bool]  # method, target, fields, has a body

_MOST_READ = 16 * 2**20  # two bodies of the default mirror.max_body


class LiveRequest:
    """What a middleware reports to as a request passes. Nothing here waits.

    Behind a gateway it is a `GatewayRequest`, and with none an `OpenCapture`.
    """

    __slots__ = ("has_response", "recorder", "wants_body")

    announces_version = True  # in a response header, for the gateway
    takes_unread_body = False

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
        raise NotImplementedError


class GatewayRequest(LiveRequest):
    """Sends only the run. It reads the bodies for the secrets that the gateway replaces in them."""

    __slots__ = ("_bodies", "_fields", "_keep", "_size", "_target")

    def __init__(self, recorder: Recorder, head: Head, gateway_mark: str) -> None:
        super().__init__(recorder)
        _, self._target, fields, self.wants_body = head
        self._fields: list[Iterable[Sequence[bytes]]] = [fields, ()]
        self._bodies: tuple[list[bytes], list[bytes]] = [], []
        self._size = 0
        self._keep = unquote(gateway_mark.partition("keep=")[2]).split(",")

    def add_request(self, piece: bytes, is_last: bool) -> None:
        self._add(self._bodies[0], piece)
        self.wants_body = not is_last

    def start_response(self, status: int, fields: Iterable[Field]) -> None:
        super().start_response(status, fields)
        self._fields[1] = list(fields)

    def add_response(self, piece: bytes) -> None:
        self._add(self._bodies[1], piece)

    def _add(self, pieces: list[bytes], piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= _MOST_READ:
            pieces.append(piece if type(piece) is bytes else bytes(piece))

    def finish(self) -> None:
        asked, answered = map(b"".join, self._bodies)
        self._bodies = [], []
        request = Request("", "", _body_headers(self._fields[0]), asked)
        response = Response(0, _body_headers(self._fields[1]), answered)
        stand_ins = StandIns(request, response, [*filter(None, self._keep)])
        stand_ins.add_query(self._target.decode("latin-1"))
        stand_ins.add_headers(self._fields[0], request, response)
        exporter.finish(self.recorder, write=stand_ins.written)


def _body_headers(fields: Iterable[Sequence[bytes]]) -> Headers:
    return [
        (name.decode(), bytes(field[-1]).decode("latin-1"))
        for field in fields
        if (name := bytes(field[0]).lower()) in (b"content-type", b"content-encoding")
    ]


def note_crash(recorder: Recorder, error: BaseException) -> None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    with process.guard("recording"):
        recorder.fail("crash", f"{type(error).__name__}: {describe(error).message}")
