"""What a load gives after a save that was held back, where its author has not said."""

import copy
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from dryrun.codec._objects import restore
from dryrun.runtime._recorder import current

_ADDS = re.compile(r"add|append|extend|push|insert|remember|record|log")
_VERBS = re.compile(
    rf"a?(?:{_ADDS.pattern}|get|load|read|fetch|find|list|recall|retrieve|last|recent|all"
    r"|save|set|put|store|write|update|persist)(?:item)?|"
)
_SENDERS = {"role", "sender", "author", "speaker"}

Arguments = Mapping[str, Any]


def _subject(name: str) -> set[str]:
    """`load_history` is about history."""
    words = name.rpartition(".")[2].lower().split("_")
    return {word.removesuffix("s") for word in words if not _VERBS.fullmatch(word)}


def are_a_pair(load: str, save: str) -> bool:
    """Such as `load_cart` and `save_cart`, or one store's `get` and `put`."""
    ours, theirs = _subject(load), _subject(save)
    return _is_one_store(load, save) and bool(ours & theirs or ours == theirs)


def may_change(load: str, save: str, loads: Iterable[str]) -> bool:
    """`save_cart` leaves `load_history` alone, if one of the `loads` is `load_cart`."""
    is_taken = any(are_a_pair(other, save) for other in loads)
    return are_a_pair(load, save) or (_is_one_store(load, save) and not is_taken)


def _is_one_store(load: str, save: str) -> bool:
    return load.rpartition(".")[0] == save.rpartition(".")[0]


def merged(load: Arguments, loaded: Any, save: str, saved: Arguments) -> Any:
    """What a list of messages would be after a save. If that is unclear, the run is tainted."""
    key = next(iter(load), None)
    if key is not None and key in saved and saved[key] != load[key]:
        return loaded
    given = {name: value for name, value in saved.items() if name not in load and value is not None}
    if key is not None and key not in saved and given:  # the same key, under another name
        first = next(iter(given))
        given = {k: v for k, v in given.items() if k != first} if given[first] == load[key] else {}
    content = {name: value for name, value in given.items() if not isinstance(value, int | float)}
    if len(content) == 1:  # beside it stands an expiry or a flag
        given = content
    loaded, values = restore(loaded), list(given.values())
    adds = bool(_ADDS.search(save.rpartition(".")[2]))
    is_message = "message" in _subject(save) or "role" in given  # `save_message` adds one too
    if loaded is None and len(values) == 1 and not (adds or is_message):
        return copy.copy(values[0])
    if isinstance(loaded, list | None):
        loaded = loaded or []
        if len(values) == 1 and isinstance(values[0], list | tuple):
            return [*loaded, *values[0]] if adds else list(values[0])
        adds |= is_message
        last = loaded[-1] if loaded else None
        if adds and len(values) == 1 and (last is None or type(last) is type(values[0])):
            return [*loaded, values[0]]
        if adds and len(values) > 1 and (item := _message_like(last, given)) is not None:
            return [*loaded, item]
    elif len(values) == 1 and type(values[0]) is type(loaded):
        return values[0]
    if recorder := current():
        recorder.run.tainted = True
    return loaded


def _message_like(last: Any, fields: dict[str, Any]) -> Any:
    """A message with these fields, of the same kind as the last one."""
    if last is None:  # a question and its answer may be loaded as one row, or as two messages
        return dict(fields) if _SENDERS & fields.keys() else None
    if isinstance(last, dict):
        return dict(fields) if fields.keys() <= last.keys() else None
    if not all(hasattr(last, name) for name in fields):
        return None
    if hasattr(last, "model_copy"):
        return last.model_copy(update=fields)
    return dataclasses.replace(last, **fields) if dataclasses.is_dataclass(last) else None  # type: ignore[type-var]
