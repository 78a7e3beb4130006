"""The demo shop's SQLite store. Every write also leaves a row that says which process made it."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

ORDERS = 50_000
REFUND_DAYS = 30

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, status TEXT, total REAL, days_old INTEGER);
CREATE TABLE IF NOT EXISTS tickets (id INTEGER PRIMARY KEY, order_id TEXT, summary TEXT);
CREATE TABLE IF NOT EXISTS messages (conversation TEXT, role TEXT, content TEXT);
CREATE INDEX IF NOT EXISTS by_conversation ON messages (conversation);
CREATE TABLE IF NOT EXISTS writes (mode TEXT, version TEXT, tool TEXT, subject TEXT);
"""


def order_row(number: int) -> tuple[str, str, float, int]:
    """Every fourth order is too old to refund."""
    days_old = REFUND_DAYS + 1 + number % 60 if number % 4 == 0 else number % REFUND_DAYS
    return f"A-{number}", "delivered", float(20 + number * 7 % 180), days_old


def create(path: Path) -> None:
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executescript(_SCHEMA)
        db.executemany(
            "INSERT OR IGNORE INTO orders VALUES (?,?,?,?)", map(order_row, range(ORDERS))
        )


def count_writes(path: Path) -> dict[str, int]:
    """By the mode of the process that made them."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        return dict(db.execute("SELECT mode, count(*) FROM writes GROUP BY mode"))


class Shop:
    def __init__(self, path: Path) -> None:
        self.db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        self.db.execute("PRAGMA synchronous = OFF")

    @contextlib.contextmanager
    def writing(self, tool: str, subject: str) -> Iterator[sqlite3.Connection]:
        mode = os.environ.get("SHADOWLANE_MODE", "live")
        version = os.environ.get("SHADOWLANE_VERSION", "")
        with self.db:
            self.db.execute("INSERT INTO writes VALUES (?,?,?,?)", (mode, version, tool, subject))
            yield self.db
