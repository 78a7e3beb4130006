"""The first model request that differs, redacted and cut down to the place where it does."""

import itertools
from dataclasses import replace

from shadow_core.model_requests import RequestDifference, as_text, tool_name
from shadow_core.record import Json
from shadow_core.redact import REDACTED, Redactor

_CONTEXT = 120  # characters on each side
_MOST = 1000


def excerpt_of(found: RequestDifference, redactor: Redactor) -> RequestDifference:
    """Whole values are redacted first, since a cut could leave half of a secret."""
    if found.part == "tools":
        found = _first_tool(found)
    place = redactor.text(found.place)[:200] if isinstance(found.place, str) else found.place
    if found.part == "parameters" and redactor.is_secret_field(str(found.place)):
        return replace(found, place=place, before=REDACTED, after=REDACTED)
    cuts = redactor.cuts
    texts = [_text(redactor.value(value)) for value in (found.before, found.after)]
    redactor.cuts = cuts  # an excerpt is cut in any case
    both = [text or "" for text in texts]
    alike = _common_start(*both)
    tail = _common_start(*(text[alike:][::-1] for text in both))

    def cut(text: str) -> str:
        start = max(0, alike - _CONTEXT)
        end = min(len(text) - tail + _CONTEXT, start + _MOST)
        return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))

    before, after = (text and cut(text) for text in texts)
    return replace(found, place=place, before=before, after=after)


def _common_start(one: str, other: str) -> int:
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _text(value: Json) -> str | None:
    return value if value is None or isinstance(value, str) else as_text(value)


def _first_tool(found: RequestDifference) -> RequestDifference:
    if not (isinstance(found.before, list) and isinstance(found.after, list)):
        return found
    old, new = ({tool_name(tool): tool for tool in each} for each in (found.before, found.after))
    for name in itertools.chain(new, old):
        if old.get(name) != new.get(name):
            return replace(found, place=name, before=old.get(name), after=new.get(name))
    return replace(found, place="their order", before=list(old), after=list(new))
