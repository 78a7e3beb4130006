"""The hook on httpx and httpx2, which share a design and no classes.

It sits on the client classes, so it covers clients that already exist and any transport, and it
sees each redirect and each retry as a request of its own.
"""

import functools
import json
import os
from collections.abc import AsyncIterator, Iterator
from typing import Any

from dryrun.integrations.models._exchange import ModelExchange, patcher
from dryrun.integrations.models._outgoing import Outgoing, described, find_outgoing, is_of_interest
from dryrun.runtime._errors import SideEffectBlocked
from shadow_core.traffic import Response

# Their transports send a request as they get it.
_LIBRARIES = ("httpx", "httpx2", "httpx_aiohttp", "openai", "anthropic", "litellm")


def install(httpx: Any) -> None:
    tapped = type("TappedStream", (_Tap, httpx.SyncByteStream), {})
    tapped_async = type("AsyncTappedStream", (_AsyncTap, httpx.AsyncByteStream), {})

    def find(client: Any, request: Any) -> Outgoing | None:
        if not is_of_interest(request.method):
            return None
        body = getattr(request, "_content", b"")
        via = functools.partial(_via, client, request)
        return find_outgoing(request.method, str(request.url), request.headers, lambda: body, via)

    def to_send(request: Any, outgoing: Outgoing) -> Any:
        if (changed := outgoing.changed) is None:
            return request
        fields = {"headers": changed.headers(request.headers), "extensions": request.extensions}
        return httpx.Request("POST", changed.url, content=changed.body, **fields)

    def is_in_process(client: Any, request: Any, *others: str) -> bool:
        name = type(client._transport_for_url(request.url)).__name__
        return name in ("ASGITransport", "WSGITransport", *others)

    def answered(request: Any, answer: Response) -> Any:
        stream = httpx.ByteStream(answer.body)
        headers = [(name, value.encode("latin-1", "replace")) for name, value in answer.headers]
        return httpx.Response(answer.status, headers=headers, stream=stream, request=request)

    def hooked(send: Any, client: Any, request: Any) -> Any:
        try:
            if (outgoing := find(client, request)) is None:
                return send(client, request)
            if answer := outgoing.begin(is_in_process(client, request, "MockTransport")):
                return _watched(answered(request, answer), outgoing.exchange, tapped)
            with outgoing.sending(is_in_process(client, request)):
                response = send(client, to_send(request, outgoing))
        except SideEffectBlocked as refusal:
            return answered(request, _as_response(refusal, request))
        return _watched(response, outgoing.exchange, tapped)

    async def hooked_async(send: Any, client: Any, request: Any) -> Any:
        try:
            if (outgoing := find(client, request)) is None:
                return await send(client, request)
            if answer := outgoing.begin(is_in_process(client, request, "MockTransport")):
                return _watched(answered(request, answer), outgoing.exchange, tapped_async)
            with outgoing.sending(is_in_process(client, request)):
                response = await send(client, to_send(request, outgoing))
        except SideEffectBlocked as refusal:
            return answered(request, _as_response(refusal, request))
        return _watched(response, outgoing.exchange, tapped_async)

    patcher.patch(httpx.Client, "_send_single_request", hooked)
    patcher.patch(httpx.AsyncClient, "_send_single_request", hooked_async)


def _via(client: Any, request: Any) -> str | None:
    transport = client._transport_for_url(request.url)
    if type(transport).__module__.partition(".")[0] not in _LIBRARIES or hasattr(transport, "app"):
        return None
    pool = getattr(transport, "_pool", None)
    if path := getattr(pool, "_uds", None):  # two containers may each have their own at one path
        return described(path, os.path.exists(path) and os.stat(path).st_ino)
    proxy = getattr(pool, "_proxy_url", None) or getattr(transport, "proxy", None)
    return described(proxy, getattr(pool, "_proxy_headers", None))


def _as_response(refusal: SideEffectBlocked, request: Any) -> Response:
    """Raise the refusal again, unless an SDK would retry it and then say "Connection error".

    OpenAI's, Anthropic's and others that are generated alike do so with any exception. They show
    the message of a 400, and do not retry it.
    """
    agent = request.headers.get("user-agent", "")
    if "x-stainless-lang" not in request.headers and "/Python " not in agent:
        raise refusal
    error = {"type": "invalid_request_error", "code": "side_effect_blocked"}
    body = json.dumps({"type": "error", "error": error | {"message": str(refusal)}})
    return Response(400, [("content-type", "application/json")], body.encode())


def _watched(response: Any, exchange: ModelExchange | None, tap: type) -> Any:
    if exchange is None:
        return response
    fields = [
        (name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers.raw
    ]
    if hasattr(response, "_content"):  # a mock or caching transport has read it already
        exchange.respond(response.status_code, fields)
        exchange.feed(response.content)
        exchange.end()
    else:
        exchange.respond(response.status_code, fields, decoded=False)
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
