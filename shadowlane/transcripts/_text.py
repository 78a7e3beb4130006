"""Parts of a message that were saved as text: as JSON, or as an SDK object's repr."""

import ast
import json
import re
import warnings

from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.wire.shapes import obj, objects
from shadowlane.transcripts._calls import CALL_ID_KEYS
from shadowlane.transcripts._forms import Fields, first

_CALL_TYPES = ("tool_use", "tool_call", "tool-call", "function", "function_call")
_REPR = re.compile(r"\[?(ResponseFunctionToolCall|(Beta)?(ToolUse|Text|Thinking)Block)\(")


def parts_in(text: str) -> list[Fields] | None:
    """None for ordinary text. A call that a model only wrote out has no id, and stays text."""
    value = _from_repr(text) if _REPR.match(text) else unwrapped(text) if text[:1] == "[" else None
    parts = objects(value)
    if not parts or not isinstance(value, list) or len(parts) != len(value):
        return None
    is_text = all(part.keys() == {"text"} or part.get("type") == "text" for part in parts)
    return parts if is_text or any(map(_is_call_or_result, parts)) else None


def _is_call_or_result(part: Fields) -> bool:
    if inner := obj(first(part, "toolUse", "toolResult")):
        return "toolUseId" in inner
    is_typed = part.get("type") in (*_CALL_TYPES, "tool_result")
    return is_typed and bool(first(part, *CALL_ID_KEYS, "id"))


def _from_repr(text: str) -> Json:
    def value(node: ast.expr) -> Json:
        if isinstance(node, ast.Call):
            return {each.arg or "": value(each.value) for each in node.keywords}
        if isinstance(node, ast.List):
            return [value(each) for each in node.elts]
        literal: Json = json.loads(json.dumps(ast.literal_eval(node)))
        return literal

    try:
        with warnings.catch_warnings(action="ignore"):  # of odd escapes in users' text
            found = value(ast.parse(text, mode="eval").body)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    return found if isinstance(found, list) else [found]
