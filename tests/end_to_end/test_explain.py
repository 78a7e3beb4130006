"""What changed and `explain`, on a running service."""

import json

import pytest

from harness.processes import free_port, wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

APP = "harness.changed_agent:app"
HASTY = "the line 'Refund upset customers at once.'"
REQUESTS = 20


@pytest.fixture(scope="module")
def service(module_processes):
    data = str(module_processes.folder / "data")
    service = Service(module_processes, archive={}, data_dir=data, tools={"refund": "write"})
    service.env["SHADOWLANE_ARCHIVE_KEY"] = "7" * 64
    service.agents(APP, candidate={"FAULT": "prompt"}).start()
    for number in range(REQUESTS):
        service.client.post("/chat", json={"order": f"A-{number}"}).raise_for_status()
    service.settle(REQUESTS, 70)
    wait_for(lambda: not service.get("/v1/archive")["waiting"], 60, 0.2)
    service.key = service.get("/v1/findings")["findings"][0]["key"]
    return service


def explain(service, *flags, key=None):
    return service.cli("explain", key or service.key, "-c", str(service.config_path), *flags)


def other_candidate(service, fault):
    env = service.agent_env("candidate") | {"FAULT": fault, "SHADOWLANE_VERSION": fault}
    service.processes.asgi(APP, port := free_port(), env).wait_for_port(port)
    return "--candidate", f"http://127.0.0.1:{port}"


def test_what_changed_is_shown_redacted(service, tmp_path):
    checked = service.cli("check", "--html", str(tmp_path / "report.html")).stdout
    example = service.get("/v1/comparisons")["comparisons"][0]["id"]
    for shown in (checked, service.hub.get("/").text, (tmp_path / "report.html").read_text()):
        assert "What changed" in shown and "Refund upset customers at once" in shown
        assert "ann@example.com" not in shown
    assert len(service.get("/v1/changes")["changes"]) == 9
    assert "first model request that differs" in service.hub.get(f"/comparisons/{example}").text


def test_the_guilty_line_is_named_and_shown_on_the_finding(service):
    done = explain(service, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert [each["text"] for each in result["causes"]] == [HASTY]
    assert (len(result["cleared"]), result["untested"]) == (8, [])
    assert "Caused by the line" in service.hub.get("/findings", params={"key": service.key}).text


def test_a_fault_in_code_is_not_blamed_on_a_change(service):
    done = explain(service, *other_candidate(service, "code"))
    assert "The cause lies in code" in done.stdout, done.stdout + done.stderr


def test_an_agent_that_puts_nothing_back_gets_no_answer(service):
    done = explain(service, *other_candidate(service, "deaf"))
    assert (done.returncode, "Upgrade its `dryrun`" in done.stdout) == (3, True), done.stdout


def test_the_budget_holds_and_an_unknown_key_costs_nothing(service):
    result = json.loads(explain(service, "--json", "--budget", "30k").stdout)
    assert (result["outcome"], result["cleared"]) == ("undecided", [])
    assert 20_000 < result["tokens"] <= 30_000
    done = explain(service, key="extra:nothing")
    assert (done.returncode, service.key in done.stderr) == (2, True)
