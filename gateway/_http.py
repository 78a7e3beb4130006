"""HTTP/1.1 messages on a connection.

llhttp (through httptools) checks header fields and chunk framing. Each side is framed anew from
what it parsed, so an upstream cannot see a message end anywhere but where the gateway saw it end.
"""

import functools
import re
from http import HTTPStatus

import httptools

from gateway._connection import Broken, Connection
from shadow_core.replay import HEADER_PREFIX
from shadow_core.traffic import HOP_BY_HOP

Field = tuple[bytes, bytes, bytes]  # the name in lower case, the name as sent, the value

CHUNKED = -1
UNTIL_CLOSE = -2
CHUNKED_LINE = b"Transfer-Encoding: chunked\r\n"
CLOSE_LINE = b"Connection: close\r\n"
WEBSOCKET_LINES = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"

# First lines are matched here, since llhttp knows only a fixed list of methods.
_REQUEST_LINE = re.compile(rb"([!#$%&'*+.^_`|~\w-]+) ([^\x00-\x20\x7f]+) HTTP/1\.([01])\r\n")
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)(?: ([^\x00\r\n]*))?\r\n")
_ABSOLUTE_TARGET = re.compile(rb"https?://(?:[^/?#@]*@)?([^/?#]+)/?(.*)", re.IGNORECASE)
_FIRST_BYTE = re.compile(rb"[\r\n]*(?:[!#$%&'*+.^_`|~\w-]|\Z)")
_LENGTH_LINE = re.compile(rb"^(content-length:)([^\r\n]*)\r\n", re.IGNORECASE | re.MULTILINE)
_ANY_FIRST_LINE = b"POST / HTTP/1.1\r\n"
_OWN_PREFIX = HEADER_PREFIX.encode()
_HOP_BY_HOP = frozenset(name.encode() for name in HOP_BY_HOP)


@functools.lru_cache(maxsize=256)
def _classify(name: bytes) -> tuple[bytes, bool]:
    lower = name.lower()
    # WSGI servers read an underscore as a hyphen.
    return lower, lower in _HOP_BY_HOP or lower.replace(b"_", b"-").startswith(_OWN_PREFIX)


class Head:
    """A message's header fields, without those that end at the gateway."""

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.fields: list[Field] = []
        self.withheld: dict[bytes, bytes] = {}  # hop-by-hop fields, and Shadowlane's own
        self.length: int | None = None
        self.keep_alive = True

    def on_header(self, name: bytes, value: bytes) -> None:
        lower, is_withheld = _classify(name)
        if is_withheld:
            earlier = self.withheld.get(lower)
            self.withheld[lower] = value.strip() if earlier is None else earlier + b"," + value
        else:
            self.fields.append((lower, name, value))
            if lower == b"content-length":
                self.length = int(value)

    def get(self, name: bytes) -> bytes | None:
        for lower, _, value in self.fields:
            if lower == name:
                return value.strip()
        return None

    def _parse(self, connection: Connection, lines: bytes, is_old: bool) -> None:
        try:
            httptools.HttpRequestParser(self).feed_data(_ANY_FIRST_LINE + lines)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError:
            if (mended := _with_one_length(lines)) == lines:
                raise Broken(connection, "malformed") from None
            self.fields, self.withheld = [], {}
            self._parse(connection, mended, is_old)
            return
        self.keep_alive = not is_old
        if (coding := self.withheld.get(b"transfer-encoding")) is not None:
            if coding.lower() != b"chunked" or is_old or self.length is not None:
                raise Broken(connection, "malformed")
            self.length = CHUNKED
        if (options := self.withheld.get(b"connection")) and options != b"keep-alive":
            named = {option.strip() for option in options.lower().split(b",")}
            self.keep_alive = self.keep_alive and b"close" not in named
            if named := named - {b"close", b"keep-alive", b"content-length", b"host"}:
                self.fields = [field for field in self.fields if field[0] not in named]


class RequestHead(Head):
    def __init__(self, connection: Connection, raw: bytes) -> None:
        super().__init__(len(raw))
        line = _REQUEST_LINE.match(raw)
        if not line:
            raise Broken(connection, "malformed")
        self.method: bytes = line[1]
        self.target: bytes = line[2]
        self.is_old = line[3] == b"0"
        self._parse(connection, raw[line.end() :], self.is_old)
        hosts = [field[0] for field in self.fields].count(b"host")
        if hosts > 1 or not (hosts or self.is_old):
            raise Broken(connection, "malformed")
        if not self.target.startswith(b"/") and self.target != b"*":
            absolute = _ABSOLUTE_TARGET.fullmatch(self.target)
            if not absolute:
                raise Broken(connection, "malformed")
            self.target = b"/" + absolute[2]
            others = [field for field in self.fields if field[0] != b"host"]
            self.fields = [(b"host", b"Host", absolute[1]), *others]
        self.path, _, self.query = self.target.partition(b"?")
        self.is_websocket = (
            self.withheld.get(b"upgrade", b"").lower() == b"websocket"
            and self.method == b"GET"
            and not self.length
        )


class ResponseHead(Head):
    def __init__(self, connection: Connection, raw: bytes) -> None:
        super().__init__(len(raw))
        line = _STATUS_LINE.match(raw)
        if not line:
            raise Broken(connection, "malformed")
        self.status = int(line[2])
        self.first_line = b"HTTP/1.1 %b %b\r\n" % (line[2], line[3] or b"")
        self._parse(connection, raw[line.end() :], line[1] == b"0")

    def body_length(self, method: bytes) -> int:
        if not has_body(method, self.status):
            return 0
        return UNTIL_CLOSE if self.length is None else self.length


def _with_one_length(lines: bytes) -> bytes:
    """A length that is repeated, in several fields or as a list, is one length (RFC 9110, 8.6)."""
    found = list(_LENGTH_LINE.finditer(lines))
    lengths = [length.strip(b" \t") for line in found for length in line[2].split(b",")]
    if len(lengths) < 2 or len(set(lengths)) > 1:
        return lines
    before, after = lines[: found[0].start()], _LENGTH_LINE.sub(b"", lines[found[0].end() :])
    return b"%b%b %b\r\n%b" % (before, found[0][1], lengths[0], after)


def has_body(method: bytes, status: int) -> bool:
    return method != b"HEAD" and status >= 200 and status not in (204, 304)


async def read_head(connection: Connection, limit: int) -> bytes:
    connection.extend()
    while (end := connection.buffer.find(b"\r\n\r\n", 0, limit)) < 0:
        if len(connection.buffer) >= limit:
            raise Broken(connection, "too_large")
        # A TLS handshake, for one, would wait for an answer and never send an empty line.
        if (data := connection.buffer) and (b"\n\n" in data or not _FIRST_BYTE.match(data)):
            raise Broken(connection, "malformed")
        await connection.receive(renew_timeout=False)  # else a slow sender never times out
    return connection.take(end + 4).lstrip(b"\r\n")


class _Chunks(Head):
    """Decodes one chunked body. Its `fields` are the trailers."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[bytes] = []
        self.complete = False
        self.overran = False

    def on_message_begin(self) -> None:
        if self.complete:
            self.overran = True
            raise EOFError  # the only way to stop the parser

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)

    def on_message_complete(self) -> None:
        self.complete = True


class Body:
    """A message's body, read piece by piece as it arrives."""

    def __init__(self, connection: Connection, length: int, max_trailers: int) -> None:
        self.connection = connection
        self.done = length == 0
        self._left = length
        self._chunks: _Chunks | None = None
        if length == CHUNKED:
            self._chunks = _Chunks()
            self._parser = httptools.HttpRequestParser(self._chunks)
            self._parser.feed_data(_ANY_FIRST_LINE + CHUNKED_LINE + b"\r\n")
            self._max_trailers = max_trailers
            self._framing_bytes = 0

    @property
    def ended_cleanly(self) -> bool:
        """Whether the connection stands at the start of the next message."""
        return self.done and not (self._chunks and self._chunks.overran)

    def arrived(self) -> bytes:
        """What can be read without waiting, which may be nothing."""
        if self.done or not self.connection.buffer:
            return b""
        if self._chunks:
            return self._decode(self._chunks)
        if self._left == UNTIL_CLOSE:
            return self.connection.take()
        piece = self.connection.take(self._left)
        self._left -= len(piece)
        self.done = self._left == 0
        return piece

    async def read(self) -> bytes:
        """The next piece, which is empty only at the end."""
        while not (piece := self.arrived()) and not self.done:
            try:
                await self.connection.receive()
            except Broken as error:
                is_end = error.cause == "closed" and not self.connection.was_reset
                if self._left != UNTIL_CLOSE or not is_end:
                    raise
                self.done = True
        return piece

    def as_chunk(self, piece: bytes) -> bytes:
        """The piece that was read last, framed; after it, the end of the body if that has come."""
        framed = b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b""
        if not self.done:
            return framed
        trailers = header_lines(self._chunks.fields) if self._chunks else b""
        return framed + b"0\r\n" + trailers + b"\r\n"

    def _decode(self, chunks: _Chunks) -> bytes:
        """The parser cannot say where it stopped, so it is fed up to each possible end in turn."""
        data, fed = self.connection.buffer, 0
        try:
            while fed < len(data) and not chunks.complete:
                start, fed = fed, _after_empty_line(data, fed)
                self._parser.feed_data(data[start:fed])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if not chunks.complete:
                raise Broken(self.connection, "malformed") from None
            chunks.overran = True
        self.connection.take(fed)
        piece = b"".join(chunks.pieces)
        chunks.pieces.clear()
        self.done = chunks.complete
        self._framing_bytes = 0 if piece else self._framing_bytes + fed
        if self._framing_bytes > self._max_trailers:
            raise Broken(self.connection, "too_large")
        return piece


def _after_empty_line(data: bytes, start: int) -> int:
    """The next place where a chunked body may end. Its last line may have begun before `data`."""
    if start < 3 and data[start] in b"\r\n":
        return start + 1
    found = data.find(b"\r\n\r\n", max(0, start - 3))
    return len(data) if found < 0 else found + 4


def header_lines(fields: list[Field]) -> bytes:
    return b"".join([b"%b: %b\r\n" % (name, value) for _, name, value in fields])


def whole_response(status: int, lines: bytes, body: bytes, method: bytes = b"GET") -> bytes:
    try:
        phrase = HTTPStatus(status).phrase.encode()
    except ValueError:
        phrase = b""
    head = b"HTTP/1.1 %d %b\r\n%b" % (status, phrase, lines)
    if not has_body(method, status):
        return head + b"\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


def plain_response(status: int, text: str, method: bytes = b"GET") -> bytes:
    """A reply of the gateway's own, after which it closes the connection."""
    lines = b"Content-Type: text/plain; charset=utf-8\r\n" + CLOSE_LINE
    return whole_response(status, lines, text.encode() + b"\n", method)
