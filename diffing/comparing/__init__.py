"""From the runs of one request to their findings."""
