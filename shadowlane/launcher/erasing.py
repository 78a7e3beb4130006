"""Empties the logs of launched agents, which may quote any request that they replayed."""

import os

from shadow_store.erasing import Erasure
from shadowlane.config import Config


def from_files(config: Config, erasure: Erasure) -> None:
    for log in config.launcher_file("").glob("*.log*"):
        os.truncate(log, 0)  # a launcher has it open, to append
