"""From the bytes of a response, however they are split, to a Turn."""

from shadow_core.run import Turn
from shadow_core.wire._anthropic import AnthropicDraft
from shadow_core.wire._bedrock import BedrockDraft
from shadow_core.wire._draft import Draft, ResponseTooLargeError
from shadow_core.wire._event_stream import EventStreamDecoder
from shadow_core.wire._gemini import GeminiDraft
from shadow_core.wire._ollama import OllamaDraft
from shadow_core.wire._openai import ChatDraft, ResponsesDraft
from shadow_core.wire._requests import Api
from shadow_core.wire.shapes import loads, objects

MAX_BYTES = 16 * 2**20

_DRAFTS: dict[Api, type[Draft]] = {
    "openai-chat": ChatDraft,
    "openai-responses": ResponsesDraft,
    "anthropic": AnthropicDraft,
    "gemini": GeminiDraft,
    "bedrock": BedrockDraft,
    "ollama": OllamaDraft,
}
_PADDING = b" \t\r\n\xef\xbb\xbf"  # white space, and the bytes of a byte order mark


class TurnReader:
    """Reads an uncompressed body, plain or streamed. No input makes it raise.

    `max_bytes` bounds a plain body, one event of a stream, and the text and arguments kept.
    """

    def __init__(self, api: Api, status: int = 200, max_bytes: int = MAX_BYTES) -> None:
        self.too_large = False
        self._api = api
        self._status = status
        self._max_bytes = max_bytes
        self._draft = _DRAFTS[api](max_bytes)
        self._streamed: bool | None = None  # told from the first byte: content types are unreliable
        self._pending = bytearray()  # a plain body, or a stream's unfinished line
        self._data = bytearray()  # a stream's unfinished event
        self._after_return = False
        self._binary: EventStreamDecoder | None = None

    @property
    def ended(self) -> bool:
        """Whether the stream's last event has come. SDKs stop reading there."""
        return self._draft.ended

    @property
    def made(self) -> set[str]:
        """The ids of the stored messages and containers that the response names."""
        return self._draft.made

    def feed(self, chunk: bytes) -> None:
        if self._streamed is None and chunk.startswith(b"\0"):  # the top byte of a length
            self._streamed, self._binary = True, EventStreamDecoder(self._max_bytes)
        elif self._streamed is None:
            chunk = chunk.lstrip(_PADDING)
            if chunk:
                self._streamed = self._api == "ollama" or chunk[0] not in b"{["
        if not chunk or self.too_large or self.ended:
            return
        try:
            if self._streamed:
                self._feed_stream(self._binary.feed(chunk) if self._binary else chunk)
            else:
                self._hold(chunk)
        except ResponseTooLargeError:
            self._give_up()

    def finish(self, turn: Turn | None = None) -> Turn:
        """Fill `turn` with what has been read."""
        turn = turn or Turn()
        draft = self._draft
        try:
            if self._streamed:
                self._end_line()
                self._end_event()
            else:
                self._add(self._pending)
        except ResponseTooLargeError:
            self._give_up()
        self._pending.clear()
        draft.fill(turn)
        turn.api = self._api
        turn.error = draft.error
        if not 200 <= self._status < 300:
            turn.error = f"HTTP {self._status}" + (f": {draft.error}" if draft.error else "")
        turn.cut_short = turn.error is None and (self.too_large or not draft.complete)
        return turn

    def _feed_stream(self, chunk: bytes) -> None:
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")  # the other half of a CRLF
        self._after_return = chunk.endswith(b"\r")
        if self._is_one_whole_event(chunk):
            self._add_event(chunk[5:])
            return
        for line in chunk.splitlines(keepends=True):
            content = line.rstrip(b"\r\n")
            self._hold(content)
            if len(content) < len(line):
                self._end_line()
                if self.ended:
                    return

    def _is_one_whole_event(self, chunk: bytes) -> bool:
        """As most chunks are, which then need no buffer."""
        return (
            not (self._pending or self._data)
            and chunk.startswith(b"data:")
            and chunk.find(b"\n") == len(chunk) - 2 < self._max_bytes
            and chunk.endswith(b"\n")
            and b"\r" not in chunk
        )

    def _hold(self, data: bytes) -> None:
        if len(self._pending) + len(self._data) + len(data) > self._max_bytes:
            raise ResponseTooLargeError
        self._pending += data

    def _end_line(self) -> None:
        line, self._pending = self._pending, bytearray()
        if self._api == "ollama":
            self._data += line
            # An object is one line, unless something on the way has indented it.
            if line.startswith((b"{", b"}")) and line.rstrip().endswith(b"}"):
                self._end_event()
        elif line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        elif line.startswith(b"{") and not self._data:
            self._data += line  # Gemini ends a failed stream with a bare JSON error
        elif not line:
            self._end_event()
        elif self._data.startswith(b"{"):
            self._data += line

    def _end_event(self) -> None:
        data, self._data = self._data, bytearray()
        self._add_event(data)

    def _add_event(self, data: bytes | bytearray) -> None:
        if data.strip() == b"[DONE]":
            self._draft.ended = True
            self._draft.complete |= self._api == "openai-chat"
        elif data:
            self._add(data)

    def _add(self, data: bytes | bytearray) -> None:
        parsed = loads(data.decode(errors="replace"))
        for event in [parsed] if isinstance(parsed, dict) else objects(parsed):
            self._draft.add(event)

    def _give_up(self) -> None:
        self.too_large = True
        self._pending, self._data = bytearray(), bytearray()


def read_turn(api: Api, status: int, body: bytes) -> Turn:
    reader = TurnReader(api, status, max(len(body), MAX_BYTES))
    reader.feed(body)
    return reader.finish()
