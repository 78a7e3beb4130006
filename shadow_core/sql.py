"""What a text of SQL does, and its parsed form. What cannot be parsed is a write, and is text.

Nobody says which database it is for, so it is a read only if it is one in each common dialect.
sqlglot is imported at first use: a live process never needs it.
"""

import functools
import re
from decimal import Decimal
from typing import Any

from shadow_core.record import Json

MAX_CHARACTERS = 20_000

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
_PARSED = re.compile(r"(?:\s|--.*\n|/\*[^*]*\*/|\()*+(?:select|with|insert|update|delete)\b", re.I)
# MySQL runs the first kind of comment, and takes the second for a subtraction.
# The third ends in different places, since only some dialects nest comments.
_NO_COMMENT = re.compile(r"/\*M?!|--[\d(]|/\*(?:(?!\*/).)*?/\*", re.DOTALL)
_EXPLAIN = re.compile(r"\A\s*explain\s+(?:query\s+plan\s+|analyze\s+)?", re.I)
_ABOUT_THE_SCHEMA = re.compile(
    r"""\s*+(?:(?:show|describe|desc)\s[\w\s.`"]++|pragma\s+(?:table_x?info|table_list|index_list"""
    r"""|index_x?info|foreign_key_list)\s*+(?:\([\w\s.'"`]++\))?)[\s;]*+""",
    re.I,
)
# SQL Server needs no `;` between statements, so a parser may take such a word for an alias.
_WRITING_WORD = re.compile(
    r"\b(?:insert|update|delete|merge|into|drop|alter|create|truncate|grant|revoke|deny|exec"
    r"|execute|commit|rollback|kill|shutdown|checkpoint|reconfigure|dbcc|nextval|updlock|xlock)\b",
    re.I,
)
# Beside those that sqlglot knows. Any other function may be the user's own, and write.
_PURE_FUNCTIONS = frozenset(
    "age datetime julianday now printf total typeof unixepoch json_each json_array_length "  # noqa: SIM905
    "json_build_object jsonb_build_object jsonb_agg row_to_json".split()
)


@functools.lru_cache(maxsize=512)
def _trees(sql: str) -> tuple[str, list[Any]] | None:
    """The first dialect that can parse it, and its statements."""
    if not _PARSED.match(sql) or _NO_COMMENT.search(sql):
        return None
    import sqlglot

    for dialect in _DIALECTS:
        try:
            if not all(map(_PARSED.match, _statements(sql, dialect))):
                return None  # sqlglot would log such a statement, with its values
            trees = sqlglot.parse(sql, dialect)
        except Exception:  # odd input raises more than sqlglot's own errors
            continue
        return dialect, [tree for tree in trees if tree and tree.key != "semicolon"]
    return None


def _statements(sql: str, dialect: str) -> list[str]:
    """The keywords and bare names of each."""
    import sqlglot

    found: list[list[str]] = [[]]
    for token in sqlglot.tokenize(sql, dialect):
        kind = token.token_type.name
        if kind == "SEMICOLON":
            found.append([])
        elif not kind.endswith(("STRING", "IDENTIFIER")):
            found[-1].append(token.text)
    return [" ".join(words) for words in found if words]


def only_reads(sql: Json) -> bool:
    """Whether it is surely a query that changes nothing."""
    return isinstance(sql, str) and len(sql) <= MAX_CHARACTERS and _only_reads(sql)


@functools.lru_cache(maxsize=512)
def _only_reads(sql: str) -> bool:
    if _ABOUT_THE_SCHEMA.fullmatch(sql):
        return not _WRITING_WORD.search(sql)
    sql = _EXPLAIN.sub("", sql)
    parsed = _trees(sql)
    if not parsed or not parsed[1] or not all(map(_is_plain_query, parsed[1])):
        return False
    # Dialects disagree on where a string or a comment ends, and so on what is outside it.
    for dialect in _DIALECTS:
        try:
            statements = _statements(sql, dialect)
        except Exception:
            statements = sql.rstrip("; \t\r\n").split(";")
        if len(statements) > len(parsed[1]) or any(map(_WRITING_WORD.search, statements)):
            return False
    return True


def _is_plain_query(tree: Any) -> bool:
    from sqlglot import Dialect, exp

    if not isinstance(tree, exp.Query) or tree.find(exp.Lock, exp.NextValueFor, exp.PropertyEQ):
        return False
    known = [Dialect.get_or_raise(each).parser_class.FUNCTIONS for each in _DIALECTS]
    return all(
        not isinstance(call.parent, exp.Dot)
        and (call.name.lower() in _PURE_FUNCTIONS or any(call.name.upper() in k for k in known))
        for call in tree.find_all(exp.Anonymous)
    )


def parsed_form(sql: str) -> Json:
    """Its parts by name, without layout, comments or the case of names. None if it has none.

    `UPDATE t SET paid = 25 WHERE id = 7` is
    `{"statement": "UPDATE t SET", "tables": "t", "set": {"paid": 25}, "where": {"id": 7}}`.
    """
    return _parsed_form(sql) if len(sql) <= MAX_CHARACTERS else None


@functools.lru_cache(maxsize=512)
def _parsed_form(sql: str) -> Json:
    if (parsed := _trees(sql)) is None:
        return None
    try:
        forms = [_Parts(parsed[0]).of(tree.copy()) for tree in parsed[1]]
    except Exception:  # it has something that sqlglot would leave out
        return None
    return forms[0] if len(forms) == 1 else forms


class _Parts:
    """Moves parts out of a tree. What is left becomes `statement`, so that nothing is lost."""

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect

    def of(self, tree: Any) -> dict[str, Json]:
        from sqlglot import exp

        for name in tree.find_all(exp.Identifier):
            if not name.quoted and not isinstance(name.parent, exp.Placeholder | exp.Parameter):
                name.set("this", name.this.lower())
        tables = sorted({table.name for table in tree.find_all(exp.Table)})
        parts: dict[str, Json] = {"tables": ", ".join(tables)}
        # A `?` or a `%s` gets its value by its place, so nothing may change places.
        if all(each.this for each in tree.find_all(exp.Placeholder)):
            parts["where"] = self._where(tree)
            parts |= {"set": self._set(tree), "values": self._rows(tree)}
            if isinstance(tree, exp.Select):
                parts["select"] = ", ".join(map(self._text, tree.expressions))
                tree.set("expressions", [])
        # An empty `where` stays, so that each condition that comes or goes is found by its name.
        return {"statement": self._text(tree), "where": {}} | {k: v for k, v in parts.items() if v}

    def _where(self, tree: Any) -> dict[str, Json]:
        from sqlglot import exp

        if not (where := tree.args.get("where")):
            return {}
        whole = where.this.unnest()
        by_columns: dict[str, list[Json]] = {}
        for test in whole.flatten() if isinstance(whole, exp.And) else [whole]:
            names = sorted({column.name for column in test.find_all(exp.Column)})
            is_plain = isinstance(test, exp.EQ) and [self._text(test.this)] == names
            number = _number(test.expression) if is_plain else None
            value = self._text(test) if number is None else number
            by_columns.setdefault("-".join(names) or "always", []).append(value)
        tree.set("where", None)
        return {k: v[0] if len(v) == 1 else sorted(v, key=str) for k, v in by_columns.items()}

    def _set(self, tree: Any) -> dict[str, Json]:
        from sqlglot import exp

        pairs = tree.expressions if isinstance(tree, exp.Update) else []
        if not pairs or not all(isinstance(pair, exp.EQ) for pair in pairs):
            return {}
        names = {pair.this.name for pair in pairs}
        # In MySQL an assignment sees those before it, and then their order matters.
        if len(names) < len(pairs) or any(
            column.name in names - {pair.this.name}
            for pair in pairs
            for column in pair.expression.find_all(exp.Column)
        ):
            return {}
        values = {self._text(pair.this): self._value(pair.expression) for pair in pairs}
        tree.set("expressions", [])
        return values

    def _rows(self, tree: Any) -> list[Json]:
        from sqlglot import exp

        if not isinstance(tree, exp.Insert):
            return []
        into, values = tree.this, tree.expression
        if not (isinstance(into, exp.Schema) and isinstance(values, exp.Values)) or values.alias:
            return []
        names = [self._text(name) for name in into.expressions]
        if any(len(row.expressions) != len(set(names)) for row in values.expressions):
            return []
        rows = [map(self._value, row.expressions) for row in values.expressions]
        found: list[Json] = [dict(zip(names, row, strict=True)) for row in rows]
        tree.set("this", into.this)
        tree.set("expression", None)
        return found

    def _value(self, node: Any) -> Json:
        number = _number(node)
        return self._text(node) if number is None else number

    def _text(self, node: Any) -> str:
        from sqlglot import ErrorLevel

        return str(node.sql(self._dialect, comments=False, unsupported_level=ErrorLevel.RAISE))


def _number(node: Any) -> float | None:
    """Only if a float holds it exactly as it is written."""
    if not node.is_number:
        return None
    exact = node.to_py()
    if isinstance(exact, int):
        return exact
    return float(exact) if Decimal(repr(float(exact))) == exact else None
