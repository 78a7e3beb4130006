"""Replays mirrored requests, records comparisons, and runs the jobs. Run it from the command line."""

__all__: list[str] = []
