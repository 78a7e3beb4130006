"""Run as a shadow process: LiteLLM against the scripted providers."""

import asyncio
import functools

import litellm

from tests.dryrun.models.providers import MESSAGES, try_clients

MODELS = [
    "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "bedrock/converse/arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc",
    "bedrock/invoke/anthropic.claude-3-5-sonnet-20240620-v1:0",
    "ollama_chat/qwen3",
]


def ask(model, stream, waits, url):
    where = {"aws_bedrock_runtime_endpoint" if "bedrock" in model else "api_base": url}
    request = {"model": model, "messages": MESSAGES, "stream": stream, **where}

    async def ask_async():
        reply = await litellm.acompletion(**request)
        return [chunk async for chunk in reply] if stream else reply

    return asyncio.run(ask_async()) if waits else list(litellm.completion(**request))


if __name__ == "__main__":
    ways = [(m, stream, waits) for m in MODELS for stream in (False, True) for waits in (0, 1)]
    try_clients({str(way): functools.partial(ask, *way) for way in ways})
