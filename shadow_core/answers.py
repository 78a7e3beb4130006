"""Finds what the user was told, in an HTTP response."""

import json

from shadow_core.errors import RecordError
from shadow_core.record import json_at
from shadow_core.run import Run
from shadow_core.traffic import Response, decoded_body, header

_USUAL_FIELDS = ("answer", "reply", "output", "response", "text")
_USUAL_PATHS = (
    *(*_USUAL_FIELDS, "message", "content", "result"),
    *("choices.0.message.content", "message.content"),
)


def answer_of(run: Run, response: Response | None, path: str | None, limit: int) -> str | None:
    """`path` is the config's `json:PATH`. None means that the answer is unknown."""
    if response is None:
        return None
    try:
        text = decoded_body(response.headers, response.body, limit).decode(errors="replace")
    except RecordError:
        return None
    content_type = header(response.headers, "content-type") or ""
    if "event-stream" in content_type:
        return _streamed(run, text, path)
    if "json" not in content_type:
        return text
    found = _field(text, path)
    return text if found is None and path is None else found or ""


def _streamed(run: Run, text: str, path: str | None) -> str:
    events = [line[5:].removeprefix(" ") for line in text.splitlines() if line.startswith("data:")]
    if path is not None:
        return "".join(_field(event, path) or "" for event in events)
    # Every app frames its events differently, so the model's own last words are the better guess.
    if events and run.turns and run.turns[-1].text:
        return run.turns[-1].text
    return "".join(events)


def _field(text: str, path: str | None) -> str | None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if path is None:
        if isinstance(document, str):
            return document
        found = (json_at(document, usual) for usual in _USUAL_PATHS)
        # `{"answer": null}` is an empty answer, not a body that has no such field.
        is_null = isinstance(document, dict) and any(
            document.get(name, "") is None for name in _USUAL_FIELDS
        )
        return next((value for value in found if isinstance(value, str)), "" if is_null else None)
    value = json_at(document, path.removeprefix("json:"))
    return value if value is None or isinstance(value, str) else json.dumps(value)
