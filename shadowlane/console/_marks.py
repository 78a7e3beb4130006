"""Splits arguments and answers into pieces, of which those that differ are marked."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Set
from itertools import groupby
from typing import NamedTuple

from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadowlane.console._words import cut

MAX_UNCHANGED = 600  # characters of one argument that does not differ
MAX_CHANGED = 4000
_MAX_ARGUMENTS = 12_000  # characters of one call's arguments
_MAX_DIFFED_WORDS = 1200  # difflib is quadratic at best
# Chinese and Japanese have no spaces, so each character is a word.
_WORD = re.compile(r"(?:[^\W\u3040-\u9fff]+|\S)\s*|\s+")


class Piece(NamedTuple):
    text: str
    style: str = ""  # `name`, or `mark`


def marked_arguments(arguments: Json, changed: Iterable[str]) -> list[Piece]:
    """One line for each argument. `changed` holds paths such as `flights.0.date`, or `$`."""
    paths, arguments = set(changed), unwrapped(arguments)
    if arguments is None or arguments in ({}, ""):
        return []
    if isinstance(arguments, dict):
        pieces = _lines(arguments, paths)
    elif "$" in paths:
        pieces = _value(arguments, "$", paths)
    else:
        pieces = _value(arguments, "", paths)
    kept, size = [], 0
    for piece in pieces:
        if size > _MAX_ARGUMENTS:
            kept.append(Piece("… [cut]"))
            break
        kept.append(piece)
        size += len(piece.text)
    return _joined(kept)


def _lines(arguments: dict[str, Json], paths: Set[str]) -> Iterator[Piece]:
    for position, (name, value) in enumerate(arguments.items()):
        yield Piece(("\n" if position else "") + f"{cut(name, MAX_UNCHANGED)}: ", "name")
        yield from _value(value, "$" if "$" in paths else name, paths)


def _value(value: Json, path: str, paths: Set[str]) -> Iterator[Piece]:
    prefix = f"{path}." if path else ""
    inside = {each for each in paths if each.startswith(prefix)}
    # A path into a plain text names a part of its SQL.
    if path in paths or (inside and isinstance(unwrapped(value), str)):
        yield Piece(cut(_dumped(value), MAX_CHANGED), "mark")
    elif not inside or not isinstance(value := unwrapped(value), dict | list):
        yield Piece(cut(_dumped(value), MAX_UNCHANGED))
    else:
        is_object = isinstance(value, dict)
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield Piece("{" if is_object else "[")
        for position, (step, item) in enumerate(items):
            name = f"{cut(_dumped(step), MAX_UNCHANGED)}: " if is_object else ""
            yield Piece((", " if position else "") + name)
            yield from _value(item, f"{prefix}{step}", inside)
        yield Piece("}" if is_object else "]")


def _dumped(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def marked_answers(primary: str, shadow: str) -> tuple[list[Piece], list[Piece]]:
    """Each answer, with the words that the other lacks marked."""
    ours, theirs = _WORD.findall(primary), _WORD.findall(shadow)
    left: list[Piece] = []
    right: list[Piece] = []
    for same, a, b in _blocks([word.strip() for word in ours], [word.strip() for word in theirs]):
        for pieces, text in ((left, "".join(ours[a])), (right, "".join(theirs[b]))):
            words = text.rstrip()
            pieces += [Piece(words, "" if same else "mark"), Piece(text[len(words) :])]
    return _joined(left), _joined(right)


def _blocks(a: list[str], b: list[str]) -> Iterator[tuple[bool, slice, slice]]:
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    a_end, b_end = len(a) - end, len(b) - end
    yield True, slice(start), slice(start)
    if max(a_end, b_end) - start > _MAX_DIFFED_WORDS:
        yield False, slice(start, a_end), slice(start, b_end)
    else:
        matcher = difflib.SequenceMatcher(None, a[start:a_end], b[start:b_end])
        for tag, i, i_end, j, j_end in matcher.get_opcodes():
            yield tag == "equal", slice(start + i, start + i_end), slice(start + j, start + j_end)
    yield True, slice(a_end, None), slice(b_end, None)


def _shared(a: list[str], b: list[str]) -> int:
    differing = (i for i, (ours, theirs) in enumerate(zip(a, b, strict=False)) if ours != theirs)
    return next(differing, min(len(a), len(b)))


def _joined(pieces: list[Piece]) -> list[Piece]:
    runs = groupby((piece for piece in pieces if piece.text), lambda piece: piece.style)
    return [Piece("".join(piece.text for piece in run), style) for style, run in runs]
