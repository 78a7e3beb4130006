"""The resuming request, as the client would have sent it after a shadow's own response.

Whatever the client copied from the primary's response is replaced by what the shadow's has in the
same place: the agent's whole state, a list of messages, or an id.
"""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import quote

from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadow_core.traffic import Request, Response, decoded_body

_Path = tuple[str | int, ...]

_ID = re.compile(r"(?=\D*\d)[\w:.+/=-]{8,}", re.ASCII)
_DEEPEST = 24
_LONG = 32  # characters. A shorter value is taken for a copy only under the same name


class Copies:
    def __init__(self, primary: Response, own: Response | None, ids: Mapping[str, str], limit: int):
        """`ids` gives the shadow's id for each of the primary's calls."""
        self.ids = {theirs: ours for theirs, ours in ids.items() if theirs != ours}
        self._values: dict[tuple[str | None, str], Json] = {}
        self._lists: list[tuple[list[Json], list[Json]]] = []
        self._limit = limit
        own_values = _by_place(own, limit) if own else {}
        for path, values in _by_place(primary, limit).items():
            if len(own_values.get(path, ())) == len(values):
                for theirs, ours in zip(values, own_values[path], strict=True):
                    self._note(path[-1] if path else None, theirs, ours)

    def _note(self, name: str | int | None, theirs: Json, ours: Json) -> None:
        if theirs == ours or not theirs or isinstance(theirs, bool):
            return
        if isinstance(theirs, list) and isinstance(ours, list):
            self._lists.append((theirs, ours))
        if _is_id(theirs) and _is_id(ours) and theirs not in self.ids:
            self.ids[theirs] = ours
        values = theirs.values() if isinstance(theirs, dict) else ()
        if len(text := _text(theirs)) >= _LONG or not all(isinstance(e, bool) for e in values):
            self._values.setdefault((None, text), ours)
        elif isinstance(name, str):
            self._values.setdefault((name, text), ours)

    def request(self, sent: Request) -> Request:
        target = swapped(sent.target, {_quoted(a): _quoted(b) for a, b in self.ids.items()})
        headers = [(name, swapped(value, self.ids)) for name, value in sent.headers]
        try:
            body = decoded_body(sent.headers, sent.body, self._limit)
        except RecordError:
            return replace(sent, target=target, headers=headers)
        text = body.decode(errors="surrogateescape")
        if (own := self._own_text(text, 0)) == text:
            return replace(sent, target=target, headers=headers)
        headers = [each for each in headers if each[0] != "content-encoding"]
        return Request(sent.method, target, headers, own.encode(errors="surrogateescape"))

    def _own_text(self, text: str, depth: int) -> str:
        if (value := _parsed(text)) is None:
            return swapped(text, self.ids)
        own = self._own(None, value, depth + 1)
        return text if own == value else json.dumps(own)

    def _own(self, name: str | None, value: Json, depth: int) -> Json:
        text = _text(value)
        for key in ((None, text), (name, text)):
            if key in self._values:
                return self._values[key]
        if depth > _DEEPEST:
            return value
        if isinstance(value, dict):
            return {swapped(k, self.ids): self._own(k, v, depth + 1) for k, v in value.items()}
        if isinstance(value, list):  # the client may have added its decision to the messages
            begins = (each for each in self._lists if value[: len(each[0])] == each[0])
            theirs, ours = next(begins, ([], []))
            return [*ours, *(self._own(None, each, depth + 1) for each in value[len(theirs) :])]
        return self._own_text(value, depth) if isinstance(value, str) else value


def swapped(text: str, ids: Mapping[str, str]) -> str:
    """Only whole ids, so that call_1 leaves call_12 alone."""
    if not (found := [each for each in ids if each in text]):
        return text
    whole = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{whole})(?![^\W_])", lambda match: ids[match[0]], text)


def _is_id(value: Json) -> bool:
    return isinstance(value, str) and bool(_ID.fullmatch(value))


def _quoted(text: str) -> str:
    return quote(text, safe=":")


def _text(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


def _parsed(text: str) -> Json:
    """An object or a list, since state is often JSON inside a string. Otherwise None."""
    with contextlib.suppress(ValueError, RecursionError):
        if text.lstrip()[:1] in ("{", "["):
            return json.loads(text)
    return None


def _by_place(response: Response, limit: int) -> dict[_Path, list[Json]]:
    """A stream's events count as one document, since their number follows the wording."""
    try:
        text = decoded_body(response.headers, response.body, limit).decode(errors="replace")
    except RecordError:
        return {}
    lines = (_parsed(line.removeprefix("data:")) for line in text.split("\n"))
    found: dict[_Path, list[Json]] = defaultdict(list)
    for document in [whole] if (whole := _parsed(text)) else filter(None, lines):
        for path, value in _walk((), document):
            if value not in found[path][-1:]:  # a stream repeats an id in each event
                found[path].append(value)
    return found


def _walk(path: _Path, value: Json) -> Iterator[tuple[_Path, Json]]:
    yield path, value
    inner = _parsed(value) if isinstance(value, str) else value
    if len(path) < _DEEPEST and isinstance(inner, dict | list):
        for step, each in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from _walk((*path, step), each)
