"""A recorded result, made to fit a call with other arguments."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Collection, Iterable

from shadow_core.record import Json
from shadow_core.run import Call

_STATUS_FIELDS = re.compile(r"(?i)status|state|result|type|kind|role|currency|resultType")
_WORD = re.compile(r"[A-Za-z_ -]{0,24}")
_SHORTEST_IN_TEXT = 2  # a single digit or letter turns up in a text by chance


def swapped(result: Json, theirs: Json, ours: Json) -> Json:
    """Where `result` repeats one of the arguments `theirs`, it repeats ours instead."""
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return result
    changes = {
        name: (old, ours[name]) for name, old in theirs.items() if ours.get(name, old) != old
    }
    texts = {
        str(old): str(new)
        for old, new in changes.values()
        if type(old) in (str, int, float) and len(str(old)) >= _SHORTEST_IN_TEXT
    }
    longest_first = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    in_text = re.compile(rf"(?<![\w.])(?:{longest_first})(?!\w|\.\d)") if texts else None

    def swap(value: Json, field: str) -> Json:
        for name, (old, new) in changes.items():
            if value == old and (name == field or (old and isinstance(old, str | list | dict))):
                return new
        if isinstance(value, dict):
            return {key: swap(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [swap(item, field) for item in value]
        if (inner := _json_in(value)) is not None:
            changed = swap(inner, field)
            return value if changed == inner else json.dumps(changed, ensure_ascii=False)
        if in_text and isinstance(value, str):
            return in_text.sub(lambda found: texts[found[0]], value)
        return value

    return swap(result, "") if changes else result


def is_good_example(call: Call) -> bool:
    """Whether a simulated write may take after it."""
    return call.outcome == "ok" and not (call.omitted or call.raised or call.handoff)


class ResultShapes:
    """What earlier tapes' writes returned, for a write that a run's own primary did not make."""

    def __init__(self) -> None:
        self._by_tool: dict[str, Call] = {}

    def learn(self, tape: Iterable[Call], max_tools: int) -> None:
        for call in tape:
            is_new = call.tool not in self._by_tool and len(self._by_tool) < max_tools
            if (
                is_new
                and call.kind in ("write", None)
                and not call.only_reads
                and is_good_example(call)
            ):
                blank = _blank(call.result, "", "", call.types or ())
                self._by_tool[call.tool] = Call(call.tool, result=blank, types=call.types)

    def example(self, tool: str, arguments: Json) -> Call | None:
        """A call whose result has the learned shape, and repeats these arguments."""
        shape = self._by_tool.get(tool)
        if shape is None or not isinstance(shape.result, dict) or not isinstance(arguments, dict):
            return shape
        echoed = {
            name: arguments[name]
            for name, value in shape.result.items()
            if name in arguments and _is_like(value, arguments[name])
        }
        return dataclasses.replace(shape, result=shape.result | echoed)


def _is_like(one: Json, other: Json) -> bool:
    return type(one) is type(other) or {type(one), type(other)} == {int, float}


def _blank(value: Json, field: str, place: str, typed: Collection[str]) -> Json:
    """Another user's values must not turn up in this run."""
    if isinstance(value, dict):
        return {key: _blank(item, key, f"{place}/{key}", typed) for key, item in value.items()}
    if isinstance(value, list):
        items = value if place in typed else value[:1]  # a tuple's length is part of its shape
        return [_blank(item, field, f"{place}/{i}", typed) for i, item in enumerate(items)]
    if place in typed or value is None or isinstance(value, bool):
        return value  # such as an enum's member or a date, which no other value could stand for
    if not isinstance(value, str):
        return type(value)(1)
    if (inner := _json_in(value)) is not None:
        return json.dumps(_blank(inner, field, place, ()))
    if not value or (_STATUS_FIELDS.fullmatch(field) and _WORD.fullmatch(value)):
        return value
    return f"simulated-{field}" if field else "ok"


def _json_in(value: Json) -> Json:
    """Tools often give a model their result as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return None
