"""Ids that a write made up. Two runs' ids cannot agree, so later uses of them are translated."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator

from diffing._align import Aligned, align
from diffing._calls import Scored
from shadow_core._arguments import MAX_DEPTH, normalise, unwrapped
from shadow_core._record import Json

Id = str | int

_ID_FIELD = re.compile(
    r"(?:^|[_\W]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:id|uuid|guid|ref|reference|number|no|code|key|token|sid|arn|sha|slug|handle|url|uri)s?$"
)
_WORD = re.compile(r"\w[\w-]*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SHORTEST_EMBEDDED = 4  # a shorter id inside a longer text is as likely to be something else
_PASSES = 3  # a better pairing can reveal more ids, and those a better pairing


def align_with_minted_ids(primary: list[Scored], shadow: list[Scored]) -> list[Aligned]:
    rows = align(primary, shadow)
    current = shadow
    for _ in range(_PASSES):
        if not any(row.changes for row in rows):
            break
        if not (minted := _minted(rows, primary, shadow)):
            break
        partners = {row.shadow.index: row for row in rows if row.shadow}
        translated = [
            _translated(call, now, partners[call.index], minted)
            for call, now in zip(shadow, current, strict=True)
        ]
        if all(a.arguments == b.arguments for a, b in zip(translated, current, strict=True)):
            break
        current = translated
        rows = align(primary, current)
    return rows


def _minted(
    rows: list[Aligned], primary: list[Scored], shadow: list[Scored]
) -> dict[Id, list[tuple[int, Id]]]:
    """For each of the shadow's ids: the calls that minted it, and the primary's id there."""
    last_unlike = max(row.shadow.index for row in rows if row.shadow and not row.same)
    found = [
        (row.primary.index, ours, row.shadow.index, theirs)
        for row in rows
        if row.primary and row.shadow and row.primary.effect and row.shadow.effect
        if row.shadow.index < last_unlike and row.primary.call.result != row.shadow.call.result
        for ours, theirs in _differing_ids(row.primary.call.result, row.shadow.call.result, None, 0)
    ]
    minted: dict[Id, list[tuple[int, Id]]] = defaultdict(list)
    if found:
        calls = (row.shadow.call for row in rows if row.shadow)
        used = {value for call in calls for value in stated_values(call.arguments)}
        found = [entry for entry in found if str(entry[3]) in used]
    if found:
        # An id that a write only echoes, such as that of the wrong order, is a real difference.
        ours_known, theirs_known = _first_known(primary), _first_known(shadow)
        for our_index, ours, their_index, theirs in sorted(found, key=lambda entry: entry[2]):
            if ours_known.get(str(ours), our_index + 1) > our_index and (
                theirs in minted or theirs_known.get(str(theirs), their_index + 1) > their_index
            ):
                minted[theirs].append((their_index, ours))
    return minted


def _differing_ids(
    ours: Json, theirs: Json, field: str | None, depth: int
) -> Iterator[tuple[Id, Id]]:
    if depth > MAX_DEPTH or ours == theirs:
        return
    ours, theirs = unwrapped(ours), unwrapped(theirs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key, value in ours.items():
            if key in theirs:
                yield from _differing_ids(value, theirs[key], str(key), depth + 1)
    elif isinstance(ours, list) and isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=False):
            yield from _differing_ids(*pair, field, depth + 1)
    elif type(ours) in (str, int) and type(theirs) in (str, int):
        our_words, their_words = _WORD.findall(str(ours)), _WORD.findall(str(theirs))
        bare = field is None and len(our_words) == len(their_words) == 1
        if ours != "" and theirs != "" and (bare or _ID_FIELD.search(field or "")):
            yield ours, theirs
        elif len(our_words) == len(their_words):  # "Created ticket T-1041"
            for a, b in zip(our_words, their_words, strict=True):
                if a != b and _looks_minted(a) and _looks_minted(b):
                    yield a, b


def _looks_minted(word: str) -> bool:
    return (
        len(word) >= _SHORTEST_EMBEDDED
        and any(map(str.isdigit, word))
        and any(map(str.isalpha, word))
        and not _DATE.match(word)
    )


def _first_known(calls: list[Scored]) -> dict[str, int]:
    """The index of the first call by which the run could have known each value."""
    known: dict[str, int] = {}
    for call in calls:
        for index, part in ((call.index, call.call.arguments), (call.index + 1, call.call.result)):
            for value in stated_values(part):
                known.setdefault(value, index)
    return known


def stated_values(value: Json, field: str | None = None, depth: int = 0) -> Iterator[str]:
    """The texts, words and numeric ids in a value."""
    value = unwrapped(value)
    if isinstance(value, str):
        yield value
        if not value.isalnum():
            yield from _WORD.findall(value)
    elif type(value) is int and (field is None or _ID_FIELD.search(field)):
        yield str(value)
    elif isinstance(value, dict) and depth <= MAX_DEPTH:
        for key, item in value.items():
            yield from stated_values(item, str(key), depth + 1)
    elif isinstance(value, list) and depth <= MAX_DEPTH:
        for item in value:
            yield from stated_values(item, field, depth + 1)


def _translated(
    call: Scored, now: Scored, row: Aligned, minted: dict[Id, list[tuple[int, Id]]]
) -> Scored:
    if row.primary and not row.changes:  # equal as it is, or by an earlier pass
        return now
    expected = set(stated_values(row.primary.call.arguments)) if row.primary else set()

    def primary_id(value: Id) -> Id:
        options = [ours for index, ours in minted.get(value, ()) if index < call.index]
        # A simulated write may return one placeholder every time.
        fitting = [ours for ours in options if str(ours) in expected]
        return (fitting or options or [value])[-1]

    def inside_text(word: re.Match[str]) -> str:
        return str(primary_id(word[0])) if len(word[0]) >= _SHORTEST_EMBEDDED else word[0]

    def walk(value: Json, field: str, depth: int) -> Json:
        value = unwrapped(value)
        if isinstance(value, dict) and depth <= MAX_DEPTH:
            return {key: walk(item, str(key), depth + 1) for key, item in value.items()}
        if isinstance(value, list) and depth <= MAX_DEPTH:
            return [walk(item, field, depth + 1) for item in value]
        # A small number is an id only where the field says so: 1 is also a quantity.
        if type(value) in (str, int) and value in minted:
            distinctive = isinstance(value, str) and not value.isdecimal()
            return primary_id(value) if distinctive or _ID_FIELD.search(field) else value
        return _WORD.sub(inside_text, value) if isinstance(value, str) else value

    arguments = normalise(walk(call.call.arguments, "", 0), call.tool.scope)
    return dataclasses.replace(call, arguments=arguments)
