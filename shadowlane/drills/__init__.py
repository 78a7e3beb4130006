"""Replays a share of the compared requests once more, with faults in their tools."""

PARTS = ("commands", "routes", "pages", "metrics", "worker")
