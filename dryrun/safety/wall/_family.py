"""Which process started which."""

import os
from collections import defaultdict
from pathlib import Path


def parent_of(pid: int) -> int | None:
    """None once it has ended."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else int(parent)


def children() -> defaultdict[int | None, list[int]]:
    """Of every process."""
    found = defaultdict(list)
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        found[parent_of(pid)].append(pid)
    return found


def descendants(root: int) -> list[int]:
    by_parent = children()
    found = by_parent.pop(root, [])
    for pid in found:
        found += by_parent.pop(pid, [])
    return found


def is_outside(pid: int) -> bool:
    """Whether it is running, and this process did not start it."""
    ancestor = parent_of(pid)
    if ancestor is None or pid == os.getpid():
        return False
    while ancestor and ancestor != os.getpid():
        ancestor = parent_of(ancestor)
    return ancestor == 0
