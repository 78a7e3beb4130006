"""All that a run told its user."""

import json
from collections import defaultdict
from collections.abc import Iterator

from diffing.comparing._comparison import Comparison
from shadow_core.answers import is_prose, is_whole_body
from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.run import Run

_MAX_DEPTH = 12
_LONGEST_VALUE = 300  # characters beside an answer; more that is no prose is a vector or a file


def told(run: Run, primary: Run | None = None) -> str:
    """The answer, and whatever else the response or the transcript says.

    A JSON response is read in the fields that `primary`'s has too, and wherever else it holds
    prose. So a new field with a trace's name or a status changes nothing.
    """
    primary = primary or run
    if run.told is None or primary.told is None:
        # A transcript, which has no HTTP status, holds a reply for each of the user's messages.
        earlier = [t.text for t in run.turns if run.status is None and t.text != run.answer]
        return "\n".join(filter(None, [*earlier, _readable(run.answer or "")]))
    if isinstance(run.told, str):
        return _readable(run.told)
    fields, usual = _fields(run.told), _fields(primary.told)
    for place in [place for place, text in usual.items() if _is_signature(text, primary)]:
        fields.pop(place, None)
    if is_whole_body(primary):
        said = (place for place, text in fields.items() if place in usual or is_prose(text))
        return "\n".join(f"{place}: {fields[place]}" for place in said)
    places = [place for place, text in usual.items() if text == primary.answer and place in fields]
    answer = fields[places[0]] if places else run.answer or ""
    lines = [_readable(answer)]
    for place, text in fields.items():
        if text == answer or text in ("", "null"):
            continue
        if is_prose(text) and any(map(str.isalpha, text)):
            lines.append(text)
        elif place in usual and len(text) <= _LONGEST_VALUE:
            lines.append(f"{place}: {text}")
    return "\n".join(filter(None, lines))


def _is_signature(text: str, run: Run) -> bool:
    """A field that names the version, build or model differs by design, and tells the side."""
    names = {run.version, run.build, *(turn.model for turn in run.turns)}
    return bool(text) and text in names


def continuations_differ(comparison: Comparison) -> bool:
    """Whether the candidate told the user something else than the primary, or wrote otherwise."""
    primary, candidate = comparison.primary, comparison.candidate
    ours, theirs = told(primary), told(candidate, primary)
    return not comparison.candidate_diff.effects_match or ours.split() != theirs.split()


def _readable(answer: str) -> str:
    """An answer that is JSON, without its escapes, its layout and the order of its keys."""
    if not isinstance(parsed := unwrapped(answer), dict | list):
        return answer
    return "\n".join(f"{place}: {text}" for place, text in _fields(parsed).items()) or answer


def _fields(document: Json) -> dict[str, str]:
    """The text at each place, with the items of a list joined."""
    texts = defaultdict(list)
    for place, text in _leaves(document, "", 0):
        texts[place].append(text)
    return {place: "\n".join(texts[place]) for place in sorted(texts)}


def _leaves(value: Json, place: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list) and depth >= _MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{place}.{key[:64]}".lstrip("."), depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, place, depth + 1)
    else:
        yield place, value if isinstance(value, str) else json.dumps(value)
