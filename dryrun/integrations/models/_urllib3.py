"""The hooks on requests, and on urllib3, which is under it and under boto3."""

import io
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from dryrun.integrations.models._exchange import ModelExchange, patcher
from dryrun.integrations.models._outgoing import bytes_of, described, find_outgoing, is_of_interest
from dryrun.runtime._process import process
from shadow_core.traffic import Response


def install(pools: ModuleType) -> None:
    patcher.patch(pools.HTTPConnectionPool, "urlopen", _urlopen, "body", "headers")


def install_requests(adapters: ModuleType) -> None:
    """The tripwire stops a request at the adapter, before it would reach urllib3."""
    patcher.patch(adapters.HTTPAdapter, "send", _send)


def _send(send: Any, adapter: Any, /, request: Any, *args: Any, **kwargs: Any) -> Any:
    def via() -> str | None:
        proxy = sys.modules["requests.utils"].select_proxy(request.url, kwargs.get("proxies"))
        return described(proxy, kwargs.get("cert"))

    outgoing = is_of_interest(request.method) and find_outgoing(
        request.method, request.url, request.headers, lambda: bytes_of(request.body), via
    )
    if not outgoing:
        return send(adapter, request, *args, **kwargs)
    if changed := outgoing.changed:
        request = request.copy()
        request.url, request.body = changed
        request.headers["content-length"] = str(len(changed.body))
    if answer := outgoing.begin():
        response = adapter.build_response(request, _answered(answer, preload_content=False))
    else:
        with outgoing.sending():
            response = send(adapter, request, *args, **kwargs)
    _watch(response.raw, outgoing.exchange)
    return response


def _urlopen(
    send: Any,
    pool: Any,
    /,
    method: str,
    url: str,
    body: Any = None,
    headers: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    outgoing = is_of_interest(method) and find_outgoing(
        method,
        _absolute_url(pool, url),
        headers or pool.headers,
        lambda: bytes_of(body),
        lambda: described(pool.proxy, getattr(pool, "cert_file", None)),
    )
    if not outgoing:
        return send(pool, method, url, body, headers, *args, **options)
    if changed := outgoing.changed:
        url = changed.url.removeprefix(_absolute_url(pool, url).removesuffix(url))
        body, headers = changed.body, changed.headers(headers or pool.headers)
    if answer := outgoing.begin():
        response = _answered(answer, options.get("preload_content", True))
    else:
        with outgoing.sending():
            response = send(pool, method, url, body, headers, *args, **options)
    _watch(response, outgoing.exchange)
    return response


def _absolute_url(pool: Any, url: str) -> str:
    if not url.startswith("/"):  # whole already, if it goes to a proxy
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    return f"{pool.scheme}://{host}{f':{pool.port}' if pool.port else ''}{url}"


def _answered(answer: Response, preload_content: bool) -> Any:
    return sys.modules["urllib3.response"].HTTPResponse(
        io.BytesIO(answer.body),
        headers=[*answer.headers, ("content-length", str(len(answer.body)))],
        status=answer.status,
        preload_content=preload_content,
    )


def _watch(response: Any, exchange: ModelExchange | None) -> None:
    if exchange is None:
        return
    with process.guard("model response"):
        tap = _ResponseTap(response, exchange)
        if response._body is not None:  # read at once, which is urllib3's default
            tap.saw(response._body, None)
            exchange.end()
            return
        for name in ("read", "read1", "read_chunked", "stream", "close"):
            if hasattr(response, name):
                tap.originals[name] = getattr(response, name)
                setattr(response, name, getattr(tap, name))


class _ResponseTap:
    """Takes the place of a response's reading methods, and passes on what the agent reads."""

    def __init__(self, response: Any, exchange: ModelExchange) -> None:
        self.originals: dict[str, Any] = {}
        self._response = response
        self._exchange = exchange
        self._has_responded = False
        self._is_reading = False

    def saw(self, data: bytes | None, decoded: bool | None) -> None:
        if not self._has_responded:  # only the reader knows whether it gets the body uncompressed
            self._has_responded = True
            decoded = self._response.decode_content if decoded is None else decoded
            self._exchange.respond(self._response.status, self._response.headers.items(), decoded)
        self._exchange.feed(data or b"")

    def _end(self, error: BaseException | None = None) -> None:
        self.saw(b"", None)
        self._exchange.end(error)

    def _read(self, name: str, amt: int | None, decoded: bool | None, *args: Any, **kw: Any) -> Any:
        if self._is_reading:
            return self.originals[name](amt, decoded, *args, **kw)
        self._is_reading = True
        try:
            data = self.originals[name](amt, decoded, *args, **kw)
        except BaseException as error:
            self._end(error)
            raise
        finally:
            self._is_reading = False
        self.saw(data, decoded)
        if (amt is None and name == "read") or (not data and self._response.closed):
            self._end()
        return data

    def read(
        self, amt: int | None = None, decode_content: Any = None, *args: Any, **kw: Any
    ) -> Any:
        return self._read("read", amt, decode_content, *args, **kw)

    def read1(self, amt: int | None = None, decode_content: bool | None = None) -> Any:
        return self._read("read1", amt, decode_content)

    def read_chunked(self, amt: int | None = None, decode_content: Any = None) -> Iterator[bytes]:
        try:
            for chunk in self.originals["read_chunked"](amt, decode_content=decode_content):
                self.saw(chunk, bool(decode_content))
                yield chunk
        except BaseException as error:
            self._end(error)
            raise
        self._end()

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        """It reads through the methods above, and may stop without a last, empty read."""
        try:
            yield from self.originals["stream"](*args, **kwargs)
        finally:
            self._end()

    def close(self) -> None:
        try:
            if not self._is_reading:
                self._end()
        finally:
            self.originals["close"]()
