"""Whole rollouts, and what other rollout tools are told. One deployment serves, in order."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.processes import clean_environment, wait_for
from shadow_core.traffic import conversation_digest
from shadow_store import Store
from shadowlane.canary.store import Canary
from shadowlane.config import load_config
from tests.shadowlane.canary import rollout_tools
from tests.shadowlane.canary.conftest import TOKEN

pytestmark = pytest.mark.slow


def actions(deployment):
    status = deployment.canary()
    own = [t for t in status["transitions"] if t["rollout"] == status["rollout"]["id"]]
    return [(each["action"], each["stage"]) for each in reversed(own)]


def start_at(deployment, kind):
    async def skip_ahead():
        async with Store(load_config(deployment.config_path)) as store:
            canary = Canary(store.link)
            while (rollout := await canary.rollout()).current.kind != kind:
                await canary.move(rollout, *rollout.after("advance", time.time(), "", "", []))

    deployment.act("start", force=True).raise_for_status()
    asyncio.run(skip_ahead())


def start_live(deployment):
    """Straight to the first live stage."""
    start_at(deployment, "live")
    for admin in ("admin", "second_admin"):
        url = deployment.url(admin) + "/metrics"
        wait_for(lambda url=url: re.search(r"share_ratio\S+ 0.25", deployment.hub.get(url).text))


def kept_if(deployment, digest, *parts):
    """The conversation's example, once it has all of the parts."""
    kept = deployment.hub.get(f"/v1/examples/{digest}").text
    return kept if all(part in kept for part in parts) else None


def named_by(reason):
    return re.findall("[0-9a-f]{24}", reason)


def versions(deployment):
    return {response.json()["version"] for _ in range(20) for response in deployment.talk()}


def test_rollout_tools_hold_while_the_verdict_is_wait(deployment):
    assert rollout_tools.argo(deployment.url("hub"), TOKEN, "v2") == "Inconclusive"
    assert rollout_tools.flagger(deployment.url("hub"), TOKEN, "v2") == ("Waiting", False)


def test_start_is_refused_without_a_pass_and_force_is_logged(deployment):
    refused = deployment.cli("canary", "start")
    assert refused.returncode == 2
    assert "the verdict on v2 is wait" in refused.stderr
    assert deployment.canary()["rollout"] is None
    forced = deployment.cli("canary", "start", "--force", "--note", "[bold]urgent\x1b[0m")
    assert "v2 (forced): running at shadow" in forced.stdout
    assert "forced, although the verdict on v2 is wait" in forced.stdout
    assert "[bold]urgent\\x1b[0m" in forced.stdout
    assert "already" in deployment.act("start", force=True).json()["detail"]


def test_no_traffic_never_advances_a_stage(deployment):
    judged = set()

    def judged_thrice():
        judged.add((deployment.canary()["progress"] or {}).get("at"))
        return len(judged - {None}) >= 3

    wait_for(judged_thrice)
    assert deployment.canary()["progress"]["waiting_for"].startswith("traffic: 0 of 5")
    assert deployment.act("approve").status_code == 400
    for action, status in [("pause", "paused"), ("resume", "running"), ("pause", "paused")]:
        assert deployment.act(action).json()["rollout"]["status"] == status


def test_rollout_tools_promote_only_the_version_that_passed(deployment):
    deployment.wait_for_pass()
    hub = deployment.url("hub")
    assert rollout_tools.argo(hub, TOKEN, "v2") == "Successful"
    assert rollout_tools.argo(hub, TOKEN, "v3") == "Inconclusive"
    assert rollout_tools.argo(hub, "wrong", "v2") == "Error"
    assert rollout_tools.flagger(hub, TOKEN, "v2") == ("Succeeded", True)
    for token, version in [(TOKEN, "v3"), (TOKEN, ""), ("wrong", "v2"), ("", "v2")]:
        assert rollout_tools.flagger(hub, token, version) == ("Waiting", False)


def test_rollout_tools_do_not_promote_a_build_that_was_rolled_back(deployment):
    assert deployment.act("rollback").json()["rollout"]["status"] == "rolled_back"
    assert deployment.act("rollback").status_code == 200
    assert rollout_tools.argo(deployment.url("hub"), TOKEN, "v2") == "Failed"
    assert rollout_tools.flagger(deployment.url("hub"), TOKEN, "v2")[0] == "Failed"


def test_a_read_only_stage_serves_only_answers_that_changed_nothing(deployment):
    assert "v2 was rolled back (on request)" in deployment.act("start").json()["detail"]
    assert not deployment.act("start", force=True).json()["rollout"]["forced"]
    deployment.load_until(lambda: deployment.status() == "awaiting_approval")
    keys = (f"reader-{number}" for number in range(200))
    key = next(key for key in keys if deployment.ask(key).json()["shadow"])
    served = deployment.ask(key, who=True).json()
    assert served == {"version": "v2", "shadow": True, "user": "the user's"}
    assert deployment.ask(key, refund=True).json()["version"] == "v1"
    assert deployment.ask(key, remember=True).json()["version"] == "v1"
    secret = "k9Xw2mQ7vT4pLr8Zs1"
    headers = {"x-conversation-id": key, "authorization": secret}
    echoed = deployment.client.post("/chat", json={"order": "echo", "who": True}, headers=headers)
    assert echoed.json()["user"] == secret
    assert deployment.ask(key, background=True).json()["version"] == "v1"
    deployment.misbehave("candidate", "crashes")
    assert deployment.ask(key).json()["version"] == "v1"
    deployment.misbehave("candidate", "")
    results = {"served", "wrote", "unfinished", "error"}
    wait_for(lambda: {each["result"] for each in deployment.canary()["read_only"]} >= results)
    assert "the candidate gets 50% of conversations" in deployment.cli("canary", "status").stdout
    kept = wait_for(lambda: kept_if(deployment, conversation_digest(key), "echo"))
    assert secret not in kept


def test_a_good_canary_reaches_everyone_and_no_stage_is_taken_twice(deployment):
    deployment.act("approve", by="ann").raise_for_status()
    responses = deployment.load_until(lambda: deployment.status() != "running", rated=True)
    assert {response.status_code for response in responses} == {200}
    assert actions(deployment) == [
        ("start", "shadow"),
        ("advance", "read-only 50%"),
        ("await_approval", "read-only 50%"),
        ("approve", "25%"),
        ("advance", "50%"),
        ("advance", "100%"),
        ("finish", "100%"),
    ]
    evidence = {c["name"]: c for c in deployment.canary()["transitions"][0]["checks"]}
    assert evidence["tokens"]["canary"] == evidence["tokens"]["primary"] == 110
    assert evidence["write:refund"]["canary_count"] >= 25
    assert versions(deployment) == {"v2"}
    assert deployment.metric("shadowlane_canary_status", status="finished") == 1
    assert deployment.metric("shadowlane_canary_share_ratio") == 1
    deployment.assert_each_write_was_live_and_single()


def test_a_finished_rollout_blocks_the_next_until_it_is_ended(deployment):
    assert "still serves everyone" in deployment.act("start", force=True).json()["detail"]
    assert "rolled back at 100%" in deployment.cli("canary", "rollback").stdout
    wait_for(lambda: versions(deployment) == {"v1"})


def test_a_canary_that_refunds_too_often_is_rolled_back_with_its_evidence(deployment):
    deployment.misbehave("canary", "refunds")
    start_live(deployment)
    deployment.load_until(lambda: deployment.status() != "running")
    rollback = deployment.canary()["transitions"][0]
    assert (rollback["action"], rollback["by"]) == ("rollback", "")
    assert rollback["reason"].startswith("write:refund at ")
    assert "as in conversations" in rollback["reason"]
    assert {c["name"] for c in rollback["checks"] if c["state"] == "harm"} == {"write:refund"}
    wait_for(lambda: versions(deployment) == {"v1"})
    wait_for(lambda: rollback["reason"] in json.dumps(deployment.get("/v1/alerts")["firing"]))
    wait_for(lambda: kept_if(deployment, named_by(rollback["reason"])[0], "refund"))

    def exported():
        found = deployment.get("/v1/effects", side="canary")
        return sorted(each["arguments"]["order"] for each in found["effects"]), found["gaps"]

    rows = [line.split() for line in deployment.writes.read_text().splitlines()]
    made = sorted(order for _, version, order in rows if version == "v2")
    wait_for(lambda: exported() == (made, []))
    deployment.assert_each_write_was_live_and_single()


def test_a_canary_that_crashes_after_writing_trips_and_nothing_is_retried(deployment):
    deployment.misbehave("canary", "crashes")
    start_live(deployment)
    responses = deployment.load_until(lambda: deployment.status() != "running")
    rollback = deployment.canary()["transitions"][0]
    assert rollback["by"] == "gateway"
    assert rollback["reason"].startswith("a burst of failures")
    assert {response.status_code for response in responses} == {200, 500}
    assert "unknown" not in {check["state"] for check in rollback["checks"]}
    for digest in named_by(rollback["reason"]):
        kept = wait_for(lambda d=digest: kept_if(deployment, d, "/chat", "status 500", "look_up"))
        key = re.search(r'"x-conversation-id", ?"(\w+)"', kept)[1]
        assert conversation_digest(key) == digest
        assert "the user's" not in kept
    deployment.assert_each_write_was_live_and_single()
    deployment.misbehave("canary", "")


def test_poor_ratings_roll_a_paused_canary_back(deployment):
    def rate(**outcome):
        return deployment.hub.post("/v1/outcomes", json={"name": "rating"} | outcome)

    start_live(deployment)
    deployment.act("pause").raise_for_status()
    answers = {f"rater-{n}": deployment.ask(f"rater-{n}") for n in range(80)}
    for number, (key, response) in enumerate(answers.items()):
        run = response.headers["x-shadowlane-run"]
        outcome = {"value": 1 if response.json()["version"] == "v2" else 5}
        outcome |= {"run": run} if number % 2 else {"conversation": key}
        wait_for(
            lambda o=outcome: (
                rate(**o).json()["result"] == "counted" or deployment.status() != "paused"
            )
        )
        if number == 0:
            assert rate(run=run, value=3).json() == {"result": "duplicate"}
    assert rate(conversation="a stranger", value=3).json() == {"result": "not_judged"}
    assert "from 1 to 5" in rate(conversation="a", value=9).json()["detail"]
    assert "lists rating" in rate(conversation="a", value=1, name="nps").json()["detail"]
    assert rate(value=3).status_code == 422
    wait_for(lambda: deployment.status() == "rolled_back")
    assert deployment.canary()["rollout"]["reason"].startswith("outcome:rating at 25%: 1 on the")


def test_a_redeployed_canary_is_rolled_back_and_inherits_no_pass(deployment):
    port = deployment.ports["canary"]
    deployment.act("start", force=True).raise_for_status()
    deployment.deploy("canary", SHADOWLANE_VERSION="v3").wait_for_port(port)
    wait_for(lambda: deployment.status() == "rolled_back")
    assert "redeployed: it is v3" in deployment.canary()["rollout"]["reason"]
    assert "v2, not v3" in deployment.act("start").json()["detail"]
    deployment.act("start", force=True).raise_for_status()
    deployment.deploy("canary", SHADOWLANE_MODE="shadow").wait_for_port(port)
    wait_for(lambda: deployment.status() == "rolled_back")
    assert "in shadow mode" in deployment.act("start", force=True).json()["detail"]
    deployment.deploy("canary").wait_for_port(port)


def test_a_read_only_stage_pays_for_its_tokens_and_ends_at_a_late_write(deployment):
    def ask(key, **body):
        return deployment.ask(key, **body).json()["shadow"]

    def spent():
        return asyncio.run(state()).tokens_today

    async def state():
        async with Store(load_config(deployment.config_path)) as store:
            return await store.status.read()

    start_at(deployment, "read_only")
    key = wait_for(lambda: ask(key := f"late-{next(deployment.orders)}") and key)
    before = spent()
    assert all(ask(key) for _ in range(30))
    wait_for(lambda: spent() >= before + 30 * 110)
    deployment.misbehave("candidate", "saves late")
    ask(key, late=True)
    wait_for(lambda: deployment.status() == "rolled_back")
    reason = deployment.canary()["rollout"]["reason"]
    assert "may tell of writes that never happened" in reason
    assert conversation_digest(key) in named_by(reason)
    wait_for(lambda: "after its response" in deployment.act("start").json()["detail"])
    start_at(deployment, "read_only")
    assert not any(ask(f"later-{number}") for number in range(20))
    wait_for(lambda: deployment.status() == "rolled_back")
    assert "None of its answers was served" in deployment.canary()["rollout"]["reason"]
    deployment.deploy("candidate").wait_for_port(deployment.ports["candidate"])


def test_rollout_tools_roll_back_on_fail(deployment):
    deployment.misbehave("candidate", "refunds")
    deployment.hub.post("/v1/reset").raise_for_status()
    deployment.load_until(lambda: deployment.verdict()["verdict"] == "fail")
    assert rollout_tools.argo(deployment.url("hub"), TOKEN, "v2") == "Failed"
    assert rollout_tools.flagger(deployment.url("hub"), TOKEN, "v2") == ("Failed", False)
    assert rollout_tools.flagger(deployment.url("hub"), TOKEN, "v3") == ("Waiting", False)


def test_the_github_job_posts_the_report_and_then_fails(deployment, tmp_path):
    gh = tmp_path / "gh"
    gh.write_text('#!/bin/sh\necho "$@" > gh-arguments\n')
    gh.chmod(0o755)
    env = deployment.env | {
        "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath]),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "CANDIDATE": "v2",
        "WAIT": "1s",
        "PULL_REQUEST": "7",
    }
    statuses = []
    for script in rollout_tools.github_scripts():
        if (tmp_path / "output").exists():
            env["STATUS"] = (tmp_path / "output").read_text().strip().removeprefix("status=")
        step = subprocess.run(
            ["bash", "-e", "-c", script], env=clean_environment(env), cwd=tmp_path
        )
        statuses.append(step.returncode)
    assert statuses == [0, 0, 1]
    assert "refund" in (tmp_path / "summary").read_text()
    assert (tmp_path / "gh-arguments").read_text() == "pr comment 7 --body-file report.md\n"


def test_the_github_workflow_is_valid(program):
    subprocess.run([program("actionlint"), rollout_tools.WORKFLOW], check=True)


def test_the_primary_takes_over_once_it_runs_the_new_version(deployment):
    deployment.misbehave("candidate", "")
    start_live(deployment)
    deployment.load_until(lambda: deployment.status() == "finished", rated=True)
    deployment.deploy("primary", SHADOWLANE_VERSION="v2")
    wait_for(lambda: deployment.status() == "handed_over")
    deployment.agent_processes["canary"].kill()
    assert versions(deployment) == {"v2"}
    assert deployment.canary()["share"] == 0
