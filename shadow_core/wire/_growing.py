"""Reads a run's model requests, each of which is mostly the one before with more messages."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from shadow_core.wire._requests import ModelCall, model_call
from shadow_core.wire.shapes import loads, obj

_HISTORIES = ("messages", "input", "contents")
_WORTH_KEEPING = 2000  # bytes


class _Read(NamedTuple):
    path: str
    body: bytes
    call: ModelCall
    key: str  # of its messages
    tail: bytes | None = None  # from the bracket that ends them; None until it is looked for


class GrowingRequests:
    """Gives what `model_call` does, and parses only the new messages where nothing else changed.

    The calls share their other values, so none may be changed in place.
    """

    def __init__(self) -> None:
        self._last: _Read | None = None

    def read(self, path: str, body: bytes) -> ModelCall | None:
        last = self._last
        if last and last.path == path and (grown := _grown(last, body)):
            self._last = grown
            return grown.call
        call = model_call("POST", path, body)
        if call and call.is_turn and len(body) > _WORTH_KEEPING:
            lists = (key for key in _HISTORIES if isinstance(call.body.get(key), list))
            if (key := next(lists, None)) and call.body[key]:
                self._last = _Read(path, body, call, key)
        return call


def _grown(last: _Read, body: bytes) -> _Read | None:
    earlier = last.call.body
    if len(body) <= len(last.body) or not (tail := last.tail or _tail(last)):
        return None
    start = len(last.body) - len(tail)
    if not (body.startswith(memoryview(last.body)[:start]) and body.endswith(tail)):
        return None
    added = loads(b"[%b]" % body[start + 1 : -len(tail)]) if body[start] == ord(",") else None
    if not added or (last.key == "messages" and not all(obj(e).get("role") for e in added)):
        return None
    fields: dict[str, Any] = earlier | {last.key: earlier[last.key] + added}
    call = replace(last.call, body=fields, earlier=earlier, added=added)
    return _Read(last.path, body, call, last.key, tail)


def _tail(read: _Read) -> bytes | None:
    keys = list(read.call.body)
    later = keys[keys.index(read.key) + 1 :]
    if later:
        name = re.escape(later[0].encode(errors="replace"))
        found = re.search(rb'\], ?"%b":' % name, read.body)
        tail = read.body[found.start() :] if found else b""
    else:
        tail = read.body[read.body.rfind(b"]") :]
    # Only the bracket that was meant leaves a document with just these keys.
    return tail if list(obj(loads(b'{"":[' + tail))) == ["", *later] else None
