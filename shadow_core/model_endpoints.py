"""Which addresses are models. Another team's agent can speak the same API, and issue refunds."""

import functools
import posixpath
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

_PROVIDERS = re.compile(
    r"(?:(?:\w+\.)?api\.(?:openai\.com|x\.ai)|api\.anthropic\.com"
    r"|[\w-]+\.(?:openai\.azure\.(?:com|us)|cognitiveservices\.azure\.com|services\.ai\.azure\.com)"
    r"|[\w.-]+\.(?:models\.ai\.azure\.com|api\.cognitive\.microsoft\.com)|models\.github\.ai"
    r"|(?:generativelanguage|(?:[\w-]+-)?aiplatform|aiplatform\.\w+\.rep|discoveryengine)"
    r"\.googleapis\.com"
    r"|bedrock-(?:agent-)?runtime(?:-fips)?\.[\w-]+\.amazonaws\.com|bedrock-mantle\.[\w-]+\.api\.aws"
    r"|api\.(?:mistral\.ai|groq\.com|together\.(?:ai|xyz)|fireworks\.ai|deepseek\.com|cerebras\.ai"
    r"|cohere\.(?:ai|com)|perplexity\.ai|sambanova\.ai|deepinfra\.com|voyageai\.com|jina\.ai"
    r"|moonshot\.(?:ai|cn)|z\.ai)"
    r"|openrouter\.ai|router\.huggingface\.co|(?:integrate|ai)\.api\.nvidia\.com|ollama\.com"
    r"|dashscope(?:-intl)?\.aliyuncs\.com)"
)
# The clouds host their customers' agents at the same names as their models.
_HOSTED_AGENT = re.compile(r"/(?:agents?|applications|reasoningEngines)/")
# What an SDK adds to its base URL.
_OPERATION = re.compile(
    r"(?:/(?:chat/)?completions|/responses(?:/\w+)?|/embeddings|/moderations|/api/\w+"
    r"|/messages(?:/count_tokens)?|/(?:models?|tunedModels|endpoints)/.+)/?\Z"
)


def is_model_endpoint(url: str, listed: Iterable[str]) -> bool:
    """Whether `url` is a known provider's, or under one of the `listed` base URLs."""
    parts = urlsplit(url)
    is_provider = parts.scheme == "https" and _PROVIDERS.fullmatch(parts.hostname or "")
    if is_provider and not _HOSTED_AGENT.search(parts.path):
        return True
    return _as_prefix(url).startswith(tuple(map(_as_prefix, listed)))


def base_url(url: str) -> str:
    """The entry that would list a request's URL. It holds no password and no query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{_OPERATION.sub('', parts.path)}"


def checked_base_url(url: str) -> str:
    """Raises ValueError for what is no base URL."""
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a base URL: write it like http://llm.internal:4000/v1")
    return url.strip()


def how_to_list(url: str) -> str:
    return (
        f'if it is a model, add `model_endpoints: ["{url}"]` to the config, or give that list to '
        "dryrun.instrument(); if it is an agent, which may write, call it inside @dryrun.write"
    )


@functools.lru_cache(maxsize=128)
def _as_prefix(url: str) -> str:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    path = posixpath.normpath(unquote(parts.path) or "/").rstrip("/")
    return f"{parts.scheme}://{parts.hostname}:{port}{path}/"
