"""Reads transcripts and traces as other tools export them, for `compare` and for backtests."""

from shadowlane.transcripts._files import FiledRun, RunFile, read_runs
from shadowlane.transcripts._pairing import FIRST_MESSAGE, paired
from shadowlane.transcripts._turns import RecordedTurn, recorded_turns

__all__ = [
    "FIRST_MESSAGE",
    "FiledRun",
    "RecordedTurn",
    "RunFile",
    "paired",
    "read_runs",
    "recorded_turns",
]
