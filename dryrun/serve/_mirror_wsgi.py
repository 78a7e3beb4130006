"""Captures the requests of a WSGI app."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from dryrun.serve import _mirror
from dryrun.serve._mirror import OpenCapture
from shadow_core.traffic import Headers

_LEFT_OUT = tuple(
    f"HTTP_{name}"
    for name in ["CONNECTION", "EXPECT", "KEEP_ALIVE", "TE", "TRANSFER_ENCODING", "UPGRADE"]
)
_MOST_UNREAD = 2**16  # so little comes with the headers, and a server would discard it anyway


def tap(environ: dict[str, Any]) -> "WsgiTap | None":
    """None if the request is not mirrored."""
    fields = []
    for key, value in environ.items():
        if key.startswith("HTTP_"):
            if key in _LEFT_OUT or key.startswith(("HTTP_X_SHADOWLANE_", "HTTP_CONTENT_TYPE")):
                continue
            key = key[5:]
        elif key not in ("CONTENT_TYPE", "CONTENT_LENGTH") or not value:
            continue
        fields.append((_bytes(key.lower().replace("_", "-")), _bytes(value)))
    target = _bytes(quote(environ.get("PATH_INFO") or "/", "/:@!$&'()*+,;=", "latin-1"))
    if query := environ.get("QUERY_STRING"):
        target += b"?" + _bytes(query)
    given = environ.get("CONTENT_LENGTH") or ""
    length = int(given) if given.isdecimal() else None
    if length is None and "HTTP_TRANSFER_ENCODING" not in environ:
        length = 0
    capture = _mirror.begin(_bytes(environ["REQUEST_METHOD"]), target, fields, length != 0)
    return WsgiTap(capture, environ, length) if capture else None


def _bytes(text: str) -> bytes:
    return text.encode("latin-1", "replace")


class WsgiTap:
    def __init__(self, capture: OpenCapture, environ: dict[str, Any], length: int | None) -> None:
        self.capture = capture
        self.has_response = False
        self._waits = "HTTP_EXPECT" in environ
        self._input = _CopiedInput(environ["wsgi.input"], capture, length)
        if length != 0:
            environ["wsgi.input"] = self._input

    def respond(self, status: str, headers: Headers) -> None:
        self.capture.respond(int(status[:3]), [(_bytes(k), _bytes(v)) for k, v in headers])

    def writer(self, write: Callable[[bytes], Any]) -> Callable[[bytes], Any]:
        def copy_and_write(piece: bytes) -> Any:
            self.capture.add_response(piece)
            return write(piece)

        return copy_and_write

    def finish(self) -> None:
        left, is_served = self._input.left, 0 < self.capture.capture.status < 400
        wanted = is_served and self.has_response and not (self._waits or self.capture.skipped)
        if wanted and left and left <= _MOST_UNREAD:
            with contextlib.suppress(Exception):  # each server has its own for a client that left
                self._input.read(left)
        self.capture.finish(has_request=self._input.left == 0, has_response=self.has_response)


class _CopiedInput:
    """The request's body, copied as the app reads it."""

    def __init__(self, stream: Any, capture: OpenCapture, length: int | None) -> None:
        self._stream, self._capture = stream, capture
        self.left = length  # None while a chunked body goes on

    def _copied(self, piece: bytes, is_end: bool) -> bytes:
        if self.left != 0:
            if self.left is not None:
                self.left = max(0, self.left - len(piece))
            elif is_end:
                self.left = 0
            self._capture.add_request(piece, self.left == 0)
        return piece

    def read(self, *size: int | None) -> bytes:
        piece, asked = self._stream.read(*size), next(iter(size), None)
        return self._copied(piece, asked is None or asked < 0 or (asked > 0 and not piece))

    def readinto(self, buffer: Any) -> int:
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readline(self, *size: int) -> bytes:
        line = self._stream.readline(*size)
        return self._copied(line, not line)

    def readlines(self, *_: int) -> list[bytes]:
        return list(self)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
