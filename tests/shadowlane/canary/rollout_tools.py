"""Plays the files in deploy/ against a hub, by the documented rules of the tools that read them."""

import collections
import re

import httpx
import yaml

from harness.processes import ROOT

WORKFLOW = ROOT / "deploy/github/shadowlane-check.yml"
client = httpx.Client(timeout=60)


def argo(hub, token, version):
    """The phase in which an AnalysisRun ends, if the hub keeps giving the same answer."""
    spec = yaml.safe_load((ROOT / "deploy/argo/analysis-template.yaml").read_text())["spec"]
    arguments = {"hub": hub, "token": token, "candidate": version}
    assert {argument["name"] for argument in spec["args"]} == set(arguments)
    [metric] = spec["metrics"]
    assert metric["inconclusiveLimit"] <= metric["count"], "Argo refuses such a template"
    web = metric["provider"]["web"]

    def filled(text):
        return re.sub(r"{{\s*args\.(\w+)\s*}}", lambda found: arguments[found[1]], text)

    headers = {header["key"]: filled(header["value"]) for header in web["headers"]}
    response = client.get(filled(web["url"]), headers=headers)
    if not response.is_success:
        return "Error"
    result = response.json()[re.fullmatch(r"{\$\.(\w+)}", web["jsonPath"])[1]]

    def holds(condition):
        return re.fullmatch(r'result == "(\w+)"', metric[condition])[1] == result

    phase = "Successful" if holds("successCondition") else "Inconclusive"
    phase = "Failed" if holds("failureCondition") else phase
    seen = collections.Counter()
    for _ in range(metric["count"]):
        seen[phase] += 1
        if seen["Failed"] > metric["failureLimit"]:
            return "Failed"
        if seen["Inconclusive"] > metric["inconclusiveLimit"]:
            assert seen["Inconclusive"] > 1, "a first `wait` must not pause the rollout"
            return "Inconclusive"
        if seen["Successful"] >= metric["consecutiveSuccessLimit"]:
            return "Successful"
    # Before 1.8 there is no consecutiveSuccessLimit, and reaching `count` is success.
    return "Successful"


def flagger(hub, token, version):
    """The Canary's phase, and whether it got traffic. The order is that of Flagger's scheduler."""
    text = (ROOT / "deploy/flagger/canary.yaml").read_text()
    text = text.replace("${SHADOWLANE_TOKEN}", token).replace("${SHADOWLANE_VERSION}", version)
    canary = yaml.safe_load(text)
    payload = {
        "name": canary["metadata"]["name"],
        "namespace": "default",
        "phase": "Progressing",
        "checksum": "85d557f47b",
    }

    def answers(kind):
        for hook in canary["spec"]["analysis"]["webhooks"]:
            if hook["type"] == kind:
                body = payload | {"metadata": hook["metadata"]}
                yield client.post(hub + httpx.URL(hook["url"]).path, json=body).status_code <= 202

    if not all(answers("confirm-rollout")):
        return "Waiting", False
    if any(answers("rollback")) or not all(answers("pre-rollout")):
        return "Failed", False
    return "Succeeded" if all(answers("confirm-promotion")) else "WaitingPromotion", True


def github_scripts():
    """Those after the installation."""
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["verdict"]["steps"]
    return [step["run"] for step in steps if "run" in step and "pip install" not in step["run"]]
