"""Exports comparisons as cases, and runs cases on a shadow agent."""
