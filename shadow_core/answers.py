"""Finds what the user was told, in an HTTP response."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from shadow_core.arguments import unwrapped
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
_SENDER_FIELDS = {"author", "role", "recipient_id"}
# Fields of an event that say what it is, and not what the user was told.
_LABEL = re.compile(
    r"type|event|kind|object|role|author|model|status|id|.*(?:_id|Id|_reason|Reason|_at)"
)
# Fields of a JSON response that are about the request or the run, and not for the user.
_BOOKKEEPING = re.compile(
    r"(?:request|run|trace|span|session|conversation|thread|message|invocation|call)_?id"
    r"|(?:creat|updat|start|finish|complet|end|generat|process|receiv|respond|answer)ed_?at"
    r"|.*(?:_ms|_tokens|timestamp|version|metadata|_duration|eval_count|fingerprint|_index)"
    r"|(?:elapsed|latency|took).{0,12}|time_?taken.{0,12}|(?:finish|stop|done)_?reason"
    r"|(?:response|processing|exec(?:ution)?|generation|inference|query)_?(?:time|duration)"
    r"(?:_?(?:in_?)?(?:m?s|secs?|seconds|millis))?"
    r"|created|build|usage|tokens|cost_usd|service_tier|sequence_number|seq|meta|trace|debug"
    r"|(?:tool|function)_?(?:call|response|result)?s?|reasoning|thinking|thoughts?",
    re.IGNORECASE,
)
# These are so only of the response itself, or of a message. A product has an id and a model too.
_OF_A_RESPONSE = {"id", "model", "duration"}
_OF_A_MESSAGE = {*_OF_A_RESPONSE, "object", "role", "index", "provider"}
_MESSAGE_FIELDS = {"content", "parts", "choices", "message", "delta", "text"}
_LINK = re.compile(r"https?://\S+")
_MAX_DEPTH = 8


def read_response(run: Run, response: Response | None, path: str | None, limit: int) -> None:
    """Fill in what the user received, unless the run's source has already given its answer.

    An answer that was read before is read again, since the rules or the `path` may have changed.
    """
    if response is None:
        return
    if run.answer is None or run.received:
        run.answer = answer_of(run, response, path, limit)
        run.received = received_of(response, limit)
        run.told = _told(run, response, limit) if path is None else None
    if run.status is None:
        run.status = response.status


def answer_of(run: Run, response: Response | None, path: str | None, limit: int) -> str | None:
    """`path` is the config's `json:PATH`. None means that the answer is unknown."""
    if response is None or (text := _text_of(response, limit)) is None:
        return None
    if (events := events_of(response, text)) is not None:
        if path is None:
            return _streamed(run, _places(events, ""))
        return "".join(_text_at(event.data, path) or "" for event in events)
    if not _is_json(response):
        return text
    document = loads(text)
    if path is None and (places := _listed_places(run, document)):
        return _streamed(run, places)
    found = _field(document, path)
    return text if found is None and path is None else found or ""


def is_whole_body(run: Run) -> bool:
    """Whether its answer is a whole JSON response, for want of a field that holds one."""
    if not (run.received and run.received.type == "json"):
        return False
    answer, shape = unwrapped(run.answer), run.received.shape
    if isinstance(answer, dict):
        return shape.get("$") == "object" and all(p in answer for p in shape if p.isidentifier())
    return isinstance(answer, list) and shape.get("$") == "list"


def is_prose(text: str) -> bool:
    """As opposed to a name, a code or a status. Some scripts put no spaces between words."""
    return len(text.split(maxsplit=4)) >= 4 or (len(text) >= 8 and not text.isascii())


def _text_of(response: Response, limit: int) -> str | None:
    try:
        return decoded_body(response.headers, response.body, limit).decode(errors="replace")
    except RecordError:
        return None


def _is_json(response: Response) -> bool:
    return "json" in (header(response.headers, "content-type") or "")


def _told(run: Run, response: Response, limit: int) -> Json:
    if (text := _text_of(response, limit)) is None:
        return None
    if (events := events_of(response, text)) is not None:
        places = _places(events, "")
    elif not _is_json(response) or (document := loads(text)) is None:
        return text
    elif not (places := _listed_places(run, document)):
        return _without_bookkeeping(document, 0)
    # The app may have added to the model's last text, or sent its earlier ones too.
    answer = run.answer or ""
    said = {_unspaced(answer): answer}
    for place, each in places.items():
        holds_answer = bool(answer.strip()) and _unspaced(answer) in _unspaced(each)
        if not place.startswith("?") and (holds_answer or is_prose(each)):
            said.setdefault(_unspaced(each), each)
    if any(_unspaced(answer) in each for each in [*said][1:]):
        del said[_unspaced(answer)]
    return "\n".join([*said.values(), *_figures(events or [], "".join(said))])


def _figures(events: list[Event], said: str) -> Iterator[str]:
    """The numbers and links of a stream. A field that recurs is part of its framing."""
    found: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for event in events:
        if isinstance(event.data, dict) and not (event.is_error or event.incidental):
            for name, value in _leaves(_without_bookkeeping(event.data, 0), ""):
                found[event.kind, name].append(value)
    for (_, name), (value, *others) in found.items():
        is_link = isinstance(value, str) and _LINK.fullmatch(value) and value not in said
        if not others and (is_link or type(value) in (int, float)):
            yield f"{name}: {value}"


def _leaves(value: Json, name: str) -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if not _LABEL.fullmatch(key) and key != "index":
                yield from _leaves(item, f"{name}.{key[:64]}".lstrip("."))
    else:
        yield name, value


def _without_bookkeeping(value: Json, depth: int) -> Json:
    if isinstance(value, dict | list) and depth >= _MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [_without_bookkeeping(item, depth + 1) for item in value]
    if isinstance(value, dict):
        own = _OF_A_MESSAGE if value.keys() & _MESSAGE_FIELDS else () if depth else _OF_A_RESPONSE
        kept = (k for k in value if k.lower() not in own and not _BOOKKEEPING.fullmatch(k[:100]))
        return {key: _without_bookkeeping(value[key], depth + 1) for key in kept}
    return value


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _listed_places(run: Run, document: Json) -> dict[str, str]:
    """Of a JSON list of events, such as ADK's `/run` gives. Empty for a list of records."""
    if not (isinstance(document, list) and all(isinstance(each, dict) for each in document)):
        return {}
    events = [Event("event", _without_bookkeeping(each, 0)) for each in document]
    places = _places(events, "\n")
    usual = [text for place, text in places.items() if _is_usual(place)]
    last = _unspaced(run.turns[-1].text) if run.turns else ""
    has_senders = any(each.keys() & _SENDER_FIELDS for each in document)
    return places if usual and (has_senders or (last and last in _unspaced("".join(usual)))) else {}


def _places(events: list[Event], between: str) -> dict[str, str]:
    """Every app frames its events differently, so the texts at each place are joined."""
    places: dict[str, list[str]] = defaultdict(list)
    for event in events:
        if not event.is_error:
            # A step's text is the answer only if it is what the model said last.
            for place, text in _texts(event.data, "?" * event.incidental + event.kind, 0):
                places[place].append(text)
    return {place: between.join(texts) for place, texts in places.items()}


def _is_usual(place: str) -> bool:
    return place.rpartition(".")[2] in _STREAMED_FIELDS


def _streamed(run: Run, places: dict[str, str]) -> str:
    last = run.turns[-1].text if run.turns else ""
    if (words := _unspaced(last)) and any(words in _unspaced(text) for text in places.values()):
        return last
    told = {place: text for place, text in places.items() if not place.startswith("?")}
    usual = [text for place, text in told.items() if _is_usual(place)]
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


def _field(document: Json, path: str | None) -> str | None:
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
