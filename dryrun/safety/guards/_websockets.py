"""WebSocket clients. A message may do anything, so it is treated as a POST is.

`dryrun.integrations.models` lets the Responses transport through, where it can record its turns.
"""

import json
from typing import Any
from urllib.parse import urlsplit

from dryrun.safety._hosted_tools import refuse_hosted_writes
from dryrun.safety.guards._rules import check_first, opens_connections, patcher, url_of
from dryrun.safety.policy import allowlist
from dryrun.safety.queries import is_known_message
from dryrun.safety.tripwire._rules import block, is_armed
from shadow_core.wire import ModelCall

_CONTROL_FRAMES = 8  # the lowest opcode of close, ping and pong


def _is_to_a_model(url: str) -> bool:
    return urlsplit(url).path.rstrip("/").endswith(("/responses", "/realtime"))


def _model_request(url: str, message: Any) -> dict[str, Any] | None:
    """What a message asks of a model, over the Responses or the Realtime API."""
    if not _is_to_a_model(url):
        return None
    try:
        event = json.loads(message)
    except (TypeError, ValueError):
        return None
    if not isinstance(event, dict) or event.get("type") not in (
        "response.create",
        "session.update",
    ):
        return None
    inner = event.get("response") or event.get("session")
    request: dict[str, Any] = event | (inner if isinstance(inner, dict) else {})
    if request.get("conversation") in ("auto", "none"):  # the Realtime session's own
        del request["conversation"]
    return request


def _check(url: str, message: Any) -> None:
    if (request := _model_request(url, message)) is not None:
        refuse_hosted_writes(ModelCall("openai-responses", True, None, True, request))
    if is_armed() and not allowlist.has_url(url) and not is_known_message(message):
        block("websocket", f"{url}: a message", entry=url)


def _plain(url: Any) -> str:
    parts = urlsplit(str(url))
    scheme = "wss" if parts.scheme in ("wss", "https") else "ws"
    return url_of(scheme, parts.hostname, parts.port, parts.path.lstrip("/"))


def install_websockets(client: Any) -> None:
    def check(connection: Any, message: Any, *_: Any, **__: Any) -> None:
        uri = getattr(connection.protocol, "uri", None) or connection.protocol.wsuri
        _check(
            url_of("wss" if uri.secure else "ws", uri.host, uri.port, uri.path.lstrip("/")), message
        )

    check_first(client.ClientConnection, "send", check)
    if hasattr(client, "reconnect"):
        opens_connections(client.reconnect, "open_socket")
    elif not isinstance(client.connect, type):
        opens_connections(client, "connect")
    else:
        names = ("open_tcp_connection", "open_tcp_stream", "create_connection", "__await_impl__")
        opens_connections(client.connect, next(n for n in names if hasattr(client.connect, n)))


def install_legacy(client: Any) -> None:
    def check(connection: Any, message: Any) -> None:
        scheme, path = "wss" if connection._secure else "ws", urlsplit(connection.path).path
        _check(url_of(scheme, connection._host, connection._port, path.lstrip("/")), message)

    check_first(client.WebSocketClientProtocol, "send", check)
    opens_connections(client.Connect, "__await_impl__")


def install_aiohttp(aiohttp: Any) -> None:
    def check(connection: Any, *args: Any, **kwargs: Any) -> None:
        message = args[0] if args else kwargs.get("data", kwargs.get("message"))
        _check(_plain(connection._response.url), message)

    for name in {"send_str", "send_bytes", "send_frame"} & vars(
        aiohttp.ClientWebSocketResponse
    ).keys():
        check_first(aiohttp.ClientWebSocketResponse, name, check)


def install_websocket_client(core: Any) -> None:
    def connect(original: Any, connection: Any, url: str, **options: Any) -> Any:
        connection._dryrun_url = _plain(url)
        return original(connection, url, **options)

    def check(connection: Any, frame: Any) -> None:
        if frame.opcode < _CONTROL_FRAMES:
            _check(getattr(connection, "_dryrun_url", "ws://unknown"), frame.data)

    patcher.patch(core.WebSocket, "connect", connect)
    opens_connections(core.WebSocket, "connect")
    check_first(core.WebSocket, "send_frame", check)
