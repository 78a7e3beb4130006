"""LangGraph's values that the codec cannot build, in a form that it can."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass
class _Send:
    node: str
    arg: Any


@dataclasses.dataclass
class _Item:
    searched: bool
    fields: dict[str, Any]


def _loaded(module: str, name: str) -> Any:
    """The class, or no class at all, for `issubclass`. `isinstance` would load a lazy object."""
    return getattr(sys.modules.get(f"langgraph.{module}"), name, ())


def is_command(value: Any) -> bool:
    return issubclass(type(value), _loaded("types", "Command"))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the containers in `value`, with `change` applied to whatever they hold."""
    if type(value) is dict:
        return {key: mapped(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(item, change) for item in value)
    if issubclass(type(value), tuple) and hasattr(value, "_make"):
        return value._make(mapped(item, change) for item in value)
    if is_command(value):
        update, goto = mapped(value.update, change), mapped(value.goto, change)
        return dataclasses.replace(value, update=update, goto=goto)
    return change(value)


def portable(value: Any) -> Any:
    send, item = _loaded("types", "Send"), _loaded("store.base", "Item")

    def change(leaf: Any) -> Any:
        if issubclass(type(leaf), send):
            return _Send(leaf.node, portable(leaf.arg))
        return _Item(hasattr(leaf, "score"), leaf.dict()) if issubclass(type(leaf), item) else leaf

    return mapped(value, change)


def restored(value: Any) -> Any:
    def change(leaf: Any) -> Any:
        if isinstance(leaf, _Send):
            return _loaded("types", "Send")(leaf.node, restored(leaf.arg))
        if isinstance(leaf, _Item):
            return _loaded("store.base", "SearchItem" if leaf.searched else "Item")(**leaf.fields)
        return leaf

    return mapped(value, change)
