"""Which signals the wall lets through: those to processes behind it."""

import os
import re
from pathlib import Path

from dryrun.safety.wall._family import is_outside
from dryrun.safety.wall._kernel import StoppedCall, signed


def outside_target(call: StoppedCall) -> str | None:
    """Whom the signal would reach outside the wall, if anyone."""
    target, number = map(signed, call.arguments[:2])
    if number == 0:  # only asks whether the process exists
        return None
    if call.name == "pidfd_send_signal":
        details = Path(f"/proc/{call.thread}/fdinfo/{target}").read_text()
        found = re.search(r"^Pid:\s+(-?\d+)", details, re.MULTILINE)
        if found is None:
            return "a process that is named by a descriptor"
        if (target := int(found[1])) < 0:  # it has ended
            return None
    if target == -1:
        return "every process"
    leader = abs(target) or os.getpgid(call.thread)
    if not is_outside(leader):
        return None
    name = Path(f"/proc/{leader}/comm").read_text(errors="replace").strip()
    return f"the process {'' if target > 0 else 'group of '}{name}"
