"""When two calls' arguments are the same. The tape and the diff must agree on it.

`normalise` gives a hashable form in which equal arguments are equal values: an object is a
frozenset of pairs and a list is a tuple. Only a numeric tolerance needs `differences` as well.
"""

import enum
import functools
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shadow_core.errors import RecordError
from shadow_core.record import Json, Record
from shadow_core.sql import only_reads, parsed_form


@dataclass(slots=True)
class ArgumentRules(Record):
    """When two calls of one tool count as the same call. Each entry is a nested path."""

    ignore: list[str] = field(default_factory=list)
    unordered: list[str] = field(default_factory=list)
    tolerance: dict[str, float] = field(default_factory=dict)
    case_insensitive: list[str] = field(default_factory=list)
    free_text: list[str] = field(default_factory=list)
    sql: str | None = None  # an argument's name, and no path

    def is_query(self, arguments: Json) -> bool:
        """Whether the SQL in these arguments surely changes nothing."""
        given = arguments.get(self.sql) if isinstance(arguments, dict) else arguments
        return self.sql is not None and only_reads(given)


MAX_DEPTH = 64

Path = tuple[str | int, ...]
How = Literal["value", "type", "missing", "extra", "order"]


class Mark(enum.Enum):
    """Stand-ins for values that Python compares wrongly (True == 1, nan != nan), and for prose."""

    TRUE = enum.auto()
    FALSE = enum.auto()
    NAN = enum.auto()
    PROSE = enum.auto()


@dataclass(frozen=True, slots=True)
class Near:
    number: float
    tolerance: float


@dataclass(frozen=True, slots=True)
class Unordered:
    counts: frozenset[tuple[Hashable, int]]

    def items(self) -> list[Hashable]:
        return [item for item, count in self.counts for _ in range(count)]


class Difference(NamedTuple):
    path: Path
    how: How


class Scope:
    """The rules in force at one place in the arguments, and those still looking for their path."""

    def __init__(
        self, pending: list[tuple[tuple[str, ...], str, float]], inherited: dict[str, float]
    ) -> None:
        self._pending = [entry for entry in pending if entry[0]]
        self._pending += [
            (steps[1:], rule, amount)
            for steps, rule, amount in self._pending
            if steps[0] == "**" and steps[1:]
        ]
        self.active = inherited | {rule: amount for steps, rule, amount in pending if not steps}

    @property
    def has_sql(self) -> bool:
        return any(rule == "sql" for _, rule, _ in self._pending)

    def child(self, step: str | int) -> "Scope | None":
        pending = []
        for steps, rule, amount in self._pending:
            if steps[0] in ("*", "**", str(step)):
                pending.append((steps[1:], rule, amount))
            # A path may leave lists out: `items.note` is `items.*.note`.
            if steps[0] == "**" or (isinstance(step, int) and not _is_index(steps[0])):
                pending.append((steps, rule, amount))
        inherited = {rule: amount for rule, amount in self.active.items() if rule != "unordered"}
        return Scope(list(dict.fromkeys(pending)), inherited) if pending or inherited else None


def _is_index(step: str) -> bool:
    return step == "*" or step.isdecimal()


def split_path(path: str) -> tuple[str, ...]:
    """The steps of `a.b`, `a.*.b`, `a[].b`, `a[0].b` or `$.a`. `$` alone is all the arguments."""
    dotted = re.sub(r"\[(\*|\d*)\]", lambda found: "." + (found[1] or "*"), path.strip())
    steps = tuple(step for step in dotted.split(".") if step)
    return steps[1:] if steps[:1] == ("$",) else steps


def scope_of(rules: ArgumentRules) -> Scope | None:
    entries = [
        *((path, "ignore", 0.0) for path in rules.ignore),
        *((path, "unordered", 0.0) for path in rules.unordered),
        *((path, "case_insensitive", 0.0) for path in rules.case_insensitive),
        *((path, "free_text", 0.0) for path in rules.free_text),
        *([(rules.sql, "sql", 0.0)] if rules.sql else []),
        *((path, "tolerance", amount) for path, amount in rules.tolerance.items()),
    ]
    return _compiled(tuple(entries)) if entries else None


@functools.lru_cache(maxsize=1024)
def _compiled(entries: tuple[tuple[str, str, float], ...]) -> Scope:
    return Scope([(split_path(path), rule, amount) for path, rule, amount in entries], {})


def unwrapped(value: Json) -> Json:
    """The object or list that a string holds as JSON; anything else as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def composed(text: str) -> str:
    """`é` is one text, whether it is written as one code point or as two."""
    return unicodedata.normalize("NFC", text)


def normalise(arguments: Json, scope: Scope | None = None) -> Hashable:
    """Raises RecordError past MAX_DEPTH."""
    if arguments is None or arguments == "" or (scope and "ignore" in scope.active):
        return frozenset()
    return _normal(arguments, scope, 0)


def _normal(value: object, scope: Scope | None, depth: int) -> Hashable:
    if isinstance(value, str):
        text = composed(value)
        value = unwrapped(text)
        if isinstance(value, str):
            if scope is None:
                return text
            if "sql" in scope.active:  # no other rule may blur it
                form = parsed_form(text)
                return text if form is None else _normal(form, None, depth)
            if "free_text" in scope.active:
                return Mark.PROSE if text.strip() else ""
            return text.casefold() if "case_insensitive" in scope.active else text
    if isinstance(value, bool):
        return Mark.TRUE if value else Mark.FALSE
    if isinstance(value, int | float):
        if value != value:
            return Mark.NAN
        if scope and "tolerance" in scope.active and abs(value) < 1e300:
            return Near(value, scope.active["tolerance"])
        return value
    if value is None:
        return None
    if depth >= MAX_DEPTH:
        raise RecordError(f"arguments are nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return _normal_object(value, scope, depth + 1)
    if not isinstance(value, list | tuple):
        return repr(value)
    items = []
    for index, item in enumerate(value):
        inner = scope and scope.child(index)
        if not (inner and "ignore" in inner.active):
            items.append(_normal(item, inner, depth + 1))
    if scope and "unordered" in scope.active:
        return Unordered(frozenset(Counter(items).items()))
    return tuple(items)


def _normal_object(value: dict[Json, Json], scope: Scope | None, depth: int) -> Hashable:
    pairs = []
    for key, item in value.items():
        inner = scope and scope.child(str(key))
        if item is None or (inner and "ignore" in inner.active):
            continue
        normal = _normal(item, inner, depth)
        # An object that held only ignored fields is as good as absent.
        if inner and item and normal == frozenset():
            continue
        pairs.append((composed(str(key)), normal))
    return frozenset(pairs)


def differences(a: Hashable, b: Hashable, path: Path = ()) -> list[Difference]:
    """Where two normalised values differ. `missing` is in `a` only, and `extra` in `b` only."""
    if a == b:
        return []
    if isinstance(a, frozenset) and isinstance(b, frozenset):
        ours, theirs = dict(a - b), dict(b - a)
        found = []
        for key in sorted(ours.keys() | theirs.keys()):
            if key in ours and key in theirs:
                found += differences(ours[key], theirs[key], (*path, key))
            else:
                found.append(Difference((*path, key), "missing" if key in ours else "extra"))
        return found
    if isinstance(a, tuple) and isinstance(b, tuple):
        if len(a) != len(b):
            return [Difference(path, "value")]
        if Counter(a) == Counter(b) and not _holds_tolerance(a):
            return [Difference(path, "order")]
        return [
            difference
            for index, pair in enumerate(zip(a, b, strict=True))
            for difference in differences(*pair, (*path, index))
        ]
    if isinstance(a, Unordered) and isinstance(b, Unordered):
        if _holds_tolerance(a) and _can_pair(a.items(), b.items()):
            return []
    elif isinstance(a, Near) and isinstance(b, Near):
        gap = abs(a.number - b.number)
        if gap <= a.tolerance or math.isclose(gap, a.tolerance, rel_tol=1e-6):
            return []
    return [Difference(path, "value" if _type_name(a) == _type_name(b) else "type")]


def _holds_tolerance(value: Hashable) -> bool:
    if isinstance(value, Unordered):
        return _holds_tolerance(value.counts)
    if isinstance(value, tuple | frozenset):
        return any(map(_holds_tolerance, value))
    return isinstance(value, Near)


_MAX_PAIRED_ITEMS = 200


def _can_pair(ours: list[Hashable], theirs: list[Hashable]) -> bool:
    """Nearness is not transitive, so first fit can miss a pairing: this finds augmenting paths."""
    if len(ours) != len(theirs) or len(ours) > _MAX_PAIRED_ITEMS:
        return False
    near = [[j for j, b in enumerate(theirs) if not differences(a, b)] for a in ours]
    taken: dict[int, int] = {}

    def place(i: int, tried: set[int]) -> bool:
        for j in near[i]:
            if j not in tried:
                tried.add(j)
                if j not in taken or place(taken[j], tried):
                    taken[j] = i
                    return True
        return False

    return all(place(i, set()) for i in range(len(ours)))


def _type_name(value: Hashable) -> str:
    if isinstance(value, int | float | Near) or value is Mark.NAN:
        return "number"
    if isinstance(value, str) or value is Mark.PROSE:
        return "text"
    return type(value).__name__


def same_arguments(a: Json, b: Json, rules: ArgumentRules) -> bool:
    """Never raises: arguments past the nesting limit are the same as nothing."""
    scope = scope_of(rules)
    try:
        ours, theirs = normalise(a, scope), normalise(b, scope)
    except RecordError:
        return False
    return ours == theirs or (bool(rules.tolerance) and not differences(ours, theirs))
