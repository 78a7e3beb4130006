"""Case files: their format, and how one is played on an agent."""
