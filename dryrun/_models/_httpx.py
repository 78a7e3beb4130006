"""The hook on httpx and httpx2, which share a design and no classes.

It sits on the client classes, so it covers clients that already exist and any transport, and it
sees each redirect and each retry as a request of its own.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from dryrun._models._exchange import ModelExchange, find_exchange, is_watching, patcher
from dryrun._process import process
from dryrun._tripwire import permitted
from shadow_core.traffic import Response
from shadow_core.wire import is_model_path


def install(httpx: ModuleType) -> None:
    with process.guard(f"hooking {httpx.__name__}"):
        _patch(httpx)


def _patch(httpx: Any) -> None:
    tapped = type("TappedStream", (_Tap, httpx.SyncByteStream), {})
    tapped_async = type("AsyncTappedStream", (_AsyncTap, httpx.AsyncByteStream), {})

    def find(request: Any) -> ModelExchange | None:
        with process.guard("model request"):
            if request.method == "POST" and is_watching() and is_model_path(request.url.path):
                # An upload from a generator cannot be looked at, so it is no model call.
                return find_exchange(str(request.url), getattr(request, "_content", b""))
        return None

    def passage(client: Any, request: Any) -> contextlib.AbstractContextManager[Any]:
        # These run an app of the user's in this process, which must stay under the tripwire.
        name = type(client._transport_for_url(request.url)).__name__
        in_process = name in ("ASGITransport", "WSGITransport")
        return contextlib.nullcontext() if in_process else permitted()

    def answered(request: Any, answer: Response) -> Any:
        stream = httpx.ByteStream(answer.body)
        return httpx.Response(answer.status, headers=answer.headers, stream=stream, request=request)

    def hooked(send: Any, client: Any, request: Any) -> Any:
        if (exchange := find(request)) is None:
            return send(client, request)
        if answer := exchange.begin():
            return _watched(answered(request, answer), exchange, tapped)
        try:
            with passage(client, request):
                response = send(client, request)
        except BaseException as error:
            exchange.end(error)
            raise
        return _watched(response, exchange, tapped)

    async def hooked_async(send: Any, client: Any, request: Any) -> Any:
        if (exchange := find(request)) is None:
            return await send(client, request)
        if answer := exchange.begin():
            return _watched(answered(request, answer), exchange, tapped_async)
        try:
            with passage(client, request):
                response = await send(client, request)
        except BaseException as error:
            exchange.end(error)
            raise
        return _watched(response, exchange, tapped_async)

    patcher.patch(httpx.Client, "_send_single_request", hooked)
    patcher.patch(httpx.AsyncClient, "_send_single_request", hooked_async)


def _watched(response: Any, exchange: ModelExchange, tap: type) -> Any:
    content_type = response.headers.get("content-type", "")
    if hasattr(response, "_content"):  # a mock or caching transport has read it already
        exchange.respond(response.status_code, content_type)
        exchange.feed(response.content)
        exchange.end()
    else:
        coding = response.headers.get("content-encoding", "")
        exchange.respond(response.status_code, content_type, coding)
        response.stream = tap(response.stream, exchange)
    return response


class _Wrapper:
    def __init__(self, stream: Any, exchange: ModelExchange) -> None:
        self._stream = stream
        self._exchange = exchange

    @property
    def elapsed(self) -> Any:
        """httpx2 reads a response's time from its stream."""
        return getattr(self._stream, "elapsed", None)


class _Tap(_Wrapper):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._exchange.feed(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(error)
            raise
        self._exchange.end()

    def close(self) -> None:
        try:
            self._exchange.end()
        finally:
            self._stream.close()


class _AsyncTap(_Wrapper):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            async for chunk in chunks:
                self._exchange.feed(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(error)
            raise
        finally:
            if hasattr(chunks, "aclose"):  # or an abandoned one waits for the garbage collector
                await chunks.aclose()
        self._exchange.end()

    async def aclose(self) -> None:
        try:
            self._exchange.end()
        finally:
            await self._stream.aclose()
