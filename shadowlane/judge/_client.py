"""Asks an OpenAI-compatible model."""

import asyncio
import json
from typing import Any

import httpx
import tenacity

from shadow_core.run import Turn
from shadow_core.tls import verification
from shadow_core.wire import TurnReader, merged
from shadowlane.judge._questions import Question
from shadowlane.judge.config import JudgeConfig

_MAX_REPLY_BYTES = 2**20
_PAUSES = (1, 3)  # seconds before each further attempt, after a 429 or a 5xx


def http_client(config: JudgeConfig) -> httpx.AsyncClient:
    verify = verification("judge", config.ca_file)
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
            retrying = tenacity.AsyncRetrying(
                retry=tenacity.retry_if_result(lambda reply: reply[0] == 429 or reply[0] >= 500),
                wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSES)),
                stop=tenacity.stop_after_attempt(len(_PAUSES) + 1),
                retry_error_callback=lambda last: last.outcome and last.outcome.result(),
            )
            reply: tuple[int, Turn] = await retrying(_post, client, url, _body(config, question))
            status, turn = reply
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
