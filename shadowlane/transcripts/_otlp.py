"""Spans in OTLP's JSON, or as an SDK or a tracing UI lists them."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from shadow_core import RecordError
from shadow_core.record import Json
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._conventions import read_attributes
from shadowlane.transcripts._decoding import decoded
from shadowlane.transcripts._forms import Fields, as_id, first
from shadowlane.transcripts._jaeger import jaeger_spans
from shadowlane.transcripts._traces import TraceSpan

_BATCHES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_LOGGED_AT = ("timeUnixNano", "time_unix_nano", "observedTimeUnixNano", "observed_timestamp")
_FAILED = (2, "2", "ERROR", "STATUS_CODE_ERROR")


def otlp_spans(record: Fields) -> list[TraceSpan] | None:
    """None if the record holds no spans."""
    if (batches := first(obj(record.get("trace")) | record, *_BATCHES)) is not None:
        return list(_in_batches(batches))
    if (batches := first(record, "resourceLogs", "resource_logs")) is not None:
        return list(_logs_in(batches))
    if _is_traced(record):
        return [_span_or_log(record)]
    listed = jaeger_spans(record) or objects(first(record, "spans", "data"))
    if listed and all(map(_is_traced, listed)):
        return list(map(_span_or_log, listed))
    return None


def _is_traced(record: Fields) -> bool:
    return bool(_trace_id(record)) and ("attributes" in record or _is_log(record))


def _is_log(record: Fields) -> bool:
    return "body" in record and bool(first(record, *_LOGGED_AT))


def _span_or_log(record: Fields) -> TraceSpan:
    return _log(record, record["body"]) if _is_log(record) else _span(record, {})


def _logs_in(batches: Json) -> Iterator[TraceSpan]:
    for batch in objects(batches):
        for scope in objects(first(batch, "scopeLogs", "scope_logs")):
            for log in filter(_trace_id, objects(first(scope, "logRecords", "log_records"))):
                yield _log(log, _value(log.get("body")))


def _log(given: Fields, body: Json) -> TraceSpan:
    """A log has the id of the span in which it was written, and may hold that span's content."""
    event = {"event.name": first(given, "eventName", "event_name")}
    event |= _attributes(given.get("attributes")) | obj(decoded(body))
    has_content = string(event["event.name"]).startswith("gen_ai.") or any(
        "messages" in obj(event.get(side)) for side in ("input", "output")
    )
    span_id, at = as_id(first(given, "spanId", "span_id")), seconds(first(given, *_LOGGED_AT))
    log = TraceSpan(_trace_id(given) or "", span_id, None, "", at, at, {}, "", "log")
    log.logged = event if has_content else {}
    return log


def _in_batches(batches: Json) -> Iterator[TraceSpan]:
    for batch in objects(batches):
        resource = _attributes(obj(batch.get("resource")).get("attributes"))
        for scope in objects(first(batch, *_SCOPES)):
            about = {"scope": first(scope, "scope", "instrumentationLibrary")}
            yield from (_span(about | span, resource) for span in objects(scope.get("spans")))


def _trace_id(span: Fields) -> str | None:
    return as_id(first(obj(span.get("context")) | span, "traceId", "trace_id"))


def _span(given: Fields, resource: Fields, logs: Sequence[Fields] = ()) -> TraceSpan:
    attributes = _attributes(given.get("attributes"))
    span = TraceSpan(
        _trace_id(given) or "",
        as_id(first(obj(given.get("context")) | given, "spanId", "span_id")),
        as_id(first(given, "parentSpanId", "parent_span_id", "parent_id")),
        string(given.get("name")),
        seconds(first(given, "startTimeUnixNano", "start_time_unix_nano", "start_time")),
        seconds(first(given, "endTimeUnixNano", "end_time_unix_nano", "end_time")),
        resource | attributes,
        setting="",
        scope=string(obj(given.get("scope")).get("name") or attributes.get("otel.scope.name")),
    )
    status = {"status_code": given.get("status_code")} | obj(given.get("status"))
    if first(status, "code", "status_code") in _FAILED:
        span.error = string(first(status, "message", "description")) or "failed"
    events = [
        {"event.name": first(event, "name", "event_name")}
        | _attributes(event.get("attributes"))
        | obj(event.get("body"))
        for event in objects(first(given, "events", "span_events"))
    ] + list(logs)
    span.with_logs = lambda logs: _span(given, resource, logs)
    if kind := given.get("span_kind"):  # Phoenix moves it out of the attributes
        attributes = {"openinference.span.kind": kind} | attributes
    try:
        read_attributes(span, attributes, events)
    except RecordError as error:
        raise RecordError(f"the span {span.name[:80]!r} ({span.id}): {error}") from None
    return span


def seconds(moment: Json) -> float:
    """From nanoseconds, as a number or as text, or from ISO 8601."""
    try:
        if isinstance(moment, str) and not moment.isdecimal():
            found = datetime.fromisoformat(moment)
            return (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()
        return int(moment or 0) / 1e9
    except (TypeError, ValueError, OverflowError):
        raise RecordError(f"{str(moment)[:40]!r} is not a time") from None


def _attributes(given: Json) -> Fields:
    if isinstance(given, dict):
        return given
    return {string(each.get("key")): _value(each.get("value")) for each in objects(given)}


def _value(typed: Json) -> Json:
    for kind, value in obj(typed).items():
        if kind in ("arrayValue", "array_value"):
            return [_value(each) for each in objects(obj(value).get("values"))]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(objects(obj(value).get("values")))
        if kind in ("intValue", "int_value") and string(value).removeprefix("-").isdecimal():
            return int(value[:30])  # JSON cannot hold every int64, so OTLP writes it as text
        return value
    return None
