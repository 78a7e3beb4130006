"""Keeps one PostgreSQL connection read-only, whichever driver holds it.

Every statement runs in a read-only transaction, so the server refuses what a function or a CTE
would write. Every transaction is rolled back, which also takes back a NOTIFY and a SET, so a
pooler hands the connection on as it was. The agent's own settings are kept here instead, and
applied again in each transaction.
"""

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

from dryrun.runtime._process import process
from dryrun.runtime._recorder import current_run
from dryrun.safety.guards._postgres_statements import Classified, classify
from dryrun.safety.guards._rules import Steps, stop
from dryrun.safety.guards._sql import literal

Status = Literal["idle", "open", "failed", "busy"]
LIBPQ_STATUS: dict[int, Status] = {0: "idle", 1: "busy", 2: "open", 3: "failed", 4: "busy"}

READ_ONLY = "SET TRANSACTION READ ONLY"
_NOTHING = READ_ONLY  # what is sent in place of a statement that has nothing to do
_REFUSALS = ("25006", "2D000")  # a write, and a procedure that commits
_READ_WRITE = re.compile(r"\bread\s+write\b", re.IGNORECASE)
_LOCAL = re.compile(r",\s*(true|'t(rue)?')\s*(::\w+\s*)?\)", re.IGNORECASE)
_LASTING = re.compile(r",\s*(false|'f(alse)?')\s*(::\w+\s*)?\)", re.IGNORECASE)
_SET = re.compile(r"\A\s*set\s+(session\s+(?!\s|authorization|characteristics))?", re.IGNORECASE)
_SETTING_NAME = re.compile(
    r"[^']*'[^']*'(?=\s*(::\w+\s*)?,)|.*?(?=\s+to\b|\s*=|\s*'|\Z)", re.I | re.S
)


class Session:
    """`status` asks the driver for the transaction's state, which costs no round trip."""

    def __init__(self, url: str, status: Callable[[], Status]) -> None:
        self.url = url
        self.lock = threading.RLock()  # for a driver whose threads may share a connection
        self._status = status
        self._sealed = False  # the transaction is read-only, and has the settings
        self.is_own_transaction = False  # begun here, for a statement in autocommit mode
        self._holds_cursor = False
        self._settings: dict[str, str] = {}
        self._uncommitted: dict[str, str] | None = None  # the settings, if this transaction set any
        self._last = ""

    def stop(self, what: str) -> None:
        stop("postgres", self.url, what)

    def check(self, sql: str) -> None:
        found = classify(sql)
        # Set-up code takes a lock so that two starts do not race. It is told that it has it.
        is_set_up = current_run.get() is None or any(each.kind == "setup" for each in found)
        for each in found:
            if each.kind == "write" or (each.kind == "lock" and not is_set_up):
                self.stop(each.statement.summary)

    def before(
        self, sql: str, *, begins_itself: bool = False, inline: Callable[[], str] | None = None
    ) -> Steps[str | None]:
        """Get ready for `sql`, and return what to send in its place, if anything.

        `begins_itself`: the driver will send BEGIN before the next query, whoever makes it.
        `inline` gives `sql` with its parameters' values in it.
        """
        self.check(sql)
        found = classify(sql)
        if not found:
            return None
        if len(found) == 1:
            return (yield from self._prepare(found[0], begins_itself, inline))
        if all(each.kind == "read" for each in found):
            return (yield from self._prepare(found[0], begins_itself))
        # One by one, since a statement may end the transaction that guards the next.
        for each in found[:-1]:
            yield (yield from self._prepare(each, begins_itself)) or each.statement.text
            begins_itself = False
        return (yield from self._prepare(found[-1], False)) or found[-1].statement.text

    def after(self) -> Steps[None]:
        """End the transaction, if it is the guard's own and its statement is over."""
        if self.is_own_transaction and self._status() != "busy":
            yield self.ending(commit=True)
            self.is_own_transaction = False

    def refused(self, sqlstate: str | None) -> None:
        """The server's error is a stopped write if the read-only transaction caused it."""
        if sqlstate in _REFUSALS:
            self.stop(self._last)

    def ending(self, *, commit: bool) -> str:
        """The statement that ends the transaction."""
        commits = commit and self._status() == "open"
        if commits and self._uncommitted is not None:
            self._settings = self._uncommitted
        keeps_cursor = commits and self._holds_cursor and self._sealed
        self._forget_transaction()
        return "COMMIT" if keeps_cursor else "ROLLBACK"

    def _forget_transaction(self) -> None:
        self._sealed = self._holds_cursor = False
        self._uncommitted = None

    def _prepare(
        self, found: Classified, begins_itself: bool, inline: Callable[[], str] | None = None
    ) -> Steps[str | None]:
        statement, kind = found.statement, found.kind
        self._last = statement.summary
        if self.is_own_transaction and (
            kind in ("begin", "commit", "rollback") or self._status() != "open"
        ):
            yield from self.after()
        if self._status() == "idle":
            self._forget_transaction()
        if kind in ("commit", "rollback"):
            chain = " AND CHAIN" if statement.outline.endswith(" and chain ") else ""
            ending = self.ending(commit=kind == "commit")
            return None if kind == "rollback" else ending + chain
        if kind in ("begin", "mode"):  # sealed later, since a query would fix the isolation level
            changed, count = _READ_WRITE.subn("READ ONLY", " ".join(statement.tokens))
            return changed if count else None
        if self._status() == "failed":  # the server runs nothing but a ROLLBACK TO
            return None
        yield from self._seal(begins_itself)
        if kind == "setup" and not (yield f"SELECT 1 WHERE {found.probe}"):
            self.stop(statement.summary)
        if kind == "lock":
            return "SELECT true"
        if kind == "setting":
            self._remember(inline() if inline else statement.text)
        if kind == "reset":
            self._uncommitted = {}
            return "RESET ALL"  # DISCARD ALL cannot run in a transaction
        self._holds_cursor |= kind == "held"
        return _NOTHING if kind in ("setup", "ignored") else None

    def _seal(self, begins_itself: bool) -> Steps[None]:
        # A test or its fixture may have ended that transaction unseen, and begun one that writes.
        if self._sealed and process.intercept is None:
            return
        if begins_itself or self._status() != "idle":
            yield READ_ONLY
        if self._status() == "idle":
            self.is_own_transaction = True
            yield "BEGIN READ ONLY"
        for setting in () if self._sealed and self._uncommitted else self._settings.values():
            yield _for_this_transaction(setting)
        self._sealed = True

    def _remember(self, text: str) -> None:
        if "set_config" in text.lower() and len(_LOCAL.findall(text)) >= text.count("set_config"):
            return
        if self._uncommitted is None:
            self._uncommitted = dict(self._settings)
        named = _SETTING_NAME.match(text)
        name = named[0].lower() if named else text
        self._uncommitted.pop(name, None)  # so that it is applied last
        self._uncommitted[name] = text


def _for_this_transaction(setting: str) -> str:
    """A cursor WITH HOLD makes its transaction commit, which must leave no setting behind."""
    if "set_config" in setting.lower():
        return _LASTING.sub(", true)", setting)
    return _SET.sub("SET LOCAL ", setting)


def with_values(sql: str, values: Sequence[Any]) -> str:
    """A call of `set_config`, with its values in place of $1, $2 and so on."""

    def value(mark: re.Match[str]) -> str:
        given = values[int(mark[1]) - 1]
        if given is None or isinstance(given, bool):
            return "NULL" if given is None else str(given).lower()
        return literal(str(given))

    return re.sub(r"\$(\d+)", value, sql) if values else sql
