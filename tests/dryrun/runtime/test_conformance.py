import dataclasses
import re

import httpx
import pytest

from dryrun import conformance
from harness.processes import ROOT, Processes, free_port
from shadow_core.replay import PROTOCOL, Envelope, Handshake, WallStatus
from shadow_core.run import Call, Run, Turn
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


@pytest.mark.parametrize(
    ("field", "rule"),
    [
        ("protocol", "the handshake gives a protocol"),
        ("wall", "the handshake says whether"),
        ("offered", "a run tells what the model"),
        ("stopped_for", "a replay stops before a tool"),
        ("code", "the handshake and the run fingerprint"),
        ("process", "the handshake and the run fingerprint"),
        ("blocked", "a side effect outside any tool"),
    ],
)
def test_an_sdk_that_leaves_out_a_field_fails(urls, capsys, monkeypatch, field, rule):
    def without_it(reply, parse=httpx.Response.json):
        body = parse(reply)
        body.get("run", body).pop(field, None)
        return body

    monkeypatch.setattr(httpx.Response, "json", without_it)
    first, *others = conformance._CHECKS
    monkeypatch.setattr(conformance, "_CHECKS", [first, *(c for c in others if rule in c[1])])
    assert conformance.main([urls["shadow"]]) == 1
    assert f"FAILED  {rule}" in capsys.readouterr().out


def test_the_page_and_the_checks_keep_up_with_the_records():
    page = (ROOT / "docs/reference/protocol.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    records = Handshake, WallStatus, Envelope, Run, Turn, Call
    assert {field.name for each in records for field in dataclasses.fields(each)} - named == set()
    assert page.startswith(f"# The replay protocol, version {PROTOCOL}\n")
    assert conformance._PROTOCOL == PROTOCOL


def test_a_server_that_is_no_agent_is_asked_once(capsys):
    with Sink() as other:
        assert conformance.main([other.url]) == 1
    assert [method for method, *_ in other.requests] == ["GET"]
    assert "no x-shadowlane-mode header" in capsys.readouterr().out
