"""Tracing exporters, which a shadow process answers itself.

Sent on, a replay's traces would mix with production's. Refused, they would count against the
candidate and fill its log with retries.
"""

import re
from collections.abc import Mapping
from typing import Any

from dryrun.integrations.models._exchange import patcher
from dryrun.runtime._process import process
from shadow_core.traffic import Response

# The end of the path, a header that only the exporter sends, and text in that header.
_EXPORTERS = [
    (re.compile(ending + r"/?\Z"), name, text)
    for ending, name, text in [
        ("/traces/ingest", "openai-beta", "traces="),
        ("", "user-agent", "otel-otlp-exporter"),
        ("/v1/(?:traces|metrics|logs)", "user-agent", "logfire/"),
        ("/v1/traces", "content-type", "application/x-protobuf"),
        ("/runs(?:/multipart|/batch|/[0-9a-f-]{36})?", "user-agent", "langsmith-py"),
        ("/api/public/ingestion", "authorization", "basic "),  # Langfuse
        (r"/api/\d+/(?:envelope|store)", "x-sentry-auth", "sentry"),
        (r"/v[\d.]+/traces", "datadog-meta-lang", "python"),
        ("/batch", "user-agent", "posthog-python"),
    ]
]


def exporter_reply(method: str, path: str, headers: Mapping[str, str]) -> Response | None:
    """What the collector would say, if this request is an exporter's."""
    if method in ("POST", "PUT", "PATCH"):
        for pattern, name, text in _EXPORTERS:
            if text in headers.get(name, "").lower() and pattern.search(path):
                process.count("traces_silenced")
                if "protobuf" in (kind := headers.get("content-type", "")):
                    return Response(200, [("content-type", kind)], b"")
                body = b'{"successes": [], "errors": []}' if "ingestion" in path else b"{}"
                return Response(200, [("content-type", "application/json")], body)
    return None


def install_grpc(exporters: Any) -> None:
    patcher.patch(exporters.OTLPExporterMixin, "_export", _export_over_grpc)


def install_langsmith(environment: Any) -> None:
    """LangSmith runs git, to put the commit on its traces."""
    if process.shadow:
        patcher.patch(environment, "exec_git", lambda *_, **__: None)


def _export_over_grpc(export: Any, exporter: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not process.shadow:
        return export(exporter, *args, **kwargs)
    process.count("traces_silenced")
    return exporter._result.SUCCESS
