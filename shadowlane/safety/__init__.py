"""Tells people when a shadow process could change something real, or has tried to."""

PARTS = ("holds", "conditions", "pages", "metrics")
