"""The store and the jobs on real servers with TLS, a password and Sentinel."""

import asyncio
import time
from urllib.parse import quote

import psutil
import pytest
import redis
import trustme

from harness.processes import free_port, wait_for
from shadow_core.errors import ConfigError
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store, StoreError
from shadow_store.status import AgentStatus
from shadowlane.alerts.store import Alerts
from tests.shadowlane.alerts.rig import Inbox, config_of, receiver, settings
from tests.shadowlane.alerts.test_jobs import QUICK, start_jobs

PASSWORD = "p@ss/w#rd+?hunter2"
ENCODED = quote(PASSWORD, safe="")


class Servers:
    """Redis processes that take TLS only, and a client certificate, and a password."""

    def __init__(self, processes, binary):
        self.processes, self.binary, folder = processes, binary, processes.folder
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            folder / "own.pem"
        )
        self.files = {
            "ssl_ca_certs": str(folder / "ca.pem"),
            "ssl_certfile": str(folder / "own.pem"),
            "ssl_keyfile": str(folder / "own.pem"),
        }
        self.query = "&".join(f"{key}={path}" for key, path in self.files.items())
        self.running = {}

    def start(self, *lines, sentinel=False):
        port, folder = free_port(), self.processes.folder
        path = folder / f"{port}.conf"
        common = (
            *("port 0", f"tls-port {port}", "bind 127.0.0.1", "tls-replication yes"),
            *(f"tls-{name}-file {folder}/own.pem" for name in ("cert", "key")),
            *(f"tls-ca-cert-file {folder}/ca.pem", f'requirepass "{PASSWORD}"'),
        )
        data = (
            *(f'masterauth "{PASSWORD}"', 'save ""', f"dbfilename {port}.rdb"),
            "repl-diskless-sync-delay 0",
        )
        path.write_text("\n".join([*common, *(() if sentinel else data), *lines, ""]))
        options = ["--sentinel"] if sentinel else []
        self.running[port] = self.processes.start(self.binary, path, *options).wait_for_port(port)
        return port

    def client(self, port):
        return redis.Redis("127.0.0.1", port, password=PASSWORD, ssl=True, protocol=2, **self.files)

    def sentinel(self, master):
        return self.start(
            f"sentinel monitor main 127.0.0.1 {master} 1",
            f'sentinel auth-pass main "{PASSWORD}"',
            # Sentinel pings once a second, so with less it takes a healthy master for down.
            "sentinel down-after-milliseconds main 3000",
            "sentinel failover-timeout main 6000",
            sentinel=True,
        )

    def url(self, port):
        return f"rediss://:{ENCODED}@127.0.0.1:{port}/3?{self.query}"

    def sentinel_url(self, port):
        """The first sentinel that it names is down."""
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{port}"
        return (
            f"rediss+sentinel://:{ENCODED}@{hosts}/main/3?{self.query}&sentinel_password={ENCODED}"
        )


@pytest.fixture(scope="module")
def servers(module_processes, program):
    return Servers(module_processes, program("redis-server"))


@pytest.fixture(scope="module")
def master(servers):
    return servers.start()


@pytest.fixture(scope="module")
def sentinel(servers, master):
    return servers.sentinel(master)


async def publish(store, sequence):
    entry = Mirrored(f"run-{sequence}", time.time(), Request("POST", "/chat"), Response(200), 1)
    await store.backlog.publish("gateway", sequence, [entry], {})


@pytest.mark.parametrize("through_sentinel", [False, True])
async def test_the_store_works_over_tls_with_a_password(
    servers, master, sentinel, agent_name, through_sentinel
):
    url = servers.sentinel_url(sentinel) if through_sentinel else servers.url(master)
    async with Store(config_of(name=agent_name, redis_url=url)) as store:
        await store.backlog.ensure_group()
        await publish(store, 1)
        assert [entry.run_id for entry in await store.backlog.take("worker", 9, 0)] == ["run-1"]
    assert "db3" in servers.client(master).info("keyspace")


@pytest.mark.parametrize("through_sentinel", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "said"),
    [("hunter2", "hunter22", "password"), ("ssl_ca_certs=", "client_name=", "certificate")],
)
async def test_a_wrong_password_or_an_unknown_authority_is_explained_without_the_password(
    servers, master, sentinel, through_sentinel, before, after, said
):
    url = servers.sentinel_url(sentinel) if through_sentinel else servers.url(master)
    async with Store(config_of(redis_url=url.replace(before, after))) as store:
        with pytest.raises(StoreError, match=f"(?i){said}") as raised:
            await store.ping()
    assert "hunter2" not in str(raised.value)


async def test_closing_a_store_closes_its_connections_to_the_sentinels(servers, sentinel):
    def connections():
        own = psutil.Process().net_connections()
        return sum(bool(each.raddr) and each.raddr.port == sentinel for each in own)

    before = connections()
    async with Store(config_of(redis_url=servers.sentinel_url(sentinel))) as store:
        await store.ping()
        assert connections() == before + 1
    await asyncio.to_thread(wait_for, lambda: connections() <= before, 10)


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("redis://:hunter2/x@127.0.0.1", "percent-encode"),
        ("redis://:hunter2#x@127.0.0.1", "percent-encode"),
        ("redis+sentinel://:hunter2?x@127.0.0.1/main", "percent-encode"),
        ("redis://:hunter2@127.0.0.1?tls=true", "unknown option 'tls'"),
        ("redis+sentinel://127.0.0.1/main?sentinel_pasword=hunter2", "unknown option"),
        ("redis://127.0.0.1?ssl_cert_reqs=none", "needs TLS"),
        ("rediss://127.0.0.1?ssl_ca_certs=/no/ca.pem", "/no/ca.pem does not exist"),
        ("redis+sentinel://:hunter2@127.0.0.1", "name the service"),
    ],
)
def test_a_bad_url_is_refused_at_the_start(url, said):
    with pytest.raises(ConfigError, match=said) as raised:
        Store(config_of(redis_url=url))
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
async def test_the_store_and_the_jobs_follow_a_failover(processes, program):
    servers = Servers(processes, program("redis-server"))
    first = servers.start()
    second = servers.start(f"replicaof 127.0.0.1 {first}")
    wait_for(lambda: servers.client(second).info()["master_link_status"] == "up")
    sentinel = servers.sentinel(first)
    wait_for(lambda: servers.client(sentinel).sentinel_slaves("main"))
    url = servers.sentinel_url(sentinel)
    with Inbox() as inbox:
        hook = receiver("webhook", inbox.url)
        runner = start_jobs(processes, settings(hook, alerts=QUICK, redis_url=url))
        async with Store(config_of(redis_url=url)) as store:
            await publish(store, 1)
            while not (await Alerts(store.link).mailbox("webhook")).told:
                await asyncio.sleep(0.1)
            await publish(store, 2)
            assert await store.link.redis.wait(1, 4000) == 1

            servers.running[first].kill()
            inbox.replies = [(503, b"")]  # so that a scheduled retry is seen to work too
            while True:
                try:
                    await publish(store, 3)
                    break
                except StoreError:
                    await asyncio.sleep(0.1)
            assert (await store.backlog.ledger()).pending == 3
            await store.backlog.ensure_group()
            for entry in await store.backlog.take("worker", 9, 0):
                await store.backlog.skip(entry, "paused")
            await store.status.report("worker", 600, {"primary": AgentStatus(0)}, None)
        wait_for(lambda: len(inbox.alerts("resolved")) == 2)
        assert len(inbox.alerts("firing")) == 1
    assert runner.stop() == 0
    assert "hunter2" not in runner.output
