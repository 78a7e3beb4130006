"""Stops the side effects that no declared tool covers. It is a tripwire, not a sandbox."""

import functools

from dryrun.safety.tripwire import _files, _network, _programs, _sqlite
from dryrun.safety.tripwire._rules import block, permitted

__all__ = ["block", "install", "permitted"]


@functools.cache
def install() -> None:
    """The hooks stay for good, so each one asks whether the tripwire is armed."""
    for part in (_files, _network, _programs, _sqlite):
        part.install()
