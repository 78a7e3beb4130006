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
from dryrun.safety.guards._postgres_functions import Functions, json_of
from dryrun.safety.guards._postgres_settings import Settings
from dryrun.safety.guards._postgres_statements import Classified, classify
from dryrun.safety.guards._rules import Steps, stop
from dryrun.safety.guards._sql import literal

Status = Literal["idle", "open", "failed", "busy"]
LIBPQ_STATUS: dict[int, Status] = {0: "idle", 1: "busy", 2: "open", 3: "failed", 4: "busy"}

READ_ONLY = "SET TRANSACTION READ ONLY"
_NOTHING = READ_ONLY  # what is sent in place of a statement that has nothing to do
_REFUSALS = ("25006", "2D000")  # a write, and a procedure that commits
_READ_WRITE = re.compile(r"\bread\s+write\b", re.IGNORECASE)


class Session:
    """`status` asks the driver for the transaction's state, which costs no round trip."""

    def __init__(self, url: str, status: Callable[[], Status]) -> None:
        self.url = url
        self.lock = threading.RLock()  # for a driver whose threads may share a connection
        self._status = status
        self._sealed = False  # the transaction is read-only, and has the settings
        self.is_own_transaction = False  # begun here, for a statement in autocommit mode
        self._settings = Settings()
        self._functions = Functions()
        self._unread: set[str] = set()  # settings that the last statement may have made
        self._to_repeat: list[tuple[str, set[str]]] = []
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
            yield from self._prepare(found[0], begins_itself)
            for each in found[1:]:
                self._settings.follow_savepoints(each.statement)
                if self._status() != "failed":
                    yield from self._watch(each)
            return None
        # One by one, since a statement may end the transaction that guards the next.
        for each in found[:-1]:
            yield (yield from self._prepare(each, begins_itself)) or each.statement.text
            begins_itself = False
        return (yield from self._prepare(found[-1], False)) or found[-1].statement.text

    def after(self) -> Steps[None]:
        """End the transaction, if it is the guard's own and its statement is over."""
        if self._status() == "busy":
            return
        yield from self._read_settings()
        if self.is_own_transaction:
            yield self.ending(commit=True)
            self.is_own_transaction = False

    def refused(self, sqlstate: str | None) -> None:
        """The server's error is a stopped write if the read-only transaction caused it."""
        self._unread, self._to_repeat = set(), []
        if sqlstate in _REFUSALS:
            self.stop(self._last)

    def ending(self, *, commit: bool) -> str:
        """The statement that ends the transaction. Of a commit, only the settings here remain."""
        if commit and self._status() == "open":
            self._settings.commit()
        self._forget_transaction()
        return "ROLLBACK"

    def _forget_transaction(self) -> None:
        self._sealed = False
        self._settings.roll_back()

    def _prepare(
        self, found: Classified, begins_itself: bool, inline: Callable[[], str] | None = None
    ) -> Steps[str | None]:
        statement, kind = found.statement, found.kind
        self._last = statement.summary
        yield from self._read_settings()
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
        self._settings.follow_savepoints(statement)
        if self._status() == "failed":  # the server runs nothing but a ROLLBACK TO
            return None
        yield from self._seal(begins_itself)
        if kind == "setup" and not (yield f"SELECT 1 WHERE {found.probe}"):
            self.stop(statement.summary)
        if kind == "lock":
            return "SELECT true"
        if kind == "setting":
            self._settings.note_statement(inline() if inline else statement.text)
        if kind == "reset":
            keeps_role = statement.outline.startswith("reset ")
            self._settings.reset(keeps_role=keeps_role)
            if not keeps_role:  # DISCARD ALL cannot run in a transaction
                yield "RESET SESSION AUTHORIZATION"
                yield "RESET ROLE"
            return "RESET ALL"
        if kind == "read":
            yield from self._watch(found, inline)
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
        if not (self._sealed and self._settings.has_changed()):
            for setting in self._settings.statements():
                _ = yield setting
        self._sealed = True

    def _watch(self, found: Classified, inline: Callable[[], str] | None = None) -> Steps[None]:
        """Look into the functions that a statement is about to call."""
        statement = found.statement
        doings = yield from self._functions.doings(statement)
        if doings.write:
            self.stop(f"{statement.summary}: {doings.write}")
        self._unread |= doings.settings
        if doings.computes_a_setting:  # the server lists no custom settings, so it is run again
            self._to_repeat.append((inline() if inline else statement.text, doings.local_settings))

    def _read_settings(self) -> Steps[None]:
        """Keep what the last statement's functions set, before a rollback takes it back."""
        names, repeated = sorted(self._unread, key=lambda name: name == "role"), self._to_repeat
        self._unread, self._to_repeat = set(), []
        if self._status() != "open":
            return
        for text, local_settings in repeated:
            self._settings.note_call(text, local_settings)
        if not names:
            return
        asked = ", ".join(f"current_setting({literal(name)}, true)" for name in names)
        for name, value in zip(
            names, (yield from json_of(f"to_json(ARRAY[{asked}])")), strict=True
        ):
            if value is not None:
                self._settings.note_value(name, value)


def with_values(sql: str, values: Sequence[Any]) -> str:
    """A call of `set_config`, with its values in place of $1, $2 and so on."""

    def value(mark: re.Match[str]) -> str:
        given = values[int(mark[1]) - 1]
        if given is None or isinstance(given, bool):
            return "NULL" if given is None else str(given).lower()
        return literal(str(given))

    return re.sub(r"\$(\d+)", value, sql) if values else sql
