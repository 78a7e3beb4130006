"""Consumes captures, replays them, compares the runs and commits the evidence. Internal."""

__all__: list[str] = []
