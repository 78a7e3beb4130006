"""Grades the trials of saved cases, and decides on them."""
