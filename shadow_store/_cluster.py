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

_RQ = "rq:"
_UNREACHABLE = (redis.ConnectionError, redis.TimeoutError)
_BEING_MOVED = "the cluster is moving this agent's keys to another node"


@dataclass
class SlotRoute:
    """What a process has learnt. It outlives a client, since each job makes its own."""

    seed: Address
    prefix: str
    named: tuple[Address, ...] = ()  # further nodes, from the URL
    owner: Address | None = None
    nodes: list[Address] = field(default_factory=list)  # whom to ask once the owner is gone
    is_cluster: bool | None = None
    moves_rq_keys: bool | None = None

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
    pool.connection_class = _mixed(_AsyncFollower if is_async else _RqFollower, base)
    options["route"] = route


@functools.cache
def _mixed(follower: type, base: type) -> type:
    return type(base.__name__, (follower, base), {})


_Connection: Any = object  # one of redis-py's, with or without TLS, which `_mixed` supplies


class _AsyncFollower(_Connection):  # type: ignore[misc]
    host: str
    port: int

    def __init__(self, route: SlotRoute, **options: Any) -> None:
        super().__init__(**options)
        self._route = route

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
                    await self._ask_the_way()
            except _UNREACHABLE as error:
                failures.append(error)
            else:
                route.owner = address
                return
        await self.disconnect(nowait=True)
        raise _most_telling(failures)

    async def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super().read_response(*arguments, **options)
        except redis.ResponseError as error:
            if redirection := self._route.redirection(error, self.host):
                await self.disconnect(nowait=True)
                raise redirection from None
            raise

    async def _ask_the_way(self) -> None:
        try:
            await self.send_command("CLUSTER", "SLOTS")
            self._route.note_nodes(await self.read_response(), self.host)
        except redis.ResponseError as error:
            self._route.note_refusal(error)
        with contextlib.suppress(redis.ResponseError):  # the real command will meet it too
            await self.send_command("EXISTS", self._route.prefix)
            await self.read_response()


class _RqFollower(_Connection):  # type: ignore[misc]
    """In a cluster, it also puts the agent's prefix before rq's keys, unknown to rq.

    rq's own prefix is fixed for a process on import, before anyone can ask the server. Outside a
    cluster the keys keep their names, so that queued jobs outlive an upgrade.
    """

    host: str
    port: int

    def __init__(self, route: SlotRoute, **options: Any) -> None:
        super().__init__(**options)
        self._route = route
        self._prefix = route.prefix.encode()

    def connect(self) -> None:
        route, failures = self._route, []
        if self._sock and (self.host, self.port) == route.owner:
            return
        for address in route.to_try():
            self.disconnect()
            self.host, self.port = address
            try:
                super().connect()
                self._ask_the_way()
            except _UNREACHABLE as error:
                failures.append(error)
            else:
                route.owner = address
                return
        self.disconnect()
        raise _most_telling(failures)

    def send_command(self, *words: Any, **options: Any) -> None:
        super().send_command(*self._prefixed(words), **options)

    def pack_commands(self, commands: Any) -> Any:
        return super().pack_commands([self._prefixed(words) for words in commands])

    def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            reply = super().read_response(*arguments, **options)
        except redis.ResponseError as error:
            if redirection := self._route.redirection(error, self.host):
                self.disconnect()
                raise redirection from None
            raise
        return self._without_prefix(reply) if self._route.moves_rq_keys else reply

    def _ask_the_way(self) -> None:
        route = self._route
        try:
            self.send_command("CLUSTER", "SLOTS")
            route.note_nodes(self.read_response(), self.host)
        except redis.ResponseError as error:
            route.note_refusal(error)
        with contextlib.suppress(redis.ResponseError):
            self.send_command("EXISTS", route.prefix)
            self.read_response()
        route.moves_rq_keys = route.is_cluster or route.moves_rq_keys or self._minds_slots()

    def _minds_slots(self) -> bool:
        """For an ACL that refuses CLUSTER, and for a proxy that hides its cluster."""
        try:
            self.send_command("SINTER", "rq:{a}", "rq:{b}")
            self.read_response()
        except redis.ResponseError as error:
            return bool(re.search("slot|permissions to access", str(error), re.IGNORECASE))
        return False

    def _prefixed(self, words: Any) -> Any:
        if not self._route.moves_rq_keys:
            return words
        encoded = (w.encode() if isinstance(w, str) and w.startswith(_RQ) else w for w in words)
        return [
            self._prefix + w if isinstance(w, bytes) and w.startswith(_RQ.encode()) else w
            for w in encoded
        ]

    def _without_prefix(self, reply: Any) -> Any:
        if isinstance(reply, list):
            return [self._without_prefix(item) for item in reply]
        return reply.removeprefix(self._prefix) if isinstance(reply, bytes) else reply


def _most_telling(failures: list[Any]) -> Any:
    """That a node could not be reached says more than that the others point at it."""
    return next((error for error in failures if "have moved" not in str(error)), failures[0])
