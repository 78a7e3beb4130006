"""Finds what the user was told, in an HTTP response."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from shadow_core.errors import RecordError
from shadow_core.received import Event, events_of, received_of
from shadow_core.record import Json, json_at
from shadow_core.run import Run
from shadow_core.traffic import Response, decoded_body, header
from shadow_core.wire.shapes import loads

_USUAL_FIELDS = ("answer", "reply", "output", "response", "text")
_USUAL_PATHS = (
    *(*_USUAL_FIELDS, "message", "content", "result"),
    *("choices.0.message.content", "message.content"),
)
_STREAMED_FIELDS = (*_USUAL_FIELDS, "content", "delta", "token", "chunk")
# Fields of an event that say what it is, and not what the user was told.
_LABEL = re.compile(r"type|event|kind|object|role|model|status|id|.*(?:_id|Id|_reason|Reason|_at)")
_MAX_DEPTH = 8


def read_response(run: Run, response: Response | None, path: str | None, limit: int) -> None:
    """Fill in what the user received, unless the run's source has already given its answer."""
    if response is None:
        return
    if run.answer is None:
        run.answer = answer_of(run, response, path, limit)
        run.received = received_of(response, limit)
    if run.status is None:
        run.status = response.status


def answer_of(run: Run, response: Response | None, path: str | None, limit: int) -> str | None:
    """`path` is the config's `json:PATH`. None means that the answer is unknown."""
    if response is None:
        return None
    try:
        text = decoded_body(response.headers, response.body, limit).decode(errors="replace")
    except RecordError:
        return None
    if (events := events_of(response, text)) is not None:
        if path is None:
            return _streamed(run, events)
        return "".join(_text_at(event.data, path) or "" for event in events)
    if "json" not in (header(response.headers, "content-type") or ""):
        return text
    found = _field(text, path)
    return text if found is None and path is None else found or ""


def _streamed(run: Run, events: list[Event]) -> str:
    """Every app frames its events differently, so the texts at each place are joined."""
    places: dict[str, list[str]] = defaultdict(list)
    for event in events:
        if not event.is_error:
            # A step's text is the answer only if it is what the model said last.
            for place, text in _texts(event.data, "?" * event.incidental + event.kind, 0):
                places[place].append(text)
    joined = {place: "".join(texts) for place, texts in places.items()}
    last = run.turns[-1].text if run.turns else ""
    if (words := "".join(last.split())) and any(
        words in "".join(text.split()) for text in joined.values()
    ):
        return last
    told = {place: text for place, text in joined.items() if not place.startswith("?")}
    usual = [text for place, text in told.items() if place.rpartition(".")[2] in _STREAMED_FIELDS]
    return max(usual or told.values(), key=len, default="")


def _texts(value: Json, place: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, list) and depth < _MAX_DEPTH:
        for item in value:
            yield from _texts(item, place, depth + 1)
    elif isinstance(value, dict) and depth < _MAX_DEPTH:
        for key, item in value.items():
            if not _LABEL.fullmatch(key):
                yield from _texts(item, f"{place}.{key}", depth + 1)


def _field(text: str, path: str | None) -> str | None:
    document = loads(text)
    if path is None:
        if isinstance(document, str):
            return document
        found = (json_at(document, usual) for usual in _USUAL_PATHS)
        # `{"answer": null}` is an empty answer, not a body that has no such field.
        is_null = isinstance(document, dict) and any(
            document.get(name, "") is None for name in _USUAL_FIELDS
        )
        return next((value for value in found if isinstance(value, str)), "" if is_null else None)
    return _text_at(document, path)


def _text_at(document: Json, path: str) -> str | None:
    value = json_at(document, path.removeprefix("json:"))
    return value if value is None or isinstance(value, str) else json.dumps(value)
