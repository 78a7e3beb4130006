"""What a PostgreSQL statement is, as far as a read-only transaction does not settle it."""

import functools
import re
from typing import Literal, NamedTuple

from dryrun.safety.guards._sql import POSTGRES, Statement, literal, statements

Kind = Literal[
    "read",  # or a write that the server will refuse
    "write",
    "setup",  # a write unless its probe is true
    "lock",  # takes an advisory lock, and does nothing else
    "begin",
    "mode",  # SET TRANSACTION
    "commit",
    "rollback",
    "setting",  # would last for the session
    "reset",  # of every setting
    "ignored",
]


class Classified(NamedTuple):
    statement: Statement
    kind: Kind
    probe: str = ""


# These act at once, on other sessions or outside the database, and no rollback undoes them.
OUTWARD_FUNCTIONS = (
    r"pg_notify|pg_(try_)?advisory_(xact_)?lock(_shared)?|dblink\w*|pg_background_launch"
    r"|lo_(creat|create|import|export|put|unlink|from_bytea|truncate\w*)|lowrite"
    r"|pg_(terminate|cancel)_backend|pg_reload_conf|pg_rotate_logfile|pg_promote|pg_switch_wal"
    r"|pg_(create|drop|copy)_\w*(slot|point)|pg_replication_(slot_advance|origin_\w+)"
    r"|pg_logical_(emit_message|slot_get\w+)|pg_stat\w*_reset\w*|pg_file_(write|rename|unlink)"
    r"|pg_wal_replay_(pause|resume)|pg_(backup_start|backup_stop|start_backup|stop_backup)"
    r"|brin_\w*summarize\w+|gin_clean_pending_list|http_(post|put|patch|delete)"
)
_CALL = re.compile(rf"\b({OUTWARD_FUNCTIONS}) \(")
_LOCK = re.compile(r"select pg_(try_)?advisory_(xact_)?lock \( (hashtext \( )?[^()]*(\) )+")
_IN_A_BLOCK = re.compile(rf"\b(({OUTWARD_FUNCTIONS})\s*\(|notify\s|lock\s+table\s)", re.IGNORECASE)
_KINDS: list[tuple[re.Pattern[str], Kind]] = [
    (re.compile(pattern), kind)
    for pattern, kind in list[tuple[str, Kind]](
        [
            (r"(prepare transaction|commit prepared|rollback prepared) ", "write"),
            (r"(begin|start transaction) ", "begin"),
            (r"(commit|end) ", "commit"),
            (r"rollback (work |transaction )?to ", "read"),
            (r"(rollback|abort) ", "rollback"),
            (r"(re)?set (session |local )?transaction_read_only ", "ignored"),
            (r"set (session |local )?transaction ", "mode"),
            (r"set (local|constraints) ", "read"),
            (r"(reset|discard) all ", "reset"),
            (r"(re)?set ", "setting"),
            (r"declare .*? with hold for ", "write"),  # it lasts only through a commit
            (r"copy .* to stdout ", "read"),
            (r"(select|with|values|table|show|explain|declare|fetch|move|close|call|do) ", "read"),
            (r"(savepoint|release|prepare|execute|deallocate|discard|listen|unlisten|\() ", "read"),
        ]
    )
]
_NAME = r'(?:"(?:[^"]|"")+"|[\w$.])+'
_NEW_COLUMN = rf"add (?:column )?if not exists ({_NAME}) "
_LONGEST_CACHED = 10_000


def classify(sql: str) -> tuple[Classified, ...]:
    return _classify(sql) if len(sql) <= _LONGEST_CACHED else _classify.__wrapped__(sql)


@functools.lru_cache(maxsize=1024)
def _classify(sql: str) -> tuple[Classified, ...]:
    return tuple(map(_classified, statements(sql, POSTGRES)))


def _classified(statement: Statement) -> Classified:
    outline = statement.outline
    kind = next((kind for pattern, kind in _KINDS if pattern.match(outline)), None)
    if kind is None:
        probe = _probe(statement.spaced)
        return Classified(statement, "setup" if probe else "write", probe)
    if _LOCK.fullmatch(outline):
        kind = "lock"
    elif _CALL.search(outline) or (
        outline.startswith("do ") and _IN_A_BLOCK.search(statement.text)
    ):
        kind = "write"
    elif "set_config (" in outline:
        if re.search(r"'transaction_read_only'", statement.text, re.IGNORECASE):
            kind = "write"
        elif re.match(r"select (pg_catalog \. )?set_config \(", outline):
            kind = "setting"
    return Classified(statement, kind)


def _identifier(name: str) -> str:
    return f"(parse_ident({literal(name)}))[1]::name"


def _probe(spaced: str) -> str:
    """A condition under which the statement changes nothing, or none."""

    def match(pattern: str) -> re.Match[str] | None:
        return re.match(pattern, spaced, re.IGNORECASE)

    relation = r"(?:unlogged )?(?:table|sequence|materialized view)"
    if found := match(rf"create {relation} if not exists ({_NAME}) "):
        return f"to_regclass({literal(found[1])}) IS NOT NULL"
    index = r"create (?:unique )?index (?:concurrently )?if not exists"
    if found := match(rf"{index} ({_NAME}) on (?:only )?({_NAME}) "):
        return (
            "EXISTS (SELECT FROM pg_class i JOIN pg_class t USING (relnamespace) WHERE "
            f"i.relname = {_identifier(found[1])} AND t.oid = to_regclass({literal(found[2])}))"
        )
    if found := match(rf"create schema if not exists (?!authorization )({_NAME}) "):
        return f"to_regnamespace({literal(found[1])}) IS NOT NULL"
    if found := match(rf"create extension if not exists ({_NAME}) "):
        return f"EXISTS (SELECT FROM pg_extension WHERE extname = {_identifier(found[1])})"
    if found := match(rf"drop (?:table|index|view|sequence) if exists ({_NAME}) (cascade )?\Z"):
        return f"to_regclass({literal(found[1])}) IS NULL"
    if found := match(rf"alter table (?:if exists )?(?:only )?({_NAME}) (.*)"):
        actions = [re.match(_NEW_COLUMN, each, re.IGNORECASE) for each in _actions(found[2])]
        if all(actions):
            return " AND ".join(
                "EXISTS (SELECT FROM pg_attribute WHERE attrelid = "
                f"to_regclass({literal(found[1])}) AND attname = {_identifier(action[1])})"
                for action in filter(None, actions)
            )
    return ""


def _actions(text: str) -> list[str]:
    """The parts between the commas that are in no brackets."""
    actions, depth = [""], 0
    for statement in statements(text, POSTGRES):
        for token in statement.tokens:
            depth += (token in ("(", "[")) - (token in (")", "]"))
            if token == "," and depth == 0:
                actions.append("")
            else:
                actions[-1] += f"{token} "
    return actions
