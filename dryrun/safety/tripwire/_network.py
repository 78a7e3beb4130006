"""HTTP writes and mail, stopped at each request, since a pooled connection never reconnects."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from dryrun.safety.entries import request_entry
from dryrun.safety.own_requests import own_headers
from dryrun.safety.policy import allowlist
from dryrun.safety.queries import is_known_query
from dryrun.safety.tripwire._rules import block, check_before, check_events, is_armed, patcher
from shadow_core.traffic import without_credentials

_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "QUERY", "PROPFIND"})

# The path of the query that is being sent. http.client's last check comes before any body.
_query_path: ContextVar[str | None] = ContextVar("dryrun_query_path", default=None)


def _check_http(method: Any, url: Any, body: object = None) -> None:
    method, url = str(method).upper(), str(url)
    if method in _SAFE_METHODS or allowlist.has_url(url, method):
        return
    if method == "POST" and (_query_path.get() == _path_of(url) or is_known_query(url, body)):
        return
    plain = without_credentials(url)
    block("http", f"{method} {plain}", entry=request_entry(method, plain))


def _path_of(url: str) -> str:
    return urlsplit(url).path or "/"


def _sending(method: Any, url: str, body: object, send: Callable[[], Any]) -> Any:
    if not is_armed():
        return send()
    _check_http(method, url, body)
    token = _query_path.set(_path_of(url) if is_known_query(url, body) else _query_path.get())
    try:
        return send()
    finally:
        _query_path.reset(token)


def _check_httpx(_: Any, request: Any, *args: Any, **kwargs: Any) -> None:
    _check_http(request.method, request.url, getattr(request, "_content", None))
    request.headers.update(own_headers(request.url))


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _url_on(connection: Any, url: str) -> str:
    if url.startswith(("http://", "https://")):  # whole already, if it goes to a proxy
        return url
    scheme = "https" if connection.default_port == 443 else "http"
    host = getattr(connection, "_tunnel_host", None) or connection.host
    port = getattr(connection, "_tunnel_port", None) or connection.port
    return f"{scheme}://{_address(host, port)}{url}"


def _put_request(
    original: Any, connection: Any, /, method: str, url: str, *args: Any, **kwargs: Any
) -> None:
    if not is_armed():
        original(connection, method, url, *args, **kwargs)
        return
    _check_http(method, whole := _url_on(connection, url))
    original(connection, method, url, *args, **kwargs)
    for name, value in own_headers(whole).items():
        connection.putheader(name, value)


def _request(
    original: Any,
    connection: Any,
    /,
    method: str,
    url: str,
    body: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    send = functools.partial(original, connection, method, url, body, *args, **kwargs)
    return _sending(method, _url_on(connection, url), body, send)


def _send(original: Any, adapter: Any, /, request: Any, *args: Any, **kwargs: Any) -> Any:
    send = functools.partial(original, adapter, request, *args, **kwargs)
    return _sending(request.method, str(request.url), request.body, send)


def _check_smtp(host: str, port: int) -> None:
    if not allowlist.has_url(f"smtp://{_address(host, port)}"):
        block("smtp", _address(host, port))


def _smtp_connects(client: Any, host: str, port: int) -> None:
    _check_smtp(host, port)
    client._dryrun_allowed = True


def _smtp_sends(client: Any, _: Any) -> None:
    if client.sock and not getattr(client, "_dryrun_allowed", False):
        peer = client.sock.getpeername()
        _check_smtp(*(peer[:2] if isinstance(peer, tuple) else (str(peer), 25)))


def _patch_httpx(module: Any) -> None:
    check_before(module.HTTPTransport, "handle_request", _check_httpx)
    check_before(module.AsyncHTTPTransport, "handle_async_request", _check_httpx)


def _patch_aiohttp(module: Any) -> None:
    """It makes one such object for each request, and again for each redirect."""

    def make(original: Any, request: Any, /, method: str, url: Any, **options: Any) -> None:
        if is_armed():
            data = options.get("data")
            _check_http(method, url, getattr(data, "_value", data))
        original(request, method, url, **options)
        if is_armed():
            request.headers.update(own_headers(url))

    patcher.patch(module.ClientRequest, "__init__", make)


def _patch_http_client(module: Any) -> None:
    patcher.patch(module.HTTPConnection, "putrequest", _put_request)
    patcher.patch(module.HTTPConnection, "request", _request)


def install() -> None:
    patcher.when_imported("httpx", _patch_httpx)
    patcher.when_imported("httpx2", _patch_httpx)
    patcher.when_imported("aiohttp", _patch_aiohttp)
    # http.client is under requests and urllib too, but they would rewrap an error from down there.
    patcher.when_imported("http.client", _patch_http_client)
    patcher.when_imported(
        "urllib3.connection", lambda m: patcher.patch(m.HTTPConnection, "request", _request)
    )
    patcher.when_imported(
        "requests.adapters", lambda m: patcher.patch(m.HTTPAdapter, "send", _send)
    )
    check_events(
        {
            "urllib.Request": lambda url, data, headers, method: _check_http(method, url, data),
            "smtplib.connect": _smtp_connects,
            "smtplib.send": _smtp_sends,
        }
    )
