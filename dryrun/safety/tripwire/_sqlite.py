"""SQLite writes its files from C, out of sight of audit hooks, but it asks an authorizer first."""

import contextlib
import functools
import os
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from dryrun.runtime._errors import SideEffectBlocked
from dryrun.runtime._recorder import current_run
from dryrun.safety.entries import file_entry
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire._rules import block, is_armed, patcher
from dryrun.safety.wall._channel import tell

_STORED_PRAGMAS = ("user_version", "application_id", "schema_version")
_UPKEEP_PRAGMAS = ("optimize", "incremental_vacuum")
_CACHE_POSITION = 6  # of `cached_statements` among connect()'s parameters


def _file_of(database: Any) -> str | None:
    name = os.fsdecode(database)
    if name.startswith("file:"):
        uri = urlsplit(name)
        name = "" if "mode=memory" in uri.query else unquote(uri.path)
    return None if name in ("", ":memory:") else os.path.realpath(name)


def _patch_sqlite(sqlite3: Any) -> None:
    changes = {
        sqlite3.SQLITE_INSERT,
        sqlite3.SQLITE_UPDATE,
        sqlite3.SQLITE_DELETE,
        sqlite3.SQLITE_DROP_TABLE,
        sqlite3.SQLITE_ALTER_TABLE,
        sqlite3.SQLITE_CREATE_INDEX,
        sqlite3.SQLITE_DROP_INDEX,
        sqlite3.SQLITE_CREATE_TRIGGER,
        sqlite3.SQLITE_DROP_TRIGGER,
        sqlite3.SQLITE_ANALYZE,
    }
    # SQLite asks about these even where IF NOT EXISTS leaves nothing to do.
    creations = {sqlite3.SQLITE_CREATE_TABLE, sqlite3.SQLITE_CREATE_VIEW}
    watched = changes | creations
    unwatched_connect = sqlite3.connect

    def holds(path: str, query: str, value: str) -> bool:
        """On a connection of its own, since an authorizer may not use the one that asks."""
        try:
            connection = unwatched_connect(f"file:{quote(path)}?mode=ro", uri=True)
            with contextlib.closing(connection):
                return connection.execute(query, [value]).fetchone() is not None
        except sqlite3.Error:
            return False

    def is_upkeep(path: str, action: int, first: Any, second: Any) -> bool:
        """Whether it changes how the file is laid out, and nothing that a query returns."""
        if action != sqlite3.SQLITE_PRAGMA:
            return bool(action == sqlite3.SQLITE_REINDEX)
        if second and first.lower() == "journal_mode":  # only WAL is stored in the file
            is_wal = holds(path, "SELECT 1 FROM pragma_journal_mode WHERE journal_mode = ?", "wal")
            return bool(is_wal != (second.lower() == "wal"))
        return first.lower() in _UPKEEP_PRAGMAS or bool(second and first.lower() == "auto_vacuum")

    def authorize(path: str, action: int, first: Any, second: Any, database: Any, _: Any) -> Any:
        # An app may seed its database as it starts. What outlives a run is still that run's work.
        if database == "temp" or not current_run.get() or not is_armed():
            return sqlite3.SQLITE_OK
        if is_upkeep(path, action, first, second) and not allowlist.has_file(path):
            return sqlite3.SQLITE_IGNORE
        name = second if action == sqlite3.SQLITE_ALTER_TABLE else first
        done = None  # a query and its value, which find a row if there is nothing to do
        if action == sqlite3.SQLITE_PRAGMA and second and first.lower() in _STORED_PRAGMAS:
            name = f"PRAGMA {first.lower()}"
            done = f"SELECT 1 FROM pragma_{first} WHERE {first} = CAST(? AS INTEGER)", second
        elif action == sqlite3.SQLITE_ATTACH and first == "":  # its first step
            name = "VACUUM"
        elif action not in watched or name.startswith("sqlite_"):
            return sqlite3.SQLITE_OK
        elif action in creations:
            done = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", name
        if allowlist.has_file(path):
            return sqlite3.SQLITE_OK
        if done and holds(path, *done):  # a PRAGMA would still write the value again
            return sqlite3.SQLITE_OK if action in creations else sqlite3.SQLITE_IGNORE
        with contextlib.suppress(SideEffectBlocked):  # SQLite raises its own error instead
            block("sqlite", f"{path}: {name}", entry=file_entry(path))
        return sqlite3.SQLITE_DENY

    def connect(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) <= _CACHE_POSITION:
            kwargs["cached_statements"] = 0  # a cached statement is not authorized again
        tell("watching", True)
        try:
            connection = original(*args, **kwargs)
        finally:
            tell("watching", False)
        if path := _file_of(args[0] if args else kwargs["database"]):
            connection.set_authorizer(functools.partial(authorize, path))
        return connection

    patcher.patch(sqlite3, "connect", connect)
    patcher.replace(sqlite3.dbapi2, "connect", sqlite3.connect)


def install() -> None:
    patcher.when_imported("sqlite3", _patch_sqlite)
