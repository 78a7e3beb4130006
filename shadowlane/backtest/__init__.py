"""Judges candidates on captured traffic, and looks after the archive that holds it."""

PARTS = ("commands", "routes", "pages", "metrics", "doctor", "passes")
