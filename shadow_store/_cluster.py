"""Connections that find the node with one agent's slot, if the server is part of a cluster.

All of an agent's keys share that slot. So to everything above, the node is an ordinary Redis with
its transactions, scripts and blocking reads, which a general cluster client would not give rq.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.exceptions import AskError, MovedError

Address = tuple[str, int]

_UNREACHABLE = (redis.ConnectionError, redis.TimeoutError)
_BEING_MOVED = "the cluster is moving this agent's keys to another node"


@dataclass
class SlotRoute:
    """Where the slot is, as far as this process knows. Shared by all of its clients."""

    seed: Address
    prefix: str
    named: tuple[Address, ...] = ()  # further nodes, from the URL
    owner: Address | None = None
    nodes: list[Address] = field(default_factory=list)  # whom to ask once the owner is gone
    is_cluster: bool | None = None

    def to_try(self) -> Iterator[Address]:
        """Each once. A node that names another owner meanwhile puts that one next."""
        tried: set[Address | None] = {None}
        others = (self.seed, *self.nodes, *self.named)
        while left := [each for each in (self.owner, *others) if each not in tried]:
            tried.add(left[0])
            yield left[0] or self.seed

    def redirection(self, error: Exception, host: str) -> redis.ConnectionError | None:
        """What to raise in place of a reply that points at another node."""
        text = str(error)
        if isinstance(error, MovedError) or text.startswith("MOVED "):
            named, _, port = text.rpartition(" ")[2].rpartition(":")
            self.owner, self.is_cluster = (named or host, int(port)), True
            return redis.ConnectionError(f"this agent's keys have moved to {named or host}:{port}")
        # Following ASK could run a script with half of its keys on the other node.
        if isinstance(error, AskError) or text.startswith("ASK "):
            return redis.ConnectionError(_BEING_MOVED)
        return None

    def note_nodes(self, slots: list[Any], host: str) -> None:
        found = (node for _, _, *nodes in slots for node in nodes)
        self.nodes = list(dict.fromkeys(((n[0] or b"").decode() or host, n[1]) for n in found))
        self.is_cluster = True

    def note_refusal(self, error: redis.ResponseError) -> None:
        if (
            re.search("cluster support disabled|unknown command", str(error))
            and not self.is_cluster
        ):
            self.is_cluster = False


_route = functools.cache(SlotRoute)


def follow_slot(pool: Any, prefix: str, nodes: str, is_async: bool) -> None:
    """Make a pool of TCP connections lead to the keys that begin with `prefix`.

    `nodes` is `host:port,host:port`, or empty. Raises ValueError.
    """
    given = [urlsplit(f"//{node.strip()}") for node in nodes.split(",") if node.strip()]
    named = tuple((node.hostname or "localhost", node.port or 6379) for node in given)
    base, options = pool.connection_class, pool.connection_kwargs
    route = _route((options.get("host", "localhost"), options.get("port", 6379)), prefix, named)
    pool.connection_class = with_mixin(_AsyncFollower if is_async else _BlockingFollower, base)
    options["route"] = route


@functools.cache
def with_mixin(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})


Connection: Any = object  # one of redis-py's, with or without TLS, which `with_mixin` supplies


class _Follower(Connection):  # type: ignore[misc]
    host: str
    port: int

    def __init__(self, route: SlotRoute, **options: Any) -> None:
        super().__init__(**options)
        self._route = route


class _AsyncFollower(_Follower):
    async def connect(self) -> None:
        """The pool calls this before each use."""
        route, failures = self._route, []
        if self.is_connected and (self.host, self.port) == route.owner:
            return
        for address in route.to_try():
            await self.disconnect(nowait=True)
            self.host, self.port = address
            try:
                await super().connect()
                if route.is_cluster is not False:
                    await self._learn_the_owner()
            except _UNREACHABLE as error:
                failures.append(error)
            else:
                route.owner = address
                return
        await self.disconnect(nowait=True)
        raise _clearest_failure(failures)

    async def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super().read_response(*arguments, **options)
        except redis.ResponseError as error:
            if redirection := self._route.redirection(error, self.host):
                await self.disconnect(nowait=True)
                raise redirection from None
            raise

    async def _learn_the_owner(self) -> None:
        try:
            await self.send_command("CLUSTER", "SLOTS")
            self._route.note_nodes(await self.read_response(), self.host)
        except redis.ResponseError as error:
            self._route.note_refusal(error)
        with contextlib.suppress(redis.ResponseError):  # the real command will meet it too
            await self.send_command("EXISTS", self._route.prefix)
            await self.read_response()


class _BlockingFollower(_Follower):
    def connect(self) -> None:
        route, failures = self._route, []
        if self._sock and (self.host, self.port) == route.owner:
            return
        for address in route.to_try():
            self.disconnect()
            self.host, self.port = address
            try:
                super().connect()
                if route.is_cluster is not False:
                    self._learn_the_owner()
            except _UNREACHABLE as error:
                failures.append(error)
            else:
                route.owner = address
                return
        self.disconnect()
        raise _clearest_failure(failures)

    def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().read_response(*arguments, **options)
        except redis.ResponseError as error:
            if redirection := self._route.redirection(error, self.host):
                self.disconnect()
                raise redirection from None
            raise

    def _learn_the_owner(self) -> None:
        route = self._route
        try:
            self.send_command("CLUSTER", "SLOTS")
            route.note_nodes(self.read_response(), self.host)
        except redis.ResponseError as error:
            route.note_refusal(error)
        with contextlib.suppress(redis.ResponseError):
            self.send_command("EXISTS", route.prefix)
            self.read_response()


def _clearest_failure(failures: list[Any]) -> Any:
    """That a node could not be reached says more than that the others point at it."""
    return next((error for error in failures if "have moved" not in str(error)), failures[0])
