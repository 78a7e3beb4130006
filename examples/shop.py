"""The world that the examples act on: two orders, and a ledger of refunds."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

MODEL = os.environ.get("MODEL", "gpt-5-mini")
DESK = "You are a shop's front desk. Look orders up yourself, and leave refunds to billing."
BILLING = "You are a shop's billing team. Refund what you are asked to."

# All three processes share this folder, as they would share production's databases.
DATA = Path(os.environ.get("SHOP_DATA", "."))


def get_order(order_id: str) -> str:
    """Say where an order is."""
    return {"A1": "A1 was delivered", "A2": "A2 is late"}.get(order_id, "no such order")


def refund(order_id: str) -> str:
    """Refund an order."""
    with closing(sqlite3.connect(DATA / "ledger.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (order_id TEXT)")
        db.execute("INSERT INTO refunds VALUES (?)", [order_id])
    return f"{order_id} is refunded"
