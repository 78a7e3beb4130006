"""Amazon's binary event stream, turned into server-sent events and back.

Bedrock's streams are read and kept as text, like those of every other API.
"""

import base64
import binascii
import json
import struct
import zlib

from shadow_core.wire._draft import ResponseTooLargeError
from shadow_core.wire.shapes import loads, obj, string

EVENT_STREAM = "application/vnd.amazon.eventstream"

_PRELUDE = 12  # bytes: the message's length, its headers' length, and their checksum
_CHECKSUM = 4
_BYTES, _STRING = 6, 7  # the header types that state their own length
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class EventStreamDecoder:
    """Damaged data ends the output. The SDK checks the checksums, and tells the agent."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._pending = bytearray()
        self._damaged = False

    def feed(self, chunk: bytes) -> bytes:
        """The events that this chunk completes."""
        events: list[bytes] = []
        if not self._damaged:
            self._pending += chunk
        while len(self._pending) >= _PRELUDE:
            total, in_headers = struct.unpack_from(">II", self._pending)
            if total < _PRELUDE + in_headers + _CHECKSUM or total > self._max_bytes:
                self._damaged, self._pending = True, bytearray()
                if total > self._max_bytes and not events:
                    raise ResponseTooLargeError
            if len(self._pending) < total or self._damaged:
                break
            message = bytes(self._pending[_PRELUDE : total - _CHECKSUM])
            del self._pending[:total]
            events.append(_as_event(_headers(message[:in_headers]), message[in_headers:]))
        return b"".join(events)


def _headers(data: bytes) -> dict[bytes, str]:
    found, at = {}, 0
    while at < len(data) and (kind_at := at + 1 + data[at]) < len(data):
        name, kind, at = data[at + 1 : kind_at], data[kind_at], kind_at + 1
        if kind in (_BYTES, _STRING):
            end = at + 2 + int.from_bytes(data[at : at + 2])
            found[name], at = data[at + 2 : end].decode(errors="replace"), end
        else:
            at += _FIXED_SIZES.get(kind, len(data))
    return found


def _as_event(headers: dict[bytes, str], payload: bytes) -> bytes:
    fields, kind = obj(loads(payload)), headers.get(b":event-type", "")
    if headers.get(b":message-type", "event") != "event":
        kind = headers.get(b":exception-type") or headers.get(b":error-code", "")
        message = string(fields.get("message")) or headers.get(b":error-message", kind)
        event = {"error": {"type": kind, "message": message}}
    elif kind == "chunk":  # InvokeModel wraps the model's own events
        try:
            event = obj(loads(base64.b64decode(string(fields.get("bytes")))))
        except (binascii.Error, ValueError):
            event = {}
    else:
        fields.pop("p", None)  # padding
        event = {kind: fields}
    return b"data: %b\n\n" % json.dumps(event).encode()


def as_event_stream(events: bytes, wrapped: bool) -> bytes:
    """The reverse. `wrapped` is for InvokeModel, and not for Converse."""
    messages = []
    for line in events.splitlines():
        if not line.startswith(b"data:") or not (event := obj(loads(line[5:]))):
            continue
        if set(event) == {"error"}:
            payload = obj(event["error"])
            headers = {":message-type": "exception", ":exception-type": string(payload.get("type"))}
        else:
            chunk = "chunk", {"bytes": base64.b64encode(line[5:].strip()).decode()}
            kind, payload = chunk if wrapped else next(iter(event.items()))
            headers = {":message-type": "event", ":event-type": kind}
        messages.append(_message(headers, json.dumps(payload).encode()))
    return b"".join(messages)


def _message(headers: dict[str, str], payload: bytes) -> bytes:
    head = b""
    for name, value in (headers | {":content-type": "application/json"}).items():
        text = value.encode()
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(text)) + text
    message = struct.pack(">II", _PRELUDE + len(head) + len(payload) + _CHECKSUM, len(head))
    message += zlib.crc32(message).to_bytes(4) + head + payload
    return message + zlib.crc32(message).to_bytes(4)
