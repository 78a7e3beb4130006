"""Records model calls as turns, by hooking the HTTP clients that providers' SDKs use."""

from collections.abc import Iterable

from dryrun.integrations.models import _aiohttp, _httpx, _tracing, _urllib3, _websockets
from dryrun.integrations.models._exchange import Interceptor, intercepted, patcher, settings
from dryrun.runtime._process import process

__all__ = ["Interceptor", "install", "intercepted"]


def install(
    endpoints: Iterable[str] | None = None,
    hosted_tools: Iterable[str] | None = None,
    keep_responses: bool | None = None,
    max_response_bytes: int | None = None,
) -> None:
    """Hook each client, now or when it is imported. A later call changes only what it names."""
    if endpoints:
        settings.set_endpoints(endpoints)
    if hosted_tools:
        settings.hosted_tools = frozenset(hosted_tools)
    settings.keep_responses = keep_responses or settings.keep_responses
    settings.max_bytes = max_response_bytes or settings.max_bytes
    if settings.hooked == "live" and process.shadow:
        # A test has made this a shadow process. The hooks belong in front of the tripwire and the
        # guards, which have only now come, or those would stop the model calls.
        patcher.undo()
        settings.hooked = None
    if not settings.hooked:
        settings.hooked = "shadow" if process.shadow else "live"
        patcher.when_imported("httpx", _httpx.install)
        patcher.when_imported("httpx2", _httpx.install)
        patcher.when_imported("aiohttp", _aiohttp.install)
        patcher.when_imported("urllib3.connectionpool", _urllib3.install)
        patcher.when_imported("requests.adapters", _urllib3.install_requests)
        patcher.when_imported("websockets.asyncio.client", _websockets.install_async)
        patcher.when_imported("websockets.sync.client", _websockets.install_sync)
        patcher.when_imported("langsmith.env._runtime_env", _tracing.install_langsmith)
        patcher.when_imported(
            "opentelemetry.exporter.otlp.proto.grpc.exporter", _tracing.install_grpc
        )
