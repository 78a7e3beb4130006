"""The console's views, which the hub serves as pages and the command line writes to one file."""

from shadowlane.console._chat import user_message
from shadowlane.console._report import MAX_CHAT_REQUESTS, example_ids, write_report

__all__ = ["MAX_CHAT_REQUESTS", "example_ids", "user_message", "write_report"]
