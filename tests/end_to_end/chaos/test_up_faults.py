"""`shadowlane up` serves users whatever becomes of its log, its Valkey and its other roles."""

import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import sys
from collections import Counter

import httpx
import psutil
import pytest

from harness.processes import clean_environment, is_listening, wait_for
from tests.end_to_end.chaos.rig import Rig

pytestmark = pytest.mark.slow


@pytest.fixture
def rig(processes):
    rig = Rig(processes, data_dir=str(processes.folder / "data"))
    del rig.config["redis_url"]
    rig.config_path = rig.write_config()
    for side in ("primary", "candidate", "control"):
        rig.start_agent(side)
    rig.agent_processes["primary"].wait_for_port(rig.ports["primary"])
    return rig


def child(up, name):
    for each in psutil.Process(up.pid).children():
        with contextlib.suppress(psutil.Error):
            if name in each.cmdline() or name in each.name():
                return each
    return None


def has_compared(rig, count):
    with contextlib.suppress(httpx.HTTPError):
        return rig.ledger()["compared"] >= count
    return False


def assert_all_served_once(rig):
    assert rig.failures == []
    written = Counter(rig.writes_path.read_text().splitlines())
    assert written == Counter(f"primary {order}" for order in rig.served)


@pytest.mark.parametrize("fault", ["disk full", "reader dies", "reader stalls"])
def test_the_log_cannot_be_written(rig, fault):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    up = subprocess.Popen(
        [sys.executable, "-m", "shadowlane", "up", "-c", rig.config_path],
        stderr=os.open("/dev/full", os.O_WRONLY) if fault == "disk full" else writing,
        env=clean_environment(rig.env | {"SHADOWLANE_LOG_BUFFER_BYTES": "2000"}),
    )
    try:
        if fault == "reader dies":
            os.close(reading)
        wait_for(lambda: is_listening(rig.ports["gateway"]))
        with rig.load():
            wait_for(lambda: has_compared(rig, 100))  # their lines fill the pipe and the buffer
            for name in ("valkey", "jobs"):  # the gateway logs the one, and `up` both
                (killed := child(up, name)).kill()
                wait_for(lambda n=name, k=killed: child(up, n) not in (None, k))
            wait_for(lambda count=len(rig.served): has_compared(rig, count - 20))  # noqa: B008
        assert_all_served_once(rig)
        metrics = httpx.get(rig.url("admin") + "/metrics").text
        none_dropped = f'log_lines_dropped_total{{agent="{rig.config["name"]}"}} 0.0'
        assert fault == "reader stalls" or none_dropped not in metrics
    finally:
        up.terminate()
        assert up.wait(60) == 0


def test_damaged_files_and_a_taken_hub_port_keep_no_user_waiting(rig):
    files = rig.processes.folder / "data" / "appendonlydir"

    def up():
        return rig.role("up").wait_for_port(rig.ports["gateway"])

    running = up()
    with rig.load():
        wait_for(lambda: has_compared(rig, 40))
    assert running.stop() == 0
    [log] = files.glob("*.incr.aof")
    log.write_bytes(log.read_bytes() + bytes(100_000))  # as a power cut leaves it
    running = up()
    wait_for(lambda: has_compared(rig, 40))
    assert running.stop() == 0

    log.write_bytes(b"damage" + log.read_bytes())
    with socket.create_server(("127.0.0.1", rig.ports["hub"])) as taken:
        running = up()
        with rig.load():
            wait_for(lambda: "aside to start empty" in running.output)
            assert "hub.listen: cannot listen" in running.output
            taken.close()
            shutil.move(files, files.with_suffix(".damaged"))
            wait_for(lambda: has_compared(rig, 40))
    assert_all_served_once(rig)
    assert running.stop() == 0


def test_up_is_replaced_by_another_under_an_open_stream(rig):
    old, release = rig.role("up").wait_for_port(rig.ports["gateway"]), rig.processes.folder / "go"
    with rig.load():
        wait_for(lambda: has_compared(rig, 40))
        with rig.client.stream("POST", "/", json={"until": str(release)}) as stream:
            new = rig.role("up")
            wait_for(lambda: child(new, "valkey") and child(new, "hub"))
            assert [each.cmdline()[-3] for each in psutil.Process(old.pid).children()] == [
                "gateway"
            ]
            release.touch()
            assert stream.read().endswith(b'"done"}')
        assert old.popen.wait(60) == 0
    assert_all_served_once(rig)
    wait_for(lambda: has_compared(rig, 40))
    assert rig.settle(len(rig.served) + 1)["skipped"].keys() <= {"no_primary_run"}
    assert new.stop() == 0
