"""A replay's change to a SQLite schema is stopped and recorded. Set-up that does nothing passes."""

import sqlite3
from contextlib import closing, suppress

import pytest

import dryrun
from dryrun.safety.policy import allowlist

SCHEMA = [
    "CREATE TABLE IF NOT EXISTS orders (id UNIQUE)",
    "CREATE INDEX IF NOT EXISTS by_id ON orders (id)",
    "CREATE VIEW IF NOT EXISTS recent AS SELECT * FROM orders",
    "CREATE TRIGGER IF NOT EXISTS audit AFTER INSERT ON orders BEGIN SELECT 1; END",
]
HARMLESS = [
    *SCHEMA,
    "DROP INDEX IF EXISTS absent",
    "PRAGMA user_version",
    "PRAGMA user_version = 0",
    "PRAGMA foreign_keys = ON",
    "PRAGMA journal_mode = WAL",
    "PRAGMA JOURNAL_MODE = memory",
    "PRAGMA auto_vacuum = FULL",
    "PRAGMA optimize = 0x10002",
    "REINDEX",
    "CREATE TEMP TABLE scratch (id UNIQUE)",
    "SELECT * FROM json_each('[1]')",
]
CHANGES = [
    "CREATE TABLE report AS SELECT * FROM orders",
    "CREATE TABLE IF NOT EXISTS report (id)",
    "CREATE INDEX other ON orders (id)",
    "CREATE VIEW other AS SELECT 1",
    "CREATE TRIGGER other AFTER INSERT ON orders BEGIN DELETE FROM orders; END",
    "DROP INDEX by_id",
    "DROP TRIGGER audit",
    "PRAGMA user_version = 3",
    "PRAGMA main.APPLICATION_ID(3)",
    "VACUUM",
    "ANALYZE",
]


@pytest.mark.parametrize("statement", HARMLESS + CHANGES)
def test_the_file_stays_as_it_was_and_only_a_change_is_listed(
    lane, tmp_path, monkeypatch, statement
):
    monkeypatch.setattr(allowlist, "own_folders", [])
    path = tmp_path / "my orders.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(";".join([*SCHEMA, "INSERT INTO orders VALUES (1)"]))
    before = path.read_bytes()

    def agent():
        dryrun.instrument()
        with closing(sqlite3.connect(path)) as database, suppress(sqlite3.DatabaseError):
            return database.executescript(statement) and "done"

    kinds = {blocked.kind for blocked in lane.replay(agent).blocked}
    expected = ({"sqlite"}, None) if statement in CHANGES else (set(), "done")
    assert (kinds, lane.returned) == expected
    assert path.read_bytes() == before
