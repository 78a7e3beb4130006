import json
import logging
import os
import sys
from datetime import UTC, datetime

import structlog
from structlog.typing import Processor

from shadow_core.errors import ConfigError
from shadowlane._log_stream import LogStream

_LEVELS = ("debug", "info", "warning", "error")
_BUFFER_BYTES = 2**20


def configure_logging(role: str) -> None:
    """One JSON object a line on standard error, for our logs and our libraries' alike."""
    name = os.environ.get("SHADOWLANE_LOG_LEVEL", "info").lower()
    if name not in _LEVELS:
        raise ConfigError(f"SHADOWLANE_LOG_LEVEL is {name!r}: use one of {', '.join(_LEVELS)}")
    level = logging.getLevelNamesMapping()[name.upper()]
    _replace_standard_error(role)
    shared: list[Processor] = [
        lambda _logger, _method, event: {**event, "role": role},
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*shared, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=shared)
    )
    # Libraries log request URLs at info level, and a webhook's URL is a secret.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)


def dropped_lines() -> int:
    return sys.stderr.dropped if isinstance(sys.stderr, LogStream) else 0


def _replace_standard_error(role: str) -> None:
    """Warnings and tracebacks go there without passing any logger."""
    limit = os.environ.get("SHADOWLANE_LOG_BUFFER_BYTES", "").strip() or str(_BUFFER_BYTES)
    if not limit.isdecimal() or int(limit) < 1:
        raise ConfigError(
            f"SHADOWLANE_LOG_BUFFER_BYTES is {limit!r}: it must be a whole number, 1 or more"
        )

    def report(lines: int) -> str:
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        event = {"lines": lines, "event": "log_lines_dropped", "role": role}
        return json.dumps(event | {"level": "warning", "time": now}) + "\n"

    # Where it was closed from the start, its number may come to name a user's connection.
    descriptor = sys.__stderr__.fileno() if sys.__stderr__ else os.open(os.devnull, os.O_WRONLY)
    sys.stderr = LogStream(descriptor, int(limit), report)
