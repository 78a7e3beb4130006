"""`shadowlane shadow` for a launched agent, which must end when its parent does, however that is.

It is run as a script, in the agent's folder, as the first process of a group of its own.
"""

import os
import signal
import sys
import time

from dryrun.wall import main

_GRACE_SECONDS = 10


def _tether() -> None:
    """A process that waits for the end of a pipe which only the parent holds open."""
    if child := os.fork():
        os.waitpid(child, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        return
    if os.fork():  # twice, so that it is no child of the command's
        os._exit(0)
    os.closerange(1, 3)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _tether()
    # First, or an editable install of the agent would bring in the working copy's code.
    roots = [os.path.abspath(root) for root in (".", "src") if os.path.isdir(root)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*roots, os.getenv("PYTHONPATH")]))
    sys.exit(main(sys.argv[1:]))
