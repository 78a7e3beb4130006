"""Tends one launched agent for `shadowlane up`, which passes the side and the config's path."""

import sys

from shadowlane.config import load_config
from shadowlane.launcher.tending import Tender
from shadowlane.logs import configure_logging

if __name__ == "__main__":
    side, path = sys.argv[1:]
    configure_logging("launcher")
    Tender(load_config(path), side).run()
