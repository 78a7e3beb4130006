"""HTTP writes and mail, stopped at each request, since a pooled connection never reconnects."""

from typing import Any

from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire._rules import block, check_before, check_events, patcher
from shadow_core.traffic import without_credentials

_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})


def _check_http(method: Any, url: Any) -> None:
    method = str(method).upper()
    if method not in _SAFE_METHODS and not allowlist.has_url(str(url)):
        block("http", f"{method} {without_credentials(str(url))}")


def _check_request(_: Any, request: Any, *args: Any, **kwargs: Any) -> None:
    _check_http(request.method, request.url)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _check_connection(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
    if not url.startswith(("http://", "https://")):  # whole already, if it goes to a proxy
        scheme = "https" if connection.default_port == 443 else "http"
        host = getattr(connection, "_tunnel_host", None) or connection.host
        port = getattr(connection, "_tunnel_port", None) or connection.port
        url = f"{scheme}://{_address(host, port)}{url}"
    _check_http(method, url)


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
    check_before(module.HTTPTransport, "handle_request", _check_request)
    check_before(module.AsyncHTTPTransport, "handle_async_request", _check_request)


def _patch_aiohttp(module: Any) -> None:
    def check(session: Any, method: str, str_or_url: Any, *args: Any, **kwargs: Any) -> None:
        _check_http(method, session._build_url(str_or_url))

    check_before(module.ClientSession, "_request", check)


def install() -> None:
    patcher.when_imported("httpx", _patch_httpx)
    patcher.when_imported("httpx2", _patch_httpx)
    patcher.when_imported("aiohttp", _patch_aiohttp)
    # http.client is under requests and urllib too, but they would rewrap an error from down there.
    patcher.when_imported(
        "http.client", lambda m: check_before(m.HTTPConnection, "putrequest", _check_connection)
    )
    patcher.when_imported(
        "requests.adapters", lambda m: check_before(m.HTTPAdapter, "send", _check_request)
    )
    check_events(
        {
            "urllib.Request": lambda url, data, headers, method: _check_http(method, url),
            "smtplib.connect": _smtp_connects,
            "smtplib.send": _smtp_sends,
        }
    )
