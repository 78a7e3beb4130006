"""Values that were saved as text."""

import ast
import warnings

from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.wire.shapes import loads

_LONGEST_REPR = 20_000


def decoded(value: Json) -> Json:
    """Tracing tools store JSON as text, and some of them do so twice."""
    if isinstance(value, str) and value.startswith('"'):
        value = loads(value) or value
    return unwrapped(value)


def tool_value(result: Json) -> Json:
    """A tool's arguments or result. Many agents log `str(result)`, which is Python."""
    result = decoded(result)
    if isinstance(result, str) and result.startswith(("{'", "[{'")) and len(result) < _LONGEST_REPR:
        try:
            with warnings.catch_warnings(action="ignore"):  # of odd escapes in users' text
                literal: Json = ast.literal_eval(result)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return result
        return _with_text_keys(literal)
    return result


def _with_text_keys(value: Json) -> Json:
    if isinstance(value, dict):
        return {str(key): _with_text_keys(item) for key, item in value.items()}
    return [_with_text_keys(item) for item in value] if isinstance(value, list) else value
