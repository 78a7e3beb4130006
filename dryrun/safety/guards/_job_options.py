"""When, where and for how long a job runs, in a form that two equal runs agree on."""

import time
from datetime import datetime
from typing import Any

from dryrun.runtime._recorder import current


def with_options(arguments: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The job's arguments, with the options that are set under `job_options`."""
    given = {
        name: _steady(value) if isinstance(value, datetime) else value
        for name, value in options.items()
        if value
    }
    return arguments | {"job_options": given} if given else arguments


def message_options(properties: dict[str, Any]) -> dict[str, Any]:
    """Of an AMQP message. Its other headers and properties hold ids, times and traces."""
    headers = properties.get("headers") or properties.get("application_headers") or {}
    return {
        "expires": properties.get("expiration"),
        "priority": properties.get("priority"),
        "delay": headers.get("x-delay"),
    }


def _steady(moment: datetime) -> float | datetime:
    """A time with microseconds came from the clock, so it is the delay that a replay repeats."""
    if not moment.microsecond:
        return moment
    recorder = current()
    now = time.time() - (recorder.memory.clock_behind if recorder else 0.0)
    return float(f"{round(moment.timestamp() - now):.3g}")
