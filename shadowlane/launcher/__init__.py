"""Starts shadow agents from a folder or a git ref, behind the wall, on free ports."""

PARTS = ("commands",)
