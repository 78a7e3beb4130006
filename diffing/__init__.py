"""Compares runs, and decides on the comparisons. Pure: no I/O and no clock.

`shadowlane compare` is its public face.
"""

__all__: list[str] = []
