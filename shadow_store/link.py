"""The connection to Redis, and the naming of keys."""

import asyncio
import copy
import inspect
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any, Generic
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.asyncio.sentinel
import redis.connection
import redis.retry
import tenacity
from redis.backoff import NoBackoff
from typing_extensions import TypeVar

from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_core.traffic import without_credentials
from shadow_store._cluster import follow_slot
from shadow_store._rq_keys import prefix_rq_keys
from shadow_store.config import ServiceConfig
from shadow_store.embedded import socket_path

# Longer than any BLOCK that the store uses.
_SOCKET_TIMEOUT = 5.0
_SENTINEL_TIMEOUT = 2.0  # before the next sentinel is asked
_SENTINEL_PORT = 26379
_FIXED_OPTIONS = ("protocol", "decode_responses")  # the shapes of replies depend on them
_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")

AnyConfig = TypeVar("AnyConfig", bound=ServiceConfig, default=ServiceConfig, covariant=True)
T = TypeVar("T")
Script = Callable[..., Awaitable[Any]]


class StoreError(ShadowlaneError):
    """Redis is unreachable, or refused a command."""


class Link(Generic[AnyConfig]):
    def __init__(self, config: AnyConfig) -> None:
        self.config = config
        self.url = redis_url(config)
        self.prefix = key_prefix(config)
        # No silent retries: only the caller knows whether a command may run twice.
        self.redis: Any = _connect(
            self.url, self.prefix, redis.asyncio, redis.asyncio.retry.Retry(NoBackoff(), 0)
        )
        self._prepare: Callable[[], Awaitable[None]] | None = None
        self._attempt: asyncio.Future[None] | None = None

    def before_first_call(self, prepare: Callable[["Link"], Awaitable[None]]) -> None:
        """Hold back every call until `prepare` has succeeded. It gets a link that is not held."""
        unheld = copy.copy(self)
        self._prepare = lambda: prepare(unheld)

    async def _prepared(self) -> None:
        """Callers share one attempt, so that they do not queue up while Redis is away."""
        if self._prepare is None:
            return
        if self._attempt is None or self._attempt.done():
            self._attempt = asyncio.ensure_future(self._prepare())
        await asyncio.shield(self._attempt)
        self._prepare = None

    async def close(self) -> None:
        if self._attempt:
            self._attempt.cancel()
            await asyncio.gather(self._attempt, return_exceptions=True)
        await self.redis.aclose()

    def key(self, *parts: str) -> str:
        return self.prefix + ":".join(parts)

    async def call(self, reply: Awaitable[Any]) -> Any:
        """Await a command or a pipeline, with any trouble as a StoreError."""
        try:
            await self._prepared()
            return await reply
        except (redis.RedisError, OSError) as error:
            raise StoreError(
                f"Redis at {without_credentials(self.url)}: {str(error) or 'timed out'}"
            ) from error
        finally:
            if inspect.iscoroutine(reply):
                reply.close()  # or Python warns of one that was held back and never sent

    def script(self, lua: str) -> Script:
        """`await script(*arguments)` runs `lua`, where `P` is the prefix of every key.

        The prefix is declared as the script's key, since most keys are named by what the script
        reads. A cluster routes by it. No such key exists, so while the slot is being moved the
        cluster refuses the script whole, and never runs it on half of its keys.
        """
        registered = self.redis.register_script(f"local P = KEYS[1]\n{lua}")

        async def run(*arguments: str | bytes | float) -> Any:
            return await self.call(registered(keys=[self.prefix], args=arguments))

        return run

    async def hash(self, *parts: str) -> dict[str, str]:
        return texts(await self.call(self.redis.hgetall(self.key(*parts))))


async def keep_trying(
    action: Callable[[], Awaitable[T]], on_failure: Callable[[StoreError], None] = lambda _: None
) -> T:
    """Repeat something that is safe to repeat, until Redis takes it."""
    try:
        return await action()  # setting up the retries costs more than most commands do
    except StoreError as error:
        on_failure(error)
    async for attempt in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(StoreError),
        wait=tenacity.wait_exponential(0.05, max=1),
    ):
        with attempt:
            try:
                result = await action()
            except StoreError as error:
                on_failure(error)
                raise
    return result


def texts(fields: dict[bytes, bytes]) -> dict[str, str]:
    return {key.decode(): value.decode() for key, value in fields.items()}


def redis_url(config: ServiceConfig) -> str:
    return config.redis_url or f"unix://{socket_path(config)}"


def key_prefix(config: ServiceConfig) -> str:
    """The braces keep one agent's keys in one slot, which its scripts need."""
    return f"shadowlane:{{{config.name}}}:"


def blocking_client(url: str, prefix: str) -> Any:
    """A client for rq, which is not async."""
    client = _connect(url, prefix, redis, redis.retry.Retry(NoBackoff(), 0))
    prefix_rq_keys(client.connection_pool, prefix)
    return client


def _connect(url: str, prefix: str, library: Any, retry: Any) -> Any:
    options: dict[str, Any] = {
        "protocol": 2,
        "retry": retry,
        "socket_timeout": _SOCKET_TIMEOUT,
        "socket_connect_timeout": _SOCKET_TIMEOUT,
        "max_connections": 10_000,
    }
    parts = _split(url)
    query = {key: value for key, value in parse_qsl(parts.query) if key not in _FIXED_OPTIONS}
    for key, value in query.items():
        if key.startswith("ssl_") and not parts.scheme.startswith("rediss"):
            raise ConfigError(f"redis_url: {key} needs TLS: begin the URL with rediss")
        if key in _FILE_OPTIONS and not os.path.isfile(value):
            raise ConfigError(f"redis_url: {key}: {value} does not exist")
    try:
        if parts.scheme.endswith("+sentinel"):
            client = _through_sentinel(parts, query, library, options)
        else:
            nodes = query.pop("nodes", "")
            plain = f"{url.partition('?')[0]}?{urlencode(query)}"
            client = library.Redis.from_url(plain, **options)
            if parts.scheme != "unix":
                follow_slot(
                    client.connection_pool, prefix, nodes, is_async=library is redis.asyncio
                )
        # An unknown option would otherwise surface as a TypeError at the first command.
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError) as error:
        problem = re.sub(r".*unexpected keyword argument", "unknown option", str(error))
        raise ConfigError(f"redis_url: {problem}") from None
    return client


def _split(url: str) -> SplitResult:
    """Refuses a password that was not encoded, which later messages would quote as the host."""
    try:
        parts = urlsplit(url)
        cut_short = parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment
    except ValueError:
        cut_short = True
    if cut_short:
        raise ConfigError(
            "redis_url: percent-encode the / ? # @ [ ] in a password, such as %2F for /"
        )
    return parts


class _SentinelPool(redis.asyncio.sentinel.SentinelConnectionPool):
    async def aclose(self) -> None:
        """redis-py leaves the connections to the sentinels open, and each job makes its own."""
        await super().aclose()
        for sentinel in self.sentinel_manager.sentinels:
            await sentinel.aclose()


def _through_sentinel(
    parts: SplitResult, query: dict[str, str], library: Any, options: dict[str, Any]
) -> Any:
    """`redis+sentinel://[[user]:password@]host:port,host:port/service[/db]`"""
    credentials, _, hosts = parts.netloc.rpartition("@")
    user, _, password = credentials.partition(":")
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError("name the service, as in redis+sentinel://host:26379/mymaster")
    own = {key: query.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    typed: Any = redis.connection.parse_url  # it turns `false` and `2.5` into values
    given: dict[str, Any] = typed(f"redis://?{urlencode(query)}")
    tls = {key: value for key, value in given.items() if key.startswith("ssl_")}
    if parts.scheme.startswith("rediss"):
        tls["ssl"] = True
    quick = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_TIMEOUT)
    sentinels = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinel = library.Sentinel(
        [(each.hostname, each.port or _SENTINEL_PORT) for each in sentinels],
        sentinel_kwargs=options | quick | tls | own,
    )
    login = {"username": unquote(user) or None, "password": unquote(password) or None}
    pool = {"connection_pool_class": _SentinelPool} if library is redis.asyncio else {}
    return sentinel.master_for(
        unquote(service), **pool | options | login | {"db": int(database or 0)} | given | tls
    )
