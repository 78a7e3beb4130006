"""Exports comparisons as cases, and runs cases on a shadow agent, once or as smoke runs."""

PARTS = ("commands", "routes", "pages", "metrics", "conditions", "jobs")
