"""The connection to Redis, and the naming of keys."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff

from shadow_core._config._root import Config
from shadow_core._errors import ConfigError, ShadowlaneError
from shadow_core._store._embedded import socket_path

# Longer than any BLOCK that the store uses.
_SOCKET_TIMEOUT = 5.0
_SENTINEL_PORT = 26379

Script = Callable[..., Awaitable[Any]]


class StoreError(ShadowlaneError):
    """Redis is unreachable, or refused a command."""


class Link:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.url = redis_url(config)
        # The braces keep one agent's keys in one slot, which its scripts need.
        self.prefix = f"shadowlane:{{{config.name}}}:"
        # No silent retries: only the caller knows whether a command may run twice.
        self.redis: Any = _connect(
            self.url, redis.asyncio, redis.asyncio.retry.Retry(NoBackoff(), 0)
        )

    def key(self, *parts: str) -> str:
        return self.prefix + ":".join(parts)

    async def call(self, reply: Awaitable[Any]) -> Any:
        """Await a command or a pipeline, with any trouble as a StoreError."""
        try:
            return await reply
        except (redis.RedisError, OSError) as error:
            raise StoreError(
                f"Redis at {address(self.url)}: {str(error) or 'timed out'}"
            ) from error

    def script(self, lua: str) -> Script:
        """`await script(*arguments)` runs `lua`, where `P` is the prefix of every key."""
        registered = self.redis.register_script(f"local P = KEYS[1]\n{lua}")

        async def run(*arguments: str | bytes | float) -> Any:
            return await self.call(registered(keys=[self.prefix], args=arguments))

        return run

    async def hash(self, *parts: str) -> dict[str, str]:
        return texts(await self.call(self.redis.hgetall(self.key(*parts))))


def texts(fields: dict[bytes, bytes]) -> dict[str, str]:
    return {key.decode(): value.decode() for key, value in fields.items()}


def redis_url(config: Config) -> str:
    return config.redis_url or f"unix://{socket_path(config)}"


def address(url: str) -> str:
    """The URL without its credentials or options, for messages."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def blocking_client(url: str) -> Any:
    """A client for rq, which is not async."""
    return _connect(url, redis, redis.retry.Retry(NoBackoff(), 0))


def _connect(url: str, library: Any, retry: Any) -> Any:
    parts = urlsplit(url)
    # Reply shapes depend on the protocol, so the URL may not choose it.
    query = {key: value for key, value in parse_qsl(parts.query) if key != "protocol"}
    options: dict[str, Any] = {
        "protocol": 2,
        "retry": retry,
        "socket_timeout": _SOCKET_TIMEOUT,
        "socket_connect_timeout": _SOCKET_TIMEOUT,
        "max_connections": 10_000,
    }
    try:
        if parts.scheme.endswith("+sentinel"):
            return _through_sentinel(url, query, library, options)
        return library.Redis.from_url(f"{url.partition('?')[0]}?{urlencode(query)}", **options)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"redis_url: {error}") from None


def _through_sentinel(
    url: str, query: dict[str, str], library: Any, options: dict[str, Any]
) -> Any:
    """`redis+sentinel://[[user]:password@]host:port,host:port/service[/db]`"""
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    user, _, password = credentials.partition(":")
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError("name the service, as in redis+sentinel://host:26379/mymaster")
    tls: dict[str, Any] = {key: value for key, value in query.items() if key.startswith("ssl_")}
    if parts.scheme.startswith("rediss"):
        tls["ssl"] = True
    sentinels = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinel = library.Sentinel(
        [(each.hostname, each.port or _SENTINEL_PORT) for each in sentinels],
        sentinel_kwargs=options | tls | {"password": query.get("sentinel_password")},
    )
    return sentinel.master_for(
        service,
        username=unquote(user) or None,
        password=unquote(password) or None,
        db=int(database or 0),
        **options,
        **tls,
    )
