"""Slow, retried and scheduled work, carried by rq. Each feature defines its own jobs."""
