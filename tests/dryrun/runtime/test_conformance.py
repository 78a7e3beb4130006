import pytest

from dryrun import conformance
from harness.processes import Processes, free_port
from tests.dryrun.runtime.support import Sink

CARELESS = """
import dryrun
dryrun.write = dryrun.read
from examples.conformance_app import app
"""


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("conformance")) as processes:
        (processes.folder / "careless.py").write_text(CARELESS)
        agents = {
            "shadow": ("examples.conformance_app:app", {"SHADOWLANE_MODE": "shadow"}),
            "live": ("examples.conformance_app:app", {"SHADOWLANE_TOKEN": "secret"}),
            "careless": ("careless:app", {"SHADOWLANE_MODE": "shadow"}),
        }
        ports = {name: free_port() for name in agents}
        started = {
            name: processes.asgi(app, ports[name], env) for name, (app, env) in agents.items()
        }
        for name, process in started.items():
            process.wait_for_port(ports[name])
        yield {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}


def test_the_middleware_conforms(urls, capsys):
    assert conformance.main([urls["shadow"], "--all"]) == 0, capsys.readouterr().out


def test_a_live_agent_gets_only_the_checks_that_change_nothing(urls, capsys, monkeypatch):
    monkeypatch.setenv("SHADOWLANE_TOKEN", "secret")
    assert conformance.main([urls["live"]]) == 0
    assert "ok      a live process refuses a replay" in capsys.readouterr().out
    assert conformance.main([urls["live"], "--all"]) == 1


def test_an_sdk_that_runs_a_write_fails(urls, capsys):
    assert conformance.main([urls["careless"]]) == 1
    assert "FAILED  a write never runs" in capsys.readouterr().out


def test_a_server_that_is_no_agent_is_asked_once(capsys):
    with Sink() as other:
        assert conformance.main([other.url]) == 1
    assert [method for method, *_ in other.requests] == ["GET"]
    assert "no x-shadowlane-mode header" in capsys.readouterr().out
