"""`shadowlane init` and `shadowlane up`, with the embedded Valkey."""

import os
import signal
import socket

import httpx
import psutil
import pytest

from harness.processes import run_cli, wait_for
from shadowlane.config import load_config
from tests.end_to_end.conftest import AGENT, RefundService


@pytest.mark.slow
def test_up_restarts_a_role_drains_on_sigterm_and_keeps_its_evidence(processes):
    service = RefundService(processes, redis_url="", control=False).agents(AGENT)

    def up():
        process = service.role("up")
        for port in ("gateway", "hub", "primary", "candidate"):
            process.wait_for_port(service.ports[port])
        return process

    supervisor = up()
    children = psutil.Process(supervisor.pid).children()
    [worker] = [child for child in children if "worker" in child.cmdline()]
    os.kill(worker.pid, signal.SIGKILL)
    service.chat()
    assert service.settled()["compared"] == 1
    assert supervisor.stop() == 0
    assert [child for child in children if child.is_running()] == []
    for role in ("gateway", "worker", "jobs", "hub"):
        assert f'"event": "stopped", "role": "{role}"' in supervisor.output

    supervisor = up()
    wait_for(lambda: httpx.get(service.url("hub") + "/readyz").is_success)
    assert service.verdict()["compared"] == 1
    assert supervisor.stop() == 0


@pytest.mark.slow
def test_up_names_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        agents = "primary: {url: 'http://127.0.0.1:1'}\ncandidate: {url: 'http://127.0.0.1:1'}"
        (tmp_path / "c.yaml").write_text(f"name: a\n{agents}\ngateway: {{listen: '{listen}'}}")
        result = run_cli("up", "-c", "c.yaml", cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: gateway.listen: cannot listen on {listen}")


def test_init_writes_a_config_that_loads_and_never_overwrites_one(tmp_path):
    path = tmp_path / "shadowlane.yaml"
    assert run_cli("init", "--control", "http://127.0.0.1:7", cwd=tmp_path).returncode == 0
    config = load_config(path)
    assert (config.gate.min_duration, config.control.url) == (86400, "http://127.0.0.1:7")

    path.write_text(edited := path.read_text() + "# mine\n")
    assert run_cli("init", cwd=tmp_path).returncode == 2
    assert path.read_text() == edited


def test_init_moves_every_listener_with_one_flag(tmp_path):
    assert run_cli("init", "--port", "7000", cwd=tmp_path).returncode == 0
    config = load_config(path := tmp_path / "shadowlane.yaml")
    listeners = config.gateway.listen, config.gateway.admin_listen, config.hub.listen
    assert listeners == ("127.0.0.1:7000", "127.0.0.1:7001", "127.0.0.1:7010")
    assert "SHADOWLANE_HUB=http://127.0.0.1:7010" in path.read_text()


@pytest.mark.slow
def test_the_hub_refuses_to_listen_off_loopback_without_a_token(tmp_path):
    agents = "primary: {url: 'http://127.0.0.1:1'}\ncandidate: {url: 'http://127.0.0.1:1'}"
    (tmp_path / "c.yaml").write_text(f"name: a\n{agents}\nhub: {{listen: '0.0.0.0:0'}}")
    result = run_cli("hub", "-c", "c.yaml", cwd=tmp_path)
    assert (result.returncode, "set SHADOWLANE_TOKEN" in result.stderr) == (2, True)
