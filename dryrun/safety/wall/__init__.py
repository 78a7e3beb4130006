"""The wall: the kernel's limits on a shadow process. Internal; see docs/reference/wall.md.

What is named here runs inside the wall, and does nothing in a process that has none.
"""

from dryrun.safety.wall._passes import admit, opening

__all__ = ["admit", "opening"]
