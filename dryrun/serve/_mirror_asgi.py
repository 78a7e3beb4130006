"""Captures the requests of an ASGI app."""

from typing import Any
from urllib.parse import quote

from dryrun.serve import _mirror
from dryrun.serve._mirror import OpenCapture
from shadow_core.replay import HEADER_PREFIX

Message = Any

_OWN_PREFIX = HEADER_PREFIX.encode()
_HOP_BY_HOP = frozenset(b"connection expect keep-alive te transfer-encoding upgrade".split())


def tap(scope: Message, receive: Any, send: Any) -> "AsgiTap | None":
    """None if the request is not mirrored."""
    fields, has_body, waits = [], scope.get("http_version", "1.1") not in ("1.0", "1.1"), False
    has_body = has_body and scope["method"] not in ("GET", "HEAD")
    for field in scope["headers"]:
        name = field[0]
        if name in _HOP_BY_HOP:
            has_body |= name == b"transfer-encoding"
            waits |= name == b"expect"
        elif not name.startswith(_OWN_PREFIX):
            fields.append(field)
            if name == b"content-length":
                has_body = field[1] != b"0"
    path = (scope.get("raw_path") or quote(scope["path"]).encode()).partition(b"?")[0]
    if root := scope.get("root_path"):  # a shadow process has one of its own
        rest = path.removeprefix(quote(root).encode())
        path = rest if rest.startswith(b"/") else path
    target = path + b"?" + query if (query := scope.get("query_string")) else path
    capture = _mirror.begin(scope["method"].encode(), target, fields, has_body)
    return AsgiTap(capture, receive, send, has_body, waits) if capture else None


class AsgiTap:
    """Stands between the server and the app, and changes nothing that passes."""

    __slots__ = ("_early", "_receive", "_send", "_waits", "capture", "has_request", "has_response")

    def __init__(
        self, capture: OpenCapture, receive: Any, send: Any, has_body: bool, waits: bool
    ) -> None:
        self.capture, self._receive, self._send = capture, receive, send
        self.has_request, self.has_response = not has_body, False
        self._waits = waits  # the client sends its body only once it is asked for it
        self._early: list[Message] = []

    async def receive(self) -> Message:
        if self._early:
            return self._early.pop(0)
        self._waits = True  # the app reads for itself
        message = await self._receive()
        self._note(message)
        return message

    def _note(self, message: Message) -> None:
        if message["type"] == "http.request" and not self.has_request:
            self.has_request = not message.get("more_body")
            self.capture.add_request(message.get("body", b""), self.has_request)

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind == "http.response.start":
            if not isinstance(headers := message.get("headers", ()), list | tuple):
                message = {**message, "headers": list(headers)}  # it can be read only once
            self.capture.respond(int(message["status"]), message.get("headers", ()))
        elif kind == "http.response.body":
            self.capture.add_response(message.get("body", b""))
            if not message.get("more_body"):
                self.has_response = True
                self.capture.recorder.responded()
                if not (self.has_request or self._waits or self.capture.skipped):
                    self._take_arrived_body()
        elif kind in ("http.response.pathsend", "http.response.zerocopysend"):
            self.capture.abandon("excluded")  # a file, which the server sends by itself
        await self._send(message)

    def _take_arrived_body(self) -> None:
        """The app ignored the body, which a candidate may not. Only what is here can be had."""
        reading = self._receive().__await__()
        try:
            next(reading)
        except StopIteration as done:
            self._early.append(done.value)
            self._note(done.value)
        except Exception:
            return
        else:
            reading.close()

    def finish(self) -> None:
        self.capture.finish(has_request=self.has_request, has_response=self.has_response)
