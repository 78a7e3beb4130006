"""What MySQL's stored routines may do in a read-only session, which their text must show."""

import re
from typing import Any

from dryrun.safety.guards._routines import Routine, Routines, names_called
from dryrun.safety.guards._rules import Steps
from dryrun.safety.guards._sql import MYSQL, Statement, literal, statements

_WRITES = re.compile(
    r"\binto (outfile|dumpfile) |\b(get_lock|sys_exec|sys_eval) \("
    r"|\bfor (update|share) |\block in share mode "
    r"|\b(start|set) .*\b(read write|tx_read_only|transaction_read_only) "
    r"|\bset (password|default role|statement|resource group) "
    r"|\bset (.*, )?(@ @ )?(global|persist|persist_only) "
    r"|\b(prepare \S+ from|execute immediate|lock tables?|xa (start|begin|commit|rollback)) "
    r"|\b(change (master|replication)|(start|stop|reset) (master|slave|replica)|purge \w+ logs) "
    r"|(\A|\b(begin|then|else|do|loop|repeat) )(kill|flush|shutdown|grant|revoke|(un)?install) "
)
_FROM = "FROM information_schema.routines"


class StoredRoutines:
    """One connection's."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._routines = Routines(_look_up)

    def load_names(self) -> Steps[None]:
        """At the start, since a query of the guard's would later change FOUND_ROWS()."""
        rows = yield f"SELECT DISTINCT {_hex('routine_name')} {_FROM}"
        self._names = {_text(name).lower() for (name,) in rows}

    def write_in(self, statement: Statement) -> Steps[str | None]:
        """Why the routines that it calls may change something, if they may."""
        names = names_called([statement])
        if not statement.outline.startswith("call "):
            names &= self._names
        for name, body in (yield from self._routines.reached_from(names)):
            if body is None:
                return f"this user may not read {name}, and it is not declared READS SQL DATA"
            for each in body:
                if found := _WRITES.search(each.outline):
                    return f"{name} has `{found[0].strip()}`"
        return None


def _hex(column: str) -> str:
    """Every driver and character set hands that over unchanged."""
    return f"HEX(CONVERT({column} USING utf8mb4))"


def _text(digits: Any) -> str:
    return bytes.fromhex(digits if isinstance(digits, str) else digits.decode()).decode()


def _look_up(names: set[str]) -> Steps[list[Routine]]:
    columns = ", ".join(map(_hex, ("routine_name", "routine_definition", "sql_data_access")))
    wanted = ", ".join(map(literal, sorted(names)))
    found = []
    for name, source, access in (
        yield f"SELECT {columns} {_FROM} WHERE LOWER(routine_name) IN ({wanted})"
    ):
        is_known = source or _text(access) in ("READS SQL DATA", "NO SQL")
        body = tuple(statements(_text(source or ""), MYSQL)) if is_known else None
        found.append(Routine(_text(name).lower(), body))
    return found
