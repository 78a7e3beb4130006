"""Holds a value against what a file expects, in which redaction's marks are wildcards."""

import json
import re
from collections.abc import Iterator, Sequence

from shadow_core.arguments import (
    MAX_DEPTH,
    ArgumentRules,
    Path,
    differences,
    normalise,
    scope_of,
    unwrapped,
)
from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadow_core.redact import _EMAIL, CUT, REDACTED, _email_label

SECRET = "[secret]"
EMAIL_LABEL = re.compile(r"\[email-([0-9a-f]{4})\]")
_WILDCARD = re.compile("|".join(map(re.escape, ("<any>", REDACTED, SECRET, "[card]", CUT))))
_MAX_QUOTED = 120
_LEAD = 30  # characters shown before the first that differs


def text_fits(expected: str, text: str) -> bool:
    if EMAIL_LABEL.search(expected):  # a label stands for one address only
        expected, text = (_EMAIL.sub(_email_label, each) for each in (expected, text))
    first, *rest = _WILDCARD.split(expected)
    if not rest:
        return text == first
    *middle, last = rest
    position = len(first)
    for part in middle:
        if (found := text.find(part, position)) < 0:
            return False
        position = found + len(part)
    return text.startswith(first) and text.endswith(last) and len(text) - len(last) >= position


def wild_paths(value: Json, path: Path = ()) -> Iterator[str]:
    """The places in a value that hold a wildcard, as a tool's rules would name them."""
    value = unwrapped(value)
    if isinstance(value, dict | list) and len(path) < MAX_DEPTH:
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from wild_paths(item, (*path, step))
    elif isinstance(value, str) and (_WILDCARD.search(value) or EMAIL_LABEL.search(value)):
        yield _dotted(path) or "$"


def _filled(expected: Json, actual: Json, depth: int) -> Json:
    """`actual`, with the expected wildcards in the places where it fits them."""
    if isinstance(expected, str) and (
        _WILDCARD.fullmatch(expected) or (isinstance(actual, str) and text_fits(expected, actual))
    ):
        return expected
    ours, theirs = unwrapped(expected), unwrapped(actual)
    if depth < MAX_DEPTH and isinstance(ours, dict) and isinstance(theirs, dict):
        return theirs | {key: _filled(ours[key], theirs.get(key), depth + 1) for key in ours}
    if depth < MAX_DEPTH and isinstance(ours, list) and isinstance(theirs, list):
        paired = [_filled(a, b, depth + 1) for a, b in zip(ours, theirs, strict=False)]
        return paired + theirs[len(paired) :]
    return actual


def changes(expected: Json, actual: Json, rules: ArgumentRules | None = None) -> list[str]:
    """A line for each difference, such as `limit: 50 became "50"`. Empty if it fits."""
    scope = scope_of(rules) if rules else None
    filled = _filled(expected, actual, 0)
    try:
        found = differences(normalise(expected, scope), normalise(filled, scope))
    except RecordError as error:
        return [str(error)]
    return [_line(path, _value_at(expected, path), _value_at(filled, path)) for path, _ in found]


def _value_at(value: Json, path: Path) -> Json:
    for step in path:
        value = unwrapped(value)
        if isinstance(value, list) and isinstance(step, int):
            value = value[step] if step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return unwrapped(value)


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _first_difference(a: Sequence[Json], b: Sequence[Json]) -> int:
    shorter = min(len(a), len(b))
    return next((index for index in range(shorter) if a[index] != b[index]), shorter)


def _line(path: Path, before: Json, after: Json) -> str:
    place = _dotted(path) or "the whole"
    if isinstance(before, list) and isinstance(after, list) and len(before) != len(after):
        index = _first_difference(before, after)
        first = _line((*path, index), _value_at(before, (index,)), _value_at(after, (index,)))
        if index < min(len(before), len(after)) and isinstance(before[index], dict):
            inner = changes(before[index], after[index])
            first = f"{_dotted((*path, index))}.{inner[0]}" if inner else first
        return f"{place}: {len(before)} items became {len(after)}, from {first}"
    if isinstance(before, str) and isinstance(after, str):
        start = _first_difference(before, after) - _LEAD
        if start > 0 and max(len(before), len(after)) > _MAX_QUOTED:
            before, after = "…" + before[start:], "…" + after[start:]
    return f"{place}: {quoted(before)} became {quoted(after)}"


def quoted(value: Json) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "…"
