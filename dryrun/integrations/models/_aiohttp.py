"""The hook on aiohttp, which google-genai's async client and LiteLLM use when it is installed."""

import asyncio
import io
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from types import ModuleType
from typing import Any
from urllib.parse import urlencode
from urllib.request import getproxies

from dryrun.integrations.models._exchange import ModelExchange, patcher
from dryrun.integrations.models._outgoing import (
    Outgoing,
    bytes_of,
    described,
    find_outgoing,
    is_of_interest,
)
from shadow_core.traffic import Response, header


def install(aiohttp: ModuleType) -> None:
    patcher.patch(aiohttp.ClientSession, "_request", _request)


async def _request(send: Any, /, session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
    if (outgoing := _find(session, str(method).upper(), str_or_url, options)) is None:
        return await send(session, method, str_or_url, **options)
    if changed := outgoing.changed:
        headers = changed.headers(dict(options.get("headers") or {}))
        if "content-type" not in map(str.lower, headers):
            headers["content-type"] = "application/json"
        str_or_url = changed.url
        options |= {"json": None, "data": changed.body, "headers": headers}
    answer = outgoing.begin()
    with outgoing.sending():
        if answer is None:
            response = await send(session, method, str_or_url, **options)
        else:
            response = await _response_over_loopback(answer, lambda url: send(session, method, url))
    if (exchange := outgoing.exchange) is None:
        return response
    inflates = options.get("auto_decompress")
    inflates = session.auto_decompress if inflates is None else inflates
    exchange.respond(response.status, response.headers.items(), inflates)
    if (body := getattr(response, "_body", None)) is not None:  # read by a middleware
        exchange.feed(body)
        exchange.end()
    else:
        response.content = _TappedContent(response.content, exchange)
    return response


def _find(session: Any, method: str, url: Any, options: dict[str, Any]) -> Outgoing | None:
    if not is_of_interest(method):
        return None
    try:
        url = session._build_url(url)
        headers = dict(session.headers) | dict(options.get("headers") or {})
    except Exception:  # aiohttp is about to say what is wrong with the request
        return None
    data = options.get("data")
    if getattr(data, "is_multipart", False):
        headers["content-type"] = "multipart/form-data"

    def body() -> bytes:
        if options.get("json") is not None:
            return json.dumps(options["json"], default=str).encode()
        if isinstance(data, io.BytesIO):
            return data.getvalue()
        return bytes_of(urlencode(data) if isinstance(data, dict) else data)

    def via() -> str | None:
        if options.get("middlewares") or getattr(session, "_middlewares", None):
            return None
        proxy = options.get("proxy") or getattr(session, "_default_proxy", None)
        proxies = session.trust_env and sorted(getproxies().items())
        login = options.get("auth") or session._default_auth
        socket = getattr(session.connector, "path", None)
        return described(proxy or proxies, login, socket, options.get("params"))

    return find_outgoing(method, str(url), headers, body, via)


async def _response_over_loopback(answer: Response, fetch: Callable[[str], Awaitable[Any]]) -> Any:
    """aiohttp builds a response only from a connection, so an answer comes over loopback."""
    fields = [("connection", "close"), ("content-length", len(answer.body)), *answer.headers]
    if not header(answer.headers, "content-type"):
        fields.append(("content-type", "application/json"))
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
    head = f"HTTP/1.1 {answer.status} \r\n{lines}\r\n"

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        writer.write(head.encode(errors="replace") + answer.body)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        return await fetch(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
    finally:
        server.close()


class _TappedContent:
    """Stands in for a response's StreamReader, and passes on what the agent reads from it."""

    def __init__(self, content: Any, exchange: ModelExchange) -> None:
        self._content = content
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._content, name)
        if name not in ("read", "readany", "readchunk", "readexactly", "readline", "readuntil"):
            return found

        async def read(*args: Any, **kwargs: Any) -> Any:
            try:
                result = await found(*args, **kwargs)
            except BaseException as error:
                self._exchange.end(error)
                raise
            self._feed(result[0] if name == "readchunk" else result)
            return result

        return read

    def read_nowait(self, n: int = -1) -> bytes:
        data: bytes = self._content.read_nowait(n)
        self._feed(data)
        return data

    def _feed(self, data: bytes) -> None:
        self._exchange.feed(data)
        if self._content.at_eof():
            self._exchange.end()

    def set_exception(self, *args: Any) -> None:
        """How aiohttp tells the content that its response was closed."""
        self._content.set_exception(*args)
        self._exchange.end()

    # The reader's own iterators only call its read methods, so they work on this class too.
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._iterator("__aiter__")

    def iter_any(self) -> AsyncIterator[bytes]:
        return self._iterator("iter_any")

    def iter_chunked(self, n: int) -> AsyncIterator[bytes]:
        return self._iterator("iter_chunked", n)

    def iter_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        return self._iterator("iter_chunks")

    def _iterator(self, name: str, *args: int) -> AsyncIterator[Any]:
        iterator: AsyncIterator[Any] = getattr(type(self._content), name)(self, *args)
        return iterator
