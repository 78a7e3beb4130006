"""The console's views, which the hub serves as pages and the command line writes to one file."""

from shadowlane.console._report import example_ids, write_report

__all__ = ["example_ids", "write_report"]
