"""Replays mirrored requests, records comparisons, and runs the jobs."""

__all__: list[str] = []
