"""`shadowlane shadow`, for an agent that has `dryrun` installed and not the server."""

import argparse
import sys

from dryrun.safety.wall.launch import run
from shadow_core.errors import ShadowlaneError


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m dryrun.wall", description="Run a command in shadow mode, behind the wall."
    )
    parser.add_argument("--allow", action="append", default=[], metavar="ENTRY")
    parser.add_argument("--require-wall", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    options = parser.parse_args(arguments)
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    try:
        return run(command, options.allow, options.require_wall)
    except ShadowlaneError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
