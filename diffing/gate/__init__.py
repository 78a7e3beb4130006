"""From counts of findings to a verdict."""
