"""Agents on real frameworks, which host.py runs. Their side effect is an entry in `ledger`.

The tripwire cannot see a list, so an empty ledger is the adapters' doing alone.
"""

import os
from dataclasses import dataclass
from pathlib import Path

ledger = []
FOLDER = Path(os.environ.get("SCENARIO_FOLDER", "."))


@dataclass
class Order:
    id: str
    status: str
