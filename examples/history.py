"""Conversations for the examples whose framework keeps none. The decorators make them state."""

import json
import sqlite3
from contextlib import closing

import dryrun
from examples import shop


def _connect() -> sqlite3.Connection:
    db = sqlite3.connect(shop.DATA / "history.db")
    db.execute("CREATE TABLE IF NOT EXISTS history (id TEXT PRIMARY KEY, messages TEXT)")
    return db


@dryrun.state.load
def load(conversation_id: str) -> list[dict]:
    with closing(_connect()) as db:
        row = db.execute("SELECT messages FROM history WHERE id = ?", [conversation_id]).fetchone()
    return json.loads(row[0]) if row else []


@dryrun.state.save
def save(conversation_id: str, messages: list[dict]) -> None:
    with closing(_connect()) as db, db:
        db.execute("REPLACE INTO history VALUES (?, ?)", [conversation_id, json.dumps(messages)])
