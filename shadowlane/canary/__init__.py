"""A staged rollout: some users get the new version, which is judged against the primary."""

PARTS = (
    "commands",
    "routes",
    "pages",
    "metrics",
    "conditions",
    "jobs",
    "gateway",
    "ingest",
    "doctor",
)
