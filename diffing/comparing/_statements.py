"""Text that is run, and not read: SQL and commands. None of its words is mere wording."""

import re

_SQL = re.compile(
    r"(?:\A|[;(\n]|\*/)[ \t]{0,80}(?:select\b.{1,500}?\bfrom|with\s+\S{1,99}\s+as\s*\("
    r"|(?:insert|merge|replace)\s+(?:\w+\s+){0,2}into|update\s+(?:\S{1,99}\s+){1,3}set"
    r"|delete\s+from|truncate|(?:drop|alter|create)\s+(?:table|index|view|schema|database))\b",
    re.IGNORECASE | re.DOTALL,
)
_CODE = re.compile(r"\s(?:--?[a-z]|[=|>]\s|&&|[.~]?/\w)|\w\([^s)]|\w\(\)|[{}]")
_TOKEN = re.compile(r"'[^']{0,500}'|\w+|[<>=!*/+%|-]+")
_ALIAS = re.compile(r"\bas\s+\w+", re.IGNORECASE)
_VERBS = frozenset({"insert", "update", "delete", "merge", "truncate", "drop", "alter", "create"})
_LIMITING = frozenset({"where", "and", "or", "not", "limit"})


def is_statement(text: str) -> bool:
    return bool(_SQL.search(text))


def looks_like_code(text: str) -> bool:
    return is_statement(text) or bool(_CODE.search(text))


def tokens_of(statement: str) -> list[str]:
    """Without its layout, the case of its names, or its aliases."""
    tokens = _TOKEN.findall(_ALIAS.sub("", statement))
    return [token if token.startswith("'") else token.casefold() for token in tokens]


def reach_of(text: str) -> frozenset[str]:
    """The words that say what a statement changes, and how much. Empty if it changes nothing."""
    words = frozenset(tokens_of(text) if is_statement(text) else ())
    return words & (_VERBS | _LIMITING) if words & _VERBS else frozenset()
