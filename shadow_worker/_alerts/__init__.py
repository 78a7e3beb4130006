"""Alerts: conditions are polled, and each receiver is told what has changed since it last heard."""
