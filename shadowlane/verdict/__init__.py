"""The live verdict: from the stored evidence to `check`, the API, metrics and alerts."""

PARTS = ("commands", "routes", "metrics", "conditions")
