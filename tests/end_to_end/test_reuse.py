"""Reused turns and trials on a running service, and in a backtest of what it archived."""

import json

import pytest

from harness.processes import run_cli, wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

APP = "harness.desk_agent:app"
REQUESTS = 260


@pytest.fixture(scope="module")
def service(module_processes):
    data = str(module_processes.folder / "data")
    service = Service(
        module_processes,
        archive={},
        data_dir=data,
        mirror={"conversation": "json:order"},
        tools={"refund": "write"},
    )
    service.env["SHADOWLANE_ARCHIVE_KEY"] = "7" * 64
    service.agents(APP).start()
    for number in range(REQUESTS):
        service.client.post("/chat", json={"order": f"A-{number}"}).raise_for_status()
    service.settle(REQUESTS, 70)
    return service


def test_a_change_to_code_alone_is_judged_for_no_tokens(service):
    verdict = wait_for(lambda: (v := service.verdict())["conversations"] == REQUESTS and v, 60, 0.2)
    assert verdict["reused_turns"] == 2 * REQUESTS
    assert verdict["verdict"] != "fail"
    assert f"{verdict['reused_turns']} of the candidate's 520 turns" in service.cli("check").stdout
    for side in ("candidate", "control"):
        assert not service.metric("shadowlane_shadow_tokens_total", side=side)
    stored = service.comparisons()[0]["comparison"]
    assert [stored[side]["requests"] for side in ("primary", "candidate", "control")] == [None] * 3


def test_a_backtest_reuses_turns_and_then_needs_no_trials(service):
    def backtest(*flags):
        arguments = "backtest", "-c", service.config_path, "--json", "--all", *flags
        done = run_cli(*map(str, arguments), cwd=service.processes.folder, env=service.env)
        assert done.returncode in (0, 3), done.stderr
        return json.loads(done.stdout)["candidates"][0]

    once = wait_for(lambda: (found := backtest())["compared"] == REQUESTS and found, 90, 1)
    thrice = backtest("--trials", "3")
    assert once["reused_turns"] == 2 * REQUESTS
    assert once["spent"]["tokens"] == thrice["spent"]["tokens"] == 0
    assert thrice["conversations"] == REQUESTS
