"""Faults in the users' own path: the primary, its name, the wire, and the gateway's restart."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from harness.processes import wait_for
from harness.redis_cluster import RedisCluster
from tests.end_to_end.chaos.rig import AGENT, Rig, peak_megabytes

pytestmark = pytest.mark.slow


def post(rig, body):
    """As another user, on a connection of its own."""
    return httpx.post(rig.url("gateway"), json=body, timeout=120, verify=False)


def test_one_users_crash_fails_no_other_users_request(rig):
    with rig.load():
        for _ in range(30):
            for when, status in (("before", 500), ("after", 200)):
                assert post(rig, {"raises": when}).status_code == status
                assert post(rig, {}).status_code == 200
                rig.others += 2
    assert rig.verify("the primary raises")["skipped"].keys() == {"primary_crashed"}


def test_the_gateway_restarts_on_its_own_ports_under_an_open_stream(rig):
    release, stop, connected = rig.processes.folder / "release", threading.Event(), []

    def connect_often():
        while not stop.wait(0.005) and len(connected) < 10_000:
            with socket.create_connection(("127.0.0.1", rig.ports["admin"])):
                connected.append(socket.create_connection(("127.0.0.1", rig.ports["gateway"])))
                connected[-1].close()

    with ThreadPoolExecutor() as pool, rig.load():
        first, probe = rig.roles["gateway"], pool.submit(connect_often)
        try:
            with rig.client.stream("POST", "/", json={"until": str(release)}) as stream:
                rig.others += 1
                first.popen.terminate()  # the old one is signalled first
                second = rig.role("gateway")
                wait_for(lambda: '"replaced"' in first.output)
                rig.role("gateway")  # or not at all
                assert second.popen.wait(60) == 0
                assert first.popen.poll() is None
                release.touch()
                assert stream.read().endswith(b'"done"}')
        finally:
            stop.set()
        assert first.popen.wait(60) == 0
        probe.result()
    assert rig.verify("gateway restarted in place")["skipped"] == {}


# A test cannot edit /etc/hosts, so the gateway's resolver is scripted: it reads a file.
WITH_A_HOSTS_FILE = """
import socket, sys, uvloop
from shadowlane.config import load_config
from shadowlane.roles import run_gateway
async def getaddrinfo(loop, host, port, **_):
    return [(socket.AF_INET, 1, 6, "", (each, 0)) for each in open(sys.argv[2]).read().split()]
uvloop.Loop.getaddrinfo = getaddrinfo
run_gateway(load_config(sys.argv[1]))
"""


def test_the_primarys_name_moves(rig):
    hosts, port = rig.processes.folder / "hosts", rig.ports["primary"]
    old = rig.agent_processes["primary"]
    options = ("--host", "127.0.0.2", "--port", port, "--log-level", "warning")
    env = rig.agent_env("primary") | {"SIDE": "primary"}
    new = rig.processes.python("-m", "uvicorn", AGENT, *options, env=env)

    def name(addresses):
        hosts.with_suffix(".new").write_text(addresses)
        hosts.with_suffix(".new").replace(hosts)

    def is_busy(process):  # with several of the gateway's connections, not the worker's one
        connections = psutil.Process(process.pid).net_connections()
        return sum(bool(each.raddr) and each.laddr.port == port for each in connections) > 1

    name("127.0.0.1")
    quick = {"resolve_every": 0.1, "upstream_max_age": 0.5}
    config = rig.write_config(primary={"url": f"http://agent.test:{port}"}, gateway=quick)
    replaced = rig.roles["gateway"]
    rig.roles["gateway"] = rig.processes.python("-c", WITH_A_HOSTS_FILE, config, hosts)
    assert replaced.popen.wait(60) == 0
    with rig.load():
        name("127.0.0.3 127.0.0.2 127.0.0.1")  # nothing listens on the first
        wait_for(lambda: is_busy(old) and is_busy(new))
        name("127.0.0.2")
        wait_for(lambda: not is_busy(old))
    assert rig.verify("the primary's name moves")["skipped"] == {}


def test_open_requests_hold_more_than_the_queue(make_rig):
    rig = make_rig(mirror={"queue_bytes": "4MiB"})
    release = rig.processes.folder / "release"
    with rig.load():
        body = {"megabytes": 1, "until": str(release)}
        with ThreadPoolExecutor(12) as pool:
            slow = [pool.submit(post, rig, body) for _ in range(12)]
            metrics = rig.url("admin") + "/metrics"
            wait_for(lambda: _captured(httpx.get(metrics).text) > 12 * 2**20)
            rig.serve_more()
            release.touch()
        assert {each.result().status_code for each in slow} == {200}
        rig.others += 12
    skipped = rig.verify("open requests past queue_bytes")["skipped"]
    # Only while those twelve are being written to Redis is the queue really full.
    assert skipped.keys() <= {"queue_full"} and skipped.get("queue_full", 0) < 40


def _captured(metrics):
    lines = (line for line in metrics.splitlines() if line.startswith("shadowlane_gateway_capt"))
    return float(next(lines).split()[-1])


def test_odd_clients(rig):
    chunked = (
        b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
    )
    last = b"POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n%b\r\n{}"
    twice = b"Content-Length: 2\r\n" * 2
    address = ("127.0.0.1", rig.ports["gateway"])

    def send(raw):
        with socket.create_connection(address, 60) as client, client.makefile("rb") as replies:
            client.sendall(raw)
            return replies.read()

    with rig.load():
        for _ in range(10):
            assert send(chunked + last % twice).count(b"200 OK") == 2
            rig.others += 2
            assert send(last % b"Host: b\r\n").startswith(b"HTTP/1.1 400")
            assert send(b"GET / HTTP/1.1\r\n\r\n").startswith(b"HTTP/1.1 400")
            with socket.create_connection(address, 60) as client, pytest.raises(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(client, server_hostname="a")
    assert rig.verify("pipelining, odd heads, TLS")["skipped"] == {}


def test_large_results_while_the_hub_is_down(make_rig):
    rig = make_rig({"SHADOWLANE_MAX_QUEUED_BYTES": str(16 * 2**20)}, worker={"run_wait": 1})
    primary = rig.agent_processes["primary"]
    with rig.load():
        before = peak_megabytes(primary)
        rig.roles["hub"].kill()
        for _ in range(50):  # of 500 KB each as JSON, and 4 MB as objects
            assert post(rig, {"rows": 9000}).status_code == 200
            rig.others += 1
        assert peak_megabytes(primary) - before < 50
        rig.role("hub").wait_for_port(rig.ports["hub"])
    assert rig.verify("hub down, 500 KB results")["skipped"].keys() <= {"no_primary_run"}


def test_a_cluster_reshards_and_fails_over(processes, program):
    cluster, rig = RedisCluster(processes, program("redis-server")), Rig(processes)
    name = rig.config["name"]
    # The node that the roles are given is first no owner, then the owner, and then dead.
    seed = cluster.other_than(cluster.owner(name))
    replica = cluster.add_replica(seed)
    rig.config["redis_url"] = f"redis://127.0.0.1:{seed}"
    rig.config_path = rig.write_config()
    jobs = rig.role("jobs")
    rig.start_all()
    wait_for(lambda: '"started"' in jobs.output)
    with rig.load():
        cluster.move_slot(name, halfway=rig.serve_more)
    assert rig.verify("cluster resharded")["skipped"] == {}
    assert cluster.owner(name) == seed
    with rig.load():
        cluster.nodes[seed].kill()
        wait_for(lambda: cluster.owner(name) == replica)
    # Replication is asynchronous, so the last batch may be lost.
    assert rig.verify("cluster's master killed", forgotten=20)["compared"] > 80
    wait_for(lambda: cluster.ask(replica, "CLIENT", "LIST").count(b"cmd=blmove") >= 2)  # rq waits
    assert "Traceback" not in rig.roles["jobs"].output
