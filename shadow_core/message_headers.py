"""The headers of a queued message, among the arguments of the write that sent it."""

from shadow_core.record import Json

JOB_OPTIONS, HEADERS = "job_options", "headers"


def headers_in(arguments: Json) -> dict[str, Json]:
    options = arguments.get(JOB_OPTIONS) if isinstance(arguments, dict) else None
    headers = options.get(HEADERS) if isinstance(options, dict) else None
    return headers if isinstance(headers, dict) else {}


def with_headers(arguments: Json, headers: dict[str, Json]) -> Json:
    """As if a message that has headers had been sent with these instead."""
    if not headers_in(arguments):
        return arguments
    return _with(arguments, JOB_OPTIONS, _with(arguments[JOB_OPTIONS], HEADERS, headers))


def without_headers(arguments: Json) -> Json:
    return with_headers(arguments, {})


def _with(fields: dict[str, Json], name: str, inner: dict[str, Json]) -> dict[str, Json]:
    return fields | {name: inner} if inner else {k: v for k, v in fields.items() if k != name}
