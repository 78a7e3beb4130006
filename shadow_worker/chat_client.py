"""Asks an OpenAI-compatible model, for Shadowlane's own purposes."""

import asyncio
import functools
import ssl
from typing import Any, Self

import httpx
import tenacity

from shadow_core.config.chat_model import ChatModelConfig
from shadow_core.run import Turn
from shadow_core.tls import tls_context
from shadow_core.wire import TurnReader, merged

_MAX_REPLY_BYTES = 2**20
_PAUSES = (1, 3)  # seconds before each further attempt, after a 429 or a 5xx


def chat_body(config: ChatModelConfig, system: str, user: str, **more: Any) -> dict[str, Any]:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    return merged({"model": config.model, "messages": messages, **more}, config.parameters)


class ChatClient:
    """`section` is the place of `config`, for an error's message."""

    def __init__(self, section: str, config: ChatModelConfig) -> None:
        self._model = config.model
        url = httpx.URL(config.url)
        path = url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._url = url.copy_with(path=path)
        trusted = tls_context(section, config.ca_file) if config.ca_file else _usual_authorities()
        self._http = httpx.AsyncClient(headers=config.headers, verify=trusted, timeout=None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def ask(self, body: dict[str, Any], seconds: float) -> Turn:
        """Trouble comes back as the turn's error. A request that was turned away cost no tokens."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(lambda reply: reply[0] == 429 or reply[0] >= 500),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSES)),
            stop=tenacity.stop_after_attempt(len(_PAUSES) + 1),
            retry_error_callback=lambda last: last.outcome and last.outcome.result(),
        )
        try:
            async with asyncio.timeout(seconds):
                reply: tuple[int, Turn] = await retrying(self._post, body)
        except TimeoutError:
            return Turn(error=f"no reply within {seconds:g} s")
        except httpx.ConnectError as error:
            return Turn(input_tokens=0, output_tokens=0, error=f"unreachable: {error}")
        except httpx.HTTPError as error:
            return Turn(error=type(error).__name__)
        status, turn = reply
        if status >= 300:
            turn.input_tokens = turn.output_tokens = 0
        turn.model, turn.provider = turn.model or self._model, self._url.host
        return turn

    async def _post(self, body: dict[str, Any]) -> tuple[int, Turn]:
        async with self._http.stream("POST", self._url, json=body) as response:
            reader = TurnReader("openai-chat", response.status_code, _MAX_REPLY_BYTES)
            async for chunk in response.aiter_bytes():
                reader.feed(chunk)
                if reader.too_large:
                    break
        return response.status_code, reader.finish()


@functools.cache
def _usual_authorities() -> ssl.SSLContext:
    """httpx's and the system's. Loaded once, since that holds up the event loop."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context
