"""Asks an OpenAI-compatible model."""

import asyncio
import json
import ssl
from typing import Any

import httpx

from shadow_core._config._judge import JudgeConfig
from shadow_core._errors import ConfigError
from shadow_core._turn import Turn
from shadow_core._wire import TurnReader
from shadow_core._wire._rewrite import merged
from shadow_worker._judge._questions import Question

_MAX_REPLY_BYTES = 2**20
_PAUSES = (1, 3)  # seconds before each further attempt, after a 429 or a 5xx


def http_client(config: JudgeConfig) -> httpx.AsyncClient:
    try:
        verify = ssl.create_default_context(cafile=config.ca_file) if config.ca_file else True
    except OSError as error:
        raise ConfigError(f"judge.ca_file: cannot load {config.ca_file}: {error}") from None
    return httpx.AsyncClient(headers=config.headers, verify=verify, timeout=None)


def most_tokens(config: JudgeConfig, question: Question) -> int:
    """What to set aside from the budget, and what a reply without usage is charged."""
    return len(json.dumps(_body(config, question))) // 3 + config.max_reply_tokens


async def ask(client: httpx.AsyncClient, config: JudgeConfig, question: Question) -> Turn:
    """Trouble comes back as the turn's error. A request that was turned away cost no tokens."""
    url = httpx.URL(config.url)
    url = url.copy_with(
        path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    )
    try:
        async with asyncio.timeout(config.timeout):
            for pause in (*_PAUSES, None):
                status, turn = await _post(client, url, _body(config, question))
                if pause is None or (status != 429 and status < 500):
                    break
                await asyncio.sleep(pause)
    except TimeoutError:
        return Turn(error=f"no reply within {config.timeout:g} s")
    except httpx.ConnectError as error:
        return Turn(input_tokens=0, output_tokens=0, error=f"unreachable: {error}")
    except httpx.HTTPError as error:
        return Turn(error=type(error).__name__)
    if status >= 300:
        turn.input_tokens = turn.output_tokens = 0
    turn.model, turn.provider = turn.model or config.model, url.host
    return turn


async def _post(
    client: httpx.AsyncClient, url: httpx.URL, body: dict[str, Any]
) -> tuple[int, Turn]:
    async with client.stream("POST", url, json=body) as response:
        reader = TurnReader("openai-chat", response.status_code, _MAX_REPLY_BYTES)
        async for chunk in response.aiter_bytes():
            reader.feed(chunk)
            if reader.too_large:
                break
    return response.status_code, reader.finish()


def _body(config: JudgeConfig, question: Question) -> dict[str, Any]:
    form = {"name": "judgement", "strict": True, "schema": question.schema}
    body = {
        "model": config.model,
        "messages": [
            {"role": "system", "content": question.instructions},
            {"role": "user", "content": question.data},
        ],
        "max_completion_tokens": config.max_reply_tokens,
        "response_format": {"type": "json_schema", "json_schema": form},
    }
    return merged(body, config.parameters)
