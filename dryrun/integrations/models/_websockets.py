"""The hook on the `websockets` library, for the WebSocket transport of OpenAI's Responses."""

import json
from collections import deque
from types import ModuleType
from typing import Any

from dryrun.integrations.models._exchange import (
    ModelExchange,
    is_watching,
    patcher,
    settings,
)
from dryrun.runtime._process import process
from dryrun.safety._hosted_tools import refuse_hosted_writes
from dryrun.safety.tripwire import block, permitted
from shadow_core.model_endpoints import base_url, how_to_list
from shadow_core.model_routes import Destination
from shadow_core.traffic import Request, without_credentials
from shadow_core.wire import ModelCall
from shadow_core.wire.shapes import loads, obj, string

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
_KEPT_AS = "_dryrun_responses"


def install_async(client: ModuleType) -> None:
    patcher.patch(client.ClientConnection, "send", _send_async)
    patcher.patch(client.ClientConnection, "recv", _receive_async)
    patcher.patch(client.ClientConnection, "close", _close)


def install_sync(client: ModuleType) -> None:
    patcher.patch(client.ClientConnection, "send", _send)
    patcher.patch(client.ClientConnection, "recv", _receive)
    patcher.patch(client.ClientConnection, "close", _close)


class _ResponsesSocket:
    """One connection, which many runs may share. Each lane answers its requests in order."""

    def __init__(self, connection: Any) -> None:
        carrier = getattr(connection, "transport", None)
        is_tls = (
            carrier.get_extra_info("ssl_object")
            if carrier
            else hasattr(connection.socket, "cipher")
        )
        self._host = connection.request.headers["Host"]
        self._path = connection.request.path.partition("?")[0]
        self._url = f"{'https' if is_tls else 'http'}://{self._host}{self._path}"
        self._lanes: dict[str, deque[ModelExchange | None]] = {}

    def sends(self, message: Any) -> bool:
        """Whether the message is for a model. A shadow process sends no other on this socket."""
        frame = obj(loads(message)) if isinstance(message, str | bytes | bytearray) else {}
        kind = string(frame.pop("type", None))
        is_for_model = kind.startswith("response.")
        if process.shadow and not (is_for_model and settings.is_endpoint(self._url)):
            target = without_credentials("ws" + self._url.removeprefix("http"))
            block("websocket", target, how_to_list(base_url(self._url)) if is_for_model else "")
        if not is_for_model:
            return False
        is_turn = kind == "response.create" and frame.get("generate") is not False
        call = ModelCall(
            "openai-responses", is_turn, string(frame.get("model")) or None, True, frame
        )
        if kind != "response.create":
            refuse_hosted_writes(call)
            return True
        exchange = None
        if is_watching():
            request = Request("POST", self._path, [], json.dumps(frame).encode())
            exchange = ModelExchange(
                call, Destination(self._url, {}, None), request, can_be_answered=False
            )
            exchange.begin()
            exchange.respond(200, [("content-type", "text/event-stream")])
        self._lanes.setdefault(string(frame.get("stream_id")), deque()).append(exchange)
        return True

    def receives(self, message: str | bytes) -> None:
        with process.guard("model response"):
            event = obj(loads(message))
            lane = string(event.get("stream_id"))
            if not (waiting := self._lanes.get(lane)):
                return
            exchange, is_last = waiting[0], event.get("type") in _LAST_EVENTS
            if is_last:
                waiting.popleft()
                if not waiting:
                    del self._lanes[lane]
            if exchange:
                data = message.encode() if isinstance(message, str) else message
                exchange.feed(b"data: %b\n\n" % b" ".join(data.splitlines()))
                if is_last:
                    exchange.end()

    def closes(self, error: BaseException | None = None) -> None:
        lanes, self._lanes = self._lanes, {}
        for waiting in lanes.values():
            for exchange in filter(None, waiting):
                exchange.end(error)


def _socket_of(connection: Any) -> _ResponsesSocket | None:
    if _KEPT_AS not in vars(connection) and getattr(connection, "request", None):
        vars(connection)[_KEPT_AS] = None
        with process.guard("model request"):
            if connection.request.path.partition("?")[0].rstrip("/").endswith("/responses"):
                vars(connection)[_KEPT_AS] = _ResponsesSocket(connection)
    socket: _ResponsesSocket | None = vars(connection).get(_KEPT_AS)
    return socket


def _send(send: Any, connection: Any, /, message: Any, *args: Any, **kwargs: Any) -> Any:
    if not ((socket := _socket_of(connection)) and socket.sends(message)):
        return send(connection, message, *args, **kwargs)
    try:
        with permitted():
            return send(connection, message, *args, **kwargs)
    except Exception as error:
        socket.closes(error)
        raise


async def _send_async(send: Any, connection: Any, /, message: Any, *args: Any, **kw: Any) -> Any:
    if not ((socket := _socket_of(connection)) and socket.sends(message)):
        return await send(connection, message, *args, **kw)
    try:
        with permitted():
            return await send(connection, message, *args, **kw)
    except Exception as error:
        socket.closes(error)
        raise


def _receive(receive: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (socket := _socket_of(connection)):
        return receive(connection, *args, **kwargs)
    try:
        message = receive(connection, *args, **kwargs)
    except TimeoutError:  # the caller may wait again
        raise
    except Exception as error:
        socket.closes(error)
        raise
    socket.receives(message)
    return message


async def _receive_async(receive: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (socket := _socket_of(connection)):
        return await receive(connection, *args, **kwargs)
    try:
        message = await receive(connection, *args, **kwargs)
    except Exception as error:
        socket.closes(error)
        raise
    socket.receives(message)
    return message


def _close(close: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    if socket := vars(connection).get(_KEPT_AS):
        socket.closes()
    return close(connection, *args, **kwargs)
