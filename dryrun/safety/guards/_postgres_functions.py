"""What PostgreSQL functions do that a read-only transaction and its rollback get wrong."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dryrun.safety.guards._postgres_statements import OUTWARD_FUNCTIONS
from dryrun.safety.guards._routines import Routine, Routines, names_called
from dryrun.safety.guards._rules import Steps
from dryrun.safety.guards._sql import POSTGRES, Statement, literal, statements

_START = r"(?:\A|\b(?:begin|then|else|loop|atomic) )"  # of a command, in PL/pgSQL
_OUTWARD = re.compile(
    rf"\b(?!pg_notify )({OUTWARD_FUNCTIONS}) \(|{_START}(lock \w|copy .* to (program )?\? )"
)
_SET = (
    r"(?:re)?set\s+(?!\s|(?:constraints|transaction)\b)(?:(local)\s+|session\s+(?!authorization))?"
    r'(session\s+authorization|time\s+zone|[\w."]*)'
)
_SET_COMMAND = re.compile(_START + _SET, re.IGNORECASE)
_SET_IN_TEXT = re.compile(rf"\bexecute (?:format \( )?(?:e?'|\$\w*\$)\s*{_SET}", re.IGNORECASE)
_SPELLINGS = {
    "time zone": "timezone",
    "schema": "search_path",
    "names": "client_encoding",
    "session authorization": "session_authorization",
}
_COMPUTED = ""  # stands for a setting whose name is not written out


class ValueQuery(str):
    """A query of the guard's that is answered with its one value, and not a count of rows."""


def json_of(expression: str) -> Steps[Any]:
    """In hex, which every driver and encoding hands over unchanged."""
    digits = yield ValueQuery(f"SELECT encode(convert_to(({expression})::text, 'UTF8'), 'hex')")
    return json.loads(bytes.fromhex(digits))


@dataclass
class Doings:
    """Of a statement, with all the functions that it calls."""

    write: str | None = None  # what no rollback would undo
    settings: set[str] = field(default_factory=set)  # that would last for the session
    local_settings: set[str] = field(default_factory=set)  # that end with the transaction
    computes_a_setting: bool = False  # one whose name is not written out


class Functions:
    """One connection's."""

    def __init__(self) -> None:
        self._routines = Routines(_look_up)

    def doings(self, statement: Statement) -> Steps[Doings]:
        own = (statement, *_block_of(statement))
        routines = yield from self._routines.reached_from(names_called(own))
        found = Doings()
        for name, body in [Routine("", own), *routines]:
            if body is None:
                found.write = f"{name}() is volatile, and in an untrusted language"
            for each in body or ():
                if outward := _OUTWARD.search(each.outline):
                    found.write = f"{name or 'do'} has {outward[1] or outward[2].split()[0]}"
                for setting, is_local in _settings(each):
                    (found.local_settings if is_local else found.settings).add(setting)
        found.computes_a_setting = _COMPUTED in found.settings
        found.local_settings -= {_COMPUTED, *found.settings}
        found.settings.discard(_COMPUTED)
        return found


def _block_of(statement: Statement) -> Iterable[Statement]:
    """The code in a DO."""
    for token in statement.tokens if statement.outline.startswith("do ") else ():
        if token.startswith("$"):
            return statements(token[token.index("$", 1) + 1 : token.rindex("$", 0, -1)], POSTGRES)
        if token.startswith("'"):
            return statements(token[1:-1].replace("''", "'"), POSTGRES)
    return ()


def _look_up(names: set[str]) -> Steps[list[Routine]]:
    these = (
        "FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang "
        "JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace "
        "WHERE nspname NOT IN ('pg_catalog', 'information_schema') "
        "AND lanname NOT IN ('c', 'internal') "
        f"AND lower(proname) IN ({', '.join(map(literal, sorted(names)))})"
    )
    if not (yield f"SELECT 1 {these} LIMIT 1"):  # as for most names, in SQL that any server has
        return []
    rows = yield from json_of(
        "SELECT coalesce(json_agg(json_build_array(lower(proname), "
        "CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE prosrc END, "
        f"lanpltrusted OR provolatile <> 'v')), '[]') {these}"
    )
    return [
        Routine(name, tuple(statements(source, POSTGRES)) if is_confined else None)
        for name, source, is_confined in rows
    ]


def _settings(statement: Statement) -> Iterator[tuple[str, bool]]:
    """The name of each that it makes, and whether that ends with the transaction."""
    if "set" not in statement.outline and "execute " not in statement.outline:
        return
    for pattern in (_SET_COMMAND, _SET_IN_TEXT):
        for found in pattern.finditer(statement.spaced):
            name = " ".join(found[2].replace('"', "").lower().split())
            is_computed = name == "all" or name.endswith(".")
            yield _COMPUTED if is_computed else _SPELLINGS.get(name, name), bool(found[1])
    tokens = [token.lower() for token in statement.tokens]
    for at, token in enumerate(tokens):
        if token == "set_config" and len(given := _arguments(tokens[at + 1 :])) == 3:
            (first, *rest), _, (local, *_) = given
            is_literal = first.startswith("'") and rest in ([], [":", ":", "text"])
            yield first[1:-1] if is_literal else _COMPUTED, local in ("true", "'t'", "'true'")


def _arguments(tokens: list[str]) -> list[list[str]]:
    """Of the call whose opening bracket is the first token."""
    arguments: list[list[str]] = [[]]
    depth = 1
    for token in tokens[1:] if tokens[:1] == ["("] else ():
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if depth == 0:
            break
        if token == "," and depth == 1:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return [each for each in arguments if each]
