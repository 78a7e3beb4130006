"""Traces as Jaeger's UI downloads them, rewritten as the list of spans that `_otlp` reads."""

from shadow_core import RecordError
from shadow_core.record import Json
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._forms import Fields, is_set


def jaeger_spans(record: Fields) -> list[Fields] | None:
    """None if the record is not Jaeger's."""
    traces = objects(record.get("data")) or [record]
    if not all("traceID" in trace and "spans" in trace for trace in traces):
        return None
    return [
        _span(span, obj(trace.get("processes")))
        for trace in traces
        for span in objects(trace["spans"])
    ]


def _span(span: Fields, processes: Fields) -> Fields:
    process = obj(processes.get(string(span.get("processID"))))
    tags = _tags(span.get("tags"))
    start, duration = span.get("startTime"), span.get("duration", 0)
    if not (isinstance(start, int | float) and isinstance(duration, int | float)):
        raise RecordError("a span's `startTime` and `duration` are numbers of microseconds")
    failed = is_set(tags.get("error")) or tags.get("otel.status_code") == "ERROR"
    logs = [_tags(log.get("fields")) for log in objects(span.get("logs"))]
    return {
        "trace_id": span.get("traceID"),
        "span_id": span.get("spanID"),
        "parent_id": next((each.get("spanID") for each in objects(span.get("references"))), None),
        "name": span.get("operationName"),
        "start_time": start * 1000,
        "end_time": (start + duration) * 1000,
        "attributes": _tags(process.get("tags")) | tags,
        "status": {
            "code": "ERROR" if failed else "",
            "message": tags.get("otel.status_description"),
        },
        "events": [{"name": log.get("event"), "attributes": log} for log in logs],
    }


def _tags(listed: Json) -> Fields:
    return {string(tag.get("key")): tag.get("value") for tag in objects(listed)}
