"""Tells whether a text holds a pattern, many times faster than `re` does in long text."""

import functools
from collections.abc import Callable

Search = Callable[[str], bool]


@functools.cache
def ascii_search(pattern: str) -> Search:
    """pydantic's engine never backtracks, and skips to a pattern's fixed start or end with SIMD.

    The syntax is Rust's, which has no lookaround. It finds nothing in a text that has half a
    surrogate pair, so give it only ASCII.
    """
    from pydantic_core import SchemaValidator, core_schema  # late, so `import dryrun` needs none

    return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


def as_ascii(text: str | bytes) -> str:
    """With `?` for each other byte, and as a `str`, which a search reads without a copy."""
    if not text.isascii():
        text = (text.encode(errors="replace") if isinstance(text, str) else text).translate(_ASCII)
    return text if isinstance(text, str) else text.decode("latin-1")


_ASCII = bytes(range(128)) + b"?" * 128
