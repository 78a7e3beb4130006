import logging
import os
import sys

import structlog
from structlog.typing import Processor

from shadow_core.errors import ConfigError

_LEVELS = ("debug", "info", "warning", "error")


def configure_logging(role: str) -> None:
    """One JSON object a line on standard error, for our logs and our libraries' alike."""
    name = os.environ.get("SHADOWLANE_LOG_LEVEL", "info").lower()
    if name not in _LEVELS:
        raise ConfigError(f"SHADOWLANE_LOG_LEVEL is {name!r}: use one of {', '.join(_LEVELS)}")
    level = logging.getLevelNamesMapping()[name.upper()]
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
