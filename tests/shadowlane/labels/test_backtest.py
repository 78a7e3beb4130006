"""A backtest's pairs, judged and labelled."""

import json
import subprocess
import sys

import pytest

from dryrun.testing import ScriptedModel
from harness.service import Service
from tests.shadowlane.backtest.conftest import agents, project, running_agents  # noqa: F401
from tests.shadowlane.judge.judges import fair

pytestmark = pytest.mark.slow


def test_labels_at_the_hub_change_a_sent_backtests_verdict(project, processes):  # noqa: F811
    hub = Service(processes, name="orders").start("hub")
    project.configure().capture(120)
    sent = project.backtest("double", flags=["--label", "--report", "--hub", hub.url("hub")])
    key = "changed_effect:refund:amount"
    assert key in sent["candidates"][0]["labels_for"]
    place = {"backtest": sent["id"], "key": key}
    for _ in range(10):
        pair = hub.get("/v1/review/next", **place)
        paid = {s: sum(c["arguments"].get("amount", 0) for c in pair[s]["calls"]) for s in "ab"}
        label = {"id": pair["id"], "better": max(paid, key=paid.get)}
        hub.hub.post("/v1/review/labels", json=label).raise_for_status()
    verdict = hub.get(f"/v1/backtests/{sent['id']}")["candidates"][0]["verdict"]
    assert key not in [item["key"] for item in verdict["review"]]
    assert "Label them" in hub.hub.get(f"/backtests/{sent['id']}").text


def test_a_backtest_asks_the_judge_and_writes_the_worse_pairs_as_cases(project):  # noqa: F811
    with ScriptedModel(default=fair) as judge:
        project.configure(judge={"url": f"{judge.url}/v1", "model": "scripted"}).capture(60)
        flags = ["--candidate", project.agents("double"), "--label", "--cases", "cases", "--json"]
        command = [sys.executable, "-m", "shadowlane", "backtest", *flags]
        # The sides are drawn at random, so A is the primary in about half of the pairs.
        done = subprocess.run(
            command, cwd=project.folder, input="a\n" * 20, capture_output=True, text=True
        )
    assert done.returncode in (1, 3), done.stderr
    checks = json.loads(done.stdout)["candidates"][0]["checks"]
    assert [check["n"] > 0 for check in checks if check["name"] == "judge"] == [True]
    [file] = project.folder.rglob("labels.jsonl")
    labels = map(json.loads, file.read_text().splitlines())
    worse = {each["comparison"] for each in labels if each["candidate_is"] == "worse"}
    assert len([*project.folder.glob("cases/*.yaml")]) == len(worse)
