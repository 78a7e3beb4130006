"""Alerts: conditions are polled, and each receiver is told what has changed."""

PARTS = ("commands", "routes", "pages", "metrics", "jobs")
