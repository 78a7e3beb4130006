"""Which connection, and which address, a request gets."""

import asyncio
import contextlib
import socket
from collections import Counter

import pytest

from gateway import Upstream
from harness.processes import free_port
from shadow_store.config import GatewayConfig

A, B, DEAD = "127.0.0.2", "127.0.0.3", "127.0.0.4"


class Replicas:
    """Two servers under one name. The resolver is scripted, since a test cannot edit /etc/hosts."""

    def __init__(self, **config):
        self.port, self.named = free_port(), [A]
        config = GatewayConfig(resolve_every=0.01, upstream_idle=60, **config)
        self.upstream = Upstream("primary", f"http://agent.test:{self.port}", None, config)

    async def resolve(self, host, *_, **__):
        self.lookups += 1
        if not self.named:
            raise socket.gaierror(socket.EAI_AGAIN, "the resolver is down")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, 0)) for each in self.named]

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        loop.getaddrinfo, self.lookups = self.resolve, 0
        self.server = await loop.create_server(asyncio.Protocol, [A, B], self.port)
        self.tending = None
        return self

    async def __aexit__(self, *_):
        self.server.close()

    async def rename(self, *addresses):
        self.named, lookups = addresses, self.lookups
        self.tending = self.tending or asyncio.create_task(self.upstream.close_stale())
        while self.lookups < lookups + 2:
            await asyncio.sleep(0.005)

    async def request(self):
        connection = await self.upstream.connect()
        self.upstream.release(connection)
        return connection

    async def of_new_clients(self, count):
        return Counter([(await asyncio.create_task(self.request())).address for _ in range(count)])


def run(scenario, **config):
    async def main():
        async with Replicas(**config) as replicas, asyncio.timeout(30):
            await scenario(replicas)

    asyncio.run(main())


def test_a_connection_serves_one_client_and_closes_with_it():
    async def scenario(replicas):
        mine = await replicas.request()
        theirs = await asyncio.create_task(replicas.request())
        assert theirs is not mine and await replicas.request() is mine
        await asyncio.sleep(0)
        assert theirs.transport.is_closing()

    run(scenario)


def test_a_busy_connection_retires_at_its_age():
    async def scenario(replicas):
        first = await replicas.request()
        while await replicas.request() is first:
            await asyncio.sleep(0.005)
        assert first.transport.is_closing()

    run(scenario, upstream_max_age=0.05)


def test_a_name_is_followed_spread_over_and_outlasts_its_resolver():
    async def scenario(replicas):
        assert (await replicas.request()).address == A
        await replicas.rename(B)
        assert (await replicas.request()).address == B
        await replicas.rename(A, B)
        assert await replicas.of_new_clients(10) == {A: 5, B: 5}
        await replicas.rename()
        assert await replicas.of_new_clients(2) == {A: 1, B: 1}
        await replicas.rename(DEAD, B)
        assert await replicas.of_new_clients(4) == {B: 4}

    run(scenario)


def test_a_name_is_looked_up_at_once_when_no_address_accepts():
    async def scenario(replicas):
        replicas.named = []
        with pytest.raises(OSError, match=r"cannot resolve agent\.test: .*resolver is down"):
            await replicas.request()
        replicas.named = [DEAD]
        with contextlib.suppress(ConnectionRefusedError):
            await replicas.request()
        replicas.named = [B]
        assert (await replicas.request()).address == B

    run(scenario)
