"""Ids that a write made up. Two runs' ids cannot agree, so later uses of them are translated."""

import dataclasses
import math
import re
from collections.abc import Iterator
from itertools import chain, repeat

from diffing.comparing._align import Aligned, align
from diffing.comparing._calls import DiffedCall
from shadow_core.arguments import MAX_DEPTH, normalise, unwrapped
from shadow_core.record import Json

Id = str | int
# For each of the shadow's ids: the calls that minted it, and the primary's id at each.
Minted = dict[Id, list[tuple[int, Id]]]

_ID_FIELD = re.compile(
    r"(?:^|[_\W]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:id|uuid|guid|ref|reference|number|no|code|key|token|sid|arn|sha|slug|handle|url|uri)s?$"
)
_WORD = re.compile(r"\w[\w-]*")
_NUMBERED = re.compile(r"(?:#|\b(?i:id)\W{1,3})(\d+)\b")  # "issue #41", "with id: 41"
_WHOLE_NUMBER = re.compile(r"[1-9][0-9]{0,30}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SHORTEST_EMBEDDED = 4  # a shorter id inside a longer text is as likely to be something else
_PASSES = 3  # pairing calls and matching ids improve each other, so they are repeated


def align_with_minted_ids(primary: list[DiffedCall], shadow: list[DiffedCall]) -> list[Aligned]:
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


def _minted(rows: list[Aligned], primary: list[DiffedCall], shadow: list[DiffedCall]) -> Minted:
    last_unlike = max(row.shadow.index for row in rows if row.shadow and not row.same)
    found = [
        (row.primary, ours, row.shadow, theirs)
        for row in rows
        if row.primary and row.shadow and row.primary.effect and row.shadow.effect
        if row.shadow.index < last_unlike
        for ours, theirs in _differing_ids(row.primary.call.result, row.shadow.call.result, None, 0)
    ]
    if found:
        used = {value for call in shadow for value in stated_values(call.call.arguments)}
        found = [entry for entry in found if str(entry[3]) in used]
    if not found:
        return {}
    # An id that a write only echoes, such as that of the wrong order, is a real difference.
    ours_known, theirs_known = _first_known(primary), _first_known(shadow)
    minted: Minted = {}
    for our_call, ours, their_call, theirs in sorted(found, key=lambda entry: entry[2].index):
        # A simulated write may make up any value, even one that the run has seen.
        made_up = their_call.call.source == "simulated" or theirs in minted
        if ours_known.get(str(ours), math.inf) > our_call.index and (
            made_up or theirs_known.get(str(theirs), math.inf) > their_call.index
        ):
            for spelled, partner in _spellings(theirs, ours):
                minted.setdefault(spelled, []).append((their_call.index, partner))
    return minted


def _spellings(theirs: Id, ours: Id) -> list[tuple[Id, Id]]:
    """An id that came back as 41 may be passed on as "41", and the other way round."""
    if all(_WHOLE_NUMBER.fullmatch(str(each)) for each in (theirs, ours)):
        return [(str(theirs), str(ours)), (int(theirs), int(ours))]
    return [(theirs, ours)]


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
            numbered = set(
                zip(*(_NUMBERED.findall(str(text)) for text in (ours, theirs)), strict=False)
            )
            for a, b in zip(our_words, their_words, strict=True):
                if a != b and ((a, b) in numbered or (_looks_minted(a) and _looks_minted(b))):
                    yield a, b


def _looks_minted(word: str) -> bool:
    return (
        len(word) >= _SHORTEST_EMBEDDED
        and any(map(str.isdigit, word))
        and any(map(str.isalpha, word))
        and not _DATE.match(word)
    )


def _first_known(calls: list[DiffedCall]) -> dict[str, int]:
    """The index of the first call by which the run could have known each value as an id."""
    known: dict[str, int] = {}
    for call in calls:
        for index, part in ((call.index, call.call.arguments), (call.index + 1, call.call.result)):
            for value in stated_values(part, any_number=False):
                known.setdefault(value, index)
    return known


def stated_values(value: Json, any_number: bool = True) -> Iterator[str]:
    """The texts, words and whole numbers in a value; or of the numbers, only those of id fields."""
    pending: list[tuple[str | None, Json]] = [(None, value)]
    while pending:
        field, item = pending.pop()
        item = unwrapped(item)
        if isinstance(item, str):
            yield item
            if not item.isalnum():
                yield from _WORD.findall(item)
        elif isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, list):
            pending += [(field, inner) for inner in item]
        elif type(item) is int and (any_number or field is None or _ID_FIELD.search(str(field))):
            yield str(item)


def _translated(call: DiffedCall, now: DiffedCall, row: Aligned, minted: Minted) -> DiffedCall:
    if row.primary and not row.changes:  # equal as it is, or by an earlier pass
        return now
    partner = row.primary.call.arguments if row.primary else None
    expected = set(stated_values(partner))

    def options(value: Id) -> list[Id]:
        return [ours for index, ours in minted.get(value, ()) if index < call.index]

    def likeliest(value: Id) -> Id:
        # A simulated write may return one placeholder every time.
        fitting = [ours for ours in options(value) if str(ours) in expected]
        return (fitting or options(value) or [value])[-1]

    def inside_text(word: re.Match[str]) -> str:
        return str(likeliest(word[0])) if len(word[0]) >= _SHORTEST_EMBEDDED else word[0]

    def walk(value: Json, other: Json, field: str, depth: int) -> Json:
        value, other = unwrapped(value), unwrapped(other)
        if depth > MAX_DEPTH or value == other:
            return value
        if isinstance(value, dict):
            fields = other if isinstance(other, dict) else {}
            return {k: walk(v, fields.get(k), str(k), depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            items = chain(other if isinstance(other, list) else (), repeat(None))
            return [walk(a, b, field, depth + 1) for a, b in zip(value, items, strict=False)]
        if type(value) in (str, int) and value in minted:
            if other in options(value):
                return other
            # Otherwise a number is an id only where the field says so: 1 is also a quantity.
            is_id = not str(value).isdecimal() or _ID_FIELD.search(field)
            return likeliest(value) if is_id else value
        return _WORD.sub(inside_text, value) if isinstance(value, str) else value

    arguments = normalise(walk(call.call.arguments, partner, "", 0), call.tool.scope)
    return dataclasses.replace(call, arguments=arguments)
