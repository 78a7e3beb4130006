"""Slow, retried and scheduled work, carried by rq. One module per subject defines its jobs."""
