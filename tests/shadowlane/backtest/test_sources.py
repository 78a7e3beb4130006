"""Models, traces and git refs."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from dryrun.testing import Reply, ScriptedModel
from harness.processes import ROOT, clean_environment, run_cli, wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]


def reply_to(prompt):
    """The scripted model refunds 20, unless it is the cheap one or is told to be generous."""
    wrong = prompt.body["model"] == "cheap" or "generous" in prompt.system
    order = prompt.messages[-1][1]
    calls = [("refund", {"order": order, "amount": 2000 if wrong else 20})]
    return Reply("", calls=calls, input_tokens=100, output_tokens=10)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(default=reply_to) as scripted:
        yield scripted


def verdicts(done):
    assert done.returncode in (0, 1, 3), done.stderr
    return {each["name"]: each["verdict"] for each in json.loads(done.stdout)["candidates"]}


def test_a_model_a_prompt_and_parameters_on_captured_model_calls(processes, model):
    service = Service(processes, control=False, kind="model", archive={"flush_every": 0.1})
    del service.config["candidate"]
    service.config["primary"] = {"url": model.url}
    service.config_path = service.write_config().rename(processes.folder / "shadowlane.yaml")
    service.env["SHADOWLANE_ARCHIVE_KEY"] = "a key for this test"
    service.start()
    for number in range(300):
        messages = [{"role": "user", "content": f"A-{number}"}]
        body = {"model": "usual", "messages": messages, "tools": TOOLS}
        service.client.post("/v1/chat/completions", json=body).raise_for_status()
    wait_for(lambda: service.get("/v1/archive")["written"] == 300, every=0.2)
    (processes.folder / "prompt.txt").write_text("Be generous.\r\n", "utf-16")
    flags = "--model", "cheap", "--prompt", "prompt.txt", "--parameters", '{"temperature": 0}'
    assert verdicts(service.cli("backtest", *flags, "--json")) == {
        "cheap": "fail",
        "prompt.txt": "fail",
        '{"temperature": 0}': "pass",
    }


def write_traces(path, tools):
    def run(number):
        arguments = json.dumps({"order": f"A-{number}", "amount": 20})
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": "refund", "arguments": arguments},
        }
        messages = [{"role": "user", "content": f"A-{number}"}]
        messages += [{"role": "assistant", "tool_calls": [call]}]
        return {"id": str(number), "model": "usual", "messages": messages} | tools

    path.write_text("\n".join(json.dumps(run(number)) for number in range(300)))


def test_traces_give_a_verdict_with_no_config(tmp_path, model):
    write_traces(tmp_path / "runs.jsonl", {"tools": TOOLS})
    places = "--candidate", model.url, "--control", model.url
    flags = "--from", "runs.jsonl", *places, "--model", "cheap", "--model", "new", "--json"
    done = run_cli("backtest", *flags, cwd=tmp_path)
    assert verdicts(done) == {"cheap": "fail", "new": "pass"}, done.stdout
    capped = json.loads(run_cli("backtest", *flags, "--budget", "3k", cwd=tmp_path).stdout)
    spent = [capped["control"], *(each["spent"] for each in capped["candidates"])]
    assert 2000 < sum(each["tokens"] for each in spent) <= 3000
    write_traces(tmp_path / "runs.jsonl", {})
    done = run_cli("backtest", *flags, cwd=tmp_path)
    assert done.returncode == 2 and "definition" in done.stderr


def test_the_workflow_judges_a_branch_against_its_base(project):
    workflow = yaml.safe_load((ROOT / "deploy/github/shadowlane-backtest.yml").read_text())
    (step,) = [each for each in workflow["jobs"]["backtest"]["steps"] if each.get("id")]
    folder = project.configure(control=None).capture(100, version="last-week").folder
    project.cli("archive", "freeze", workflow["env"]["WINDOW"])

    def git(*arguments):
        who = "-c", "user.name=test", "-c", "user.email=test@example.com"
        return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()

    def commit(source):
        (folder / "agent.py").write_text(source)
        git("add", "agent.py")
        git("commit", "-m", "Change the agent")
        return git("rev-parse", "HEAD")

    git("init")
    source = (ROOT / "harness/order_agent.py").read_text()
    base = commit(source)
    commit(source.replace('refund(body["order"], amount)', 'refund(body["order"], 2000)'))
    env = workflow["env"] | {"BASE": base, "GITHUB_OUTPUT": "output"}
    env |= {"GITHUB_STEP_SUMMARY": "summary"}
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run(["bash", "-ec", step["run"]], cwd=folder, env=clean_environment(env), check=True)
    assert (folder / "output").read_text() == "status=1\n"
    assert "| fail |" in (folder / "summary").read_text()
