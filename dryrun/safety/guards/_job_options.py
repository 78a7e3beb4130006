"""When, where and for how long a job runs, in a form that two equal runs agree on."""

import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from dryrun.runtime._recorder import current
from shadow_core.message_headers import HEADERS, JOB_OPTIONS
from shadow_core.secret_names import is_secret_field

# Tracers add these, and a shadow process often has none.
_TRACING = re.compile(
    r"(traceparent|tracestate|baggage|b3|uber-trace-id|newrelic|x-amzn-trace-id|sw8(-.*)?"
    r"|x-cloud-trace-context|elasticapmtraceparent"
    r"|(x-b3|x-datadog|dd-pathway|uberctx|ot-tracer|ot-baggage|sentry)-.*)",
    re.IGNORECASE,
)


def with_options(arguments: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The job's arguments, with the options that are set under `job_options`."""
    given = {
        name: _steady(value) if isinstance(value, datetime) else value
        for name, value in options.items()
        if value or (name == "partition" and value is not None)
    }
    return arguments | {JOB_OPTIONS: given} if given else arguments


def message_options(properties: dict[str, Any]) -> dict[str, Any]:
    """Of an AMQP message. Its other properties hold ids and times."""
    headers = properties.get("headers") or properties.get("application_headers") or {}
    return {
        "expires": properties.get("expiration"),
        "priority": properties.get("priority"),
        "delay": headers.get("x-delay"),
        HEADERS: message_headers({k: v for k, v in headers.items() if k != "x-delay"}),
    }


def message_headers(given: Any) -> dict[str, Any]:
    """From a mapping, or from Kafka's pairs, in which a name may come twice."""
    pairs = given.items() if isinstance(given, Mapping) else given
    found: dict[str, list[Any]] = {}
    # Any other iterable might be used up, and the live message would go without its headers.
    for name, value in pairs if isinstance(given, Mapping | list | tuple) else ():
        if not _TRACING.fullmatch(name := str(_as_text(name))):
            shown = "[secret]" if is_secret_field(name) else _as_text(value)
            found.setdefault(name, []).append(shown)
    return {name: values if values[1:] else values[0] for name, values in sorted(found.items())}


def _as_text(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _steady(moment: datetime) -> float | datetime:
    """A time with microseconds came from the clock, so it is the delay that a replay repeats."""
    if not moment.microsecond:
        return moment
    recorder = current()
    now = time.time() - (recorder.memory.clock_behind if recorder else 0.0)
    return float(f"{round(moment.timestamp() - now):.3g}")
