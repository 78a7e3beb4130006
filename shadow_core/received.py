"""What a user received, without its content: the status, the type, the events and the shape."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from shadow_core.errors import RecordError
from shadow_core.record import Json, Record, json_at
from shadow_core.traffic import Response, decoded_body, header

MAX_NAMES = 200  # events, and fields, of one response
_DEPTH = 3
_ITEMS = 20  # of a list, that are looked into

# A name in the app's code, as opposed to a key that is itself data: an id, a date or an address.
_NAME = re.compile(r"(?!.*\d{3})[^\W\d][\w-]{0,39}")
_EVENT_NAME = re.compile(r"(?!.*\d{3})[^\W\d][\w.:/-]{0,59}")
_MEDIA_TYPE = re.compile(r"[a-z0-9.+-]{1,30}/[a-z0-9.+-]{1,60}")
# These come and go with the length of a body.
_FRAMING = {"content-length", "content-encoding", "content-type", "transfer-encoding", "vary"}
_JSON_LINES = ("ndjson", "jsonl", "json-seq", "json-lines")
_EVENT_KEYS = ("type", "event", "kind", "object")
# These come and go with the path that a run takes, which the diff of its calls already covers.
_INCIDENTAL = re.compile(
    r"tool|function|reasoning|thinking|step|^ping$|heartbeat|keep.?alive", re.IGNORECASE
)
_ERROR_KEY = re.compile(r"err(?:ors?)?(?:_?(?:message|msg|text))?|exception|traceback", re.I)
_ERROR_WORD = re.compile(r"(?:\A|[\W_])(?:err|errors?|errored|fail|failed|failure|exception)\Z")
_ERROR_TEXT = re.compile(
    r"\s*(?:\[error\]|(?:\w*error|\w*exception):|traceback \(most recent|internal server error)",
    re.IGNORECASE,
)
_LINE_END = re.compile(r"\r\n|\r|\n")  # not splitlines(), which also splits inside JSON strings
# The Vercel AI SDK's data stream is plain text, with a code before each line's JSON.
_CODED_LINE = re.compile(r'([0-9a-k]):(["{\[].*)')
_CODES = {"0": "text", "2": "data", "3": "error", "d": "finish"}


@dataclass(slots=True)
class Received(Record):
    """It holds names from the app's code and no text or number, so it needs no redaction."""

    status: int
    # json, events, json_lines, html, text, empty, broken_json, unreadable, or another media type
    type: str
    events: list[str] = field(default_factory=list)  # the kinds in a stream, sorted
    shape: dict[str, str] = field(default_factory=dict)  # the JSON type at each dotted path
    error: bool = False  # the body or an event reports one, whatever the status is
    flags: dict[str, bool] = field(default_factory=dict)  # the booleans in `shape`, outside lists
    headers: list[str] = field(default_factory=list)  # see `_header_names`

    @property
    def failed(self) -> bool:
        return self.error or self.status >= 400


class Event(NamedTuple):
    kind: str
    data: Json  # parsed, or the text where it is not JSON

    @property
    def incidental(self) -> bool:
        return bool(_INCIDENTAL.search(self.kind))

    @property
    def is_error(self) -> bool:
        return not self.incidental and (_names_error(self.kind) or reports_error(self.data))


def received_of(response: Response, limit: int) -> Received:
    """`limit` bounds the body's size once it is decompressed. Never raises."""
    try:
        text = decoded_body(response.headers, response.body, limit).decode("utf-8-sig", "replace")
    except RecordError:
        return Received(response.status, "unreadable")
    received = Received(response.status, _type_of(response) if text.strip() else "empty")
    received.headers = _header_names(response)
    if (events := events_of(response, text)) is not None:
        events = [event for event in events if not event.incidental]
        received.events = sorted({event.kind for event in events})[:MAX_NAMES]
        received.error = any(event.is_error for event in events)
        received.shape = _shape([(f"{event.kind}.", event.data) for event in events])
    elif received.type == "json":
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            received.type = "broken_json"
        else:
            received.error = reports_error(document)
            received.shape = {"$": _json_type(document)} | _shape([("", document)])
            booleans = (path for path, kind in received.shape.items() if kind == "boolean")
            values = ((path, json_at(document, path)) for path in booleans)
            received.flags = {path: value for path, value in values if isinstance(value, bool)}
    elif received.type == "text":
        received.error = reports_error(_parsed(text))
    return received


def _header_names(response: Response) -> list[str]:
    """With each directive of Cache-Control, since one word there decides who may see a response."""
    names = {name.lower() for name, _ in response.headers} - _FRAMING
    directives = (header(response.headers, "cache-control") or "").lower().split(",")
    words = filter(None, (each.partition("=")[0].strip() for each in directives))
    names |= {f"cache-control.{word}" for word in words}
    return sorted(filter(_EVENT_NAME.fullmatch, names))[:MAX_NAMES]


def reports_error(value: Json) -> bool:
    """Such as `{"error": "down"}`, `{"success": false}` or `{"status": "failed"}`."""
    if isinstance(value, str):
        return bool(_ERROR_TEXT.match(value))
    if not isinstance(value, dict):
        return False
    return any(
        (item and _ERROR_KEY.fullmatch(key))
        or (item is False and key.lower() in ("success", "succeeded", "ok"))
        or is_error_status(key, item)
        or (key == "code" and is_error_status("status", item) and {"msg", "message"} & {*value})
        or (item is True and key in ("is_error", "isError"))
        or (key.lower() in ("status", "state", *_EVENT_KEYS) and _names_error(item))
        or (key in ("data", "result") and isinstance(item, dict) and item.get("error"))
        for key, item in value.items()
    )


def is_error_status(key: str, value: Json) -> bool:
    """Whether a field gives an HTTP status of 400 or more."""
    is_status = key.lower().replace("_", "") in ("status", "statuscode", "httpstatus")
    return is_status and isinstance(value, int) and 400 <= value < 600


def events_of(response: Response, text: str) -> list[Event] | None:
    """None if the response is not a stream of events. `text` is its decoded body."""
    kind = _type_of(response)
    if kind == "events":
        return list(_server_sent(text))
    if kind == "json_lines":
        return [_event("", line.lstrip("\x1e")) for line in _LINE_END.split(text) if line.strip()]
    if kind == "text" and _CODED_LINE.match(text):
        lines = [_CODED_LINE.fullmatch(line) for line in _LINE_END.split(text) if line]
        if all(lines):
            return [Event(_CODES.get(m[1], "step"), _parsed(m[2])) for m in lines if m]
    return None


def _type_of(response: Response) -> str:
    media = (header(response.headers, "content-type") or "").partition(";")[0].strip().lower()
    if "event-stream" in media:
        return "events"
    if any(name in media for name in _JSON_LINES):
        return "json_lines"
    if "json" in media:
        return "json"
    if "html" in media:
        return "html"
    return media if media != "text/plain" and _MEDIA_TYPE.fullmatch(media) else "text"


def _server_sent(text: str) -> Iterator[Event]:
    name, data = "", []
    for line in (*_LINE_END.split(text), ""):
        key, _, value = line.partition(":")
        if key == "event":
            name = value.strip()
        elif key == "data":
            data.append(value.removeprefix(" "))
        elif not line and (name or data):
            # Some apps leave out the blank line between events.
            apart = data[1:] and all(isinstance(_parsed(each), dict) for each in data[:2])
            yield from (_event(name, each) for each in (data if apart else ["\n".join(data)]))
            name, data = "", []


def _event(name: str, text: str) -> Event:
    data = _parsed(text)
    if text.strip() == "[DONE]":
        return Event("done", None)
    inner = [data.get(key) for key in _EVENT_KEYS] if isinstance(data, dict) else []
    names = (*inner, name) if name == "message" else (name, *inner)
    usable = (each for each in names if isinstance(each, str) and _EVENT_NAME.fullmatch(each))
    return Event(re.sub("[:/]", ".", next(usable, "message")), data)


def _parsed(text: str) -> Json:
    """A bare token such as `42` or `null` stays text."""
    if text.lstrip()[:1] in ("{", "[", '"'):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    return text


def _names_error(name: Json) -> bool:
    if not isinstance(name, str) or len(name) > 60:
        return False
    return bool(_ERROR_WORD.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _shape(level: list[tuple[str, Json]]) -> dict[str, str]:
    """Outer fields first, so that those are what a huge document keeps. A null is an absence."""
    types: dict[str, set[str]] = {}
    for _ in range(_DEPTH):
        inner = []
        for prefix, value in level:
            for each in value[:_ITEMS] if isinstance(value, list) else [value]:
                for key, item in each.items() if isinstance(each, dict) else ():
                    if item is None:
                        continue
                    if (path := prefix + key) not in types:
                        if len(types) >= MAX_NAMES or not _is_field(key):
                            continue
                        types[path] = set()
                    types[path].add(_json_type(item))
                    if isinstance(item, dict | list):
                        inner.append((f"{path}.", item))
        level = inner
    return {path: " or ".join(sorted(found)) for path, found in types.items()}


def _is_field(key: str) -> bool:
    return bool(_NAME.fullmatch(key)) and not _INCIDENTAL.search(key)


def _json_type(value: Json) -> str:
    names = {dict: "object", list: "list", str: "text", bool: "boolean", type(None): "null"}
    return names.get(type(value), "number")


FLIPPED = "response:flag:"  # begins the key of a boolean that has the other value


class Departure(NamedTuple):
    """One way in which a response gives the user less than the usual one did."""

    key: str  # bounded, and made of names
    title: str  # names are in `backticks`
    detail: str = ""


def departures(usual: Received, received: Received) -> list[Departure]:
    """Only the outermost cause is given. Further events and fields are no departure."""
    if usual.failed or "unreadable" in (usual.type, received.type):
        return []
    if received.status != usual.status:
        detail = f"status {usual.status} became {received.status}"
        return [Departure("response:status", "the response has another status", detail)]
    if received.error:
        return [Departure("response:error", "the response reports an error")]
    if received.type != usual.type:
        detail = f"{usual.type} became {received.type}"
        return [Departure("response:type", "the response has another type", detail)]
    lost = [kind for kind in usual.events if kind not in received.events]
    found = [
        Departure(f"response:event:{kind}", f"the stream has no `{kind}` event") for kind in lost
    ]
    for path, types in usual.shape.items():
        now = received.shape.get(path)
        if path.startswith(tuple(f"{outer}." for outer in lost)):
            continue
        if now is None and len(received.shape) < MAX_NAMES:
            found.append(Departure(f"response:field:{path}", f"the response has no `{path}`"))
        elif now and not {*now.split(" or ")} & {*types.split(" or ")}:
            title = f"the response's {'body' if path == '$' else f'`{path}`'} has another type"
            found.append(Departure(f"response:retyped:{path}", title, f"{types} became {now}"))
            if path == "$":
                break
        else:
            continue
        lost.append(path)
    for path, flag in usual.flags.items():
        if received.flags.get(path, flag) != flag:
            title = f"the response's `{path}` is no longer {json.dumps(flag)}"
            found.append(Departure(f"{FLIPPED}{path}:{json.dumps(not flag)}", title))
    return found
