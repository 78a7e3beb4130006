"""`explain` in model mode, on a finding of a backtest, which no hub has."""

import json

import pytest
import yaml

from dryrun.testing import Reply, ScriptedModel
from harness.processes import free_port, run_cli, wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]


def reply_to(prompt):
    is_wrong = prompt.body["model"] == "cheap" and "generous" in prompt.system
    calls = [("refund", {"amount": 2000 if is_wrong else 20})]
    return Reply("", calls=calls, input_tokens=100, output_tokens=10)


def test_a_model_and_a_line_that_only_harm_together(processes):
    with ScriptedModel(default=reply_to) as model:
        service = Service(processes, control=False, kind="model", archive={"flush_every": 0.1})
        del service.config["candidate"]
        service.config |= {"primary": {"url": model.url}, "data_dir": str(processes.folder)}
        service.config_path = service.write_config()
        key = {"SHADOWLANE_ARCHIVE_KEY": "a key for this test"}
        service.env |= key
        service.start()
        for number in range(12):
            messages = [{"role": "user", "content": f"A-{number}"}]
            body = {"model": "usual", "messages": messages, "tools": TOOLS}
            service.client.post("/v1/chat/completions", json=body).raise_for_status()
        wait_for(lambda: service.get("/v1/archive")["written"] == 12, every=0.2)
        candidate = {"url": model.url, "model": "cheap", "system_prompt": "Smile.\nBe generous."}
        candidate["parameters"] = {"temperature": 1}
        offline = {"candidate": candidate, "hub": {"listen": f"127.0.0.1:{free_port()}"}}
        (processes.folder / "shadowlane.yaml").write_text(yaml.safe_dump(service.config | offline))

        def printed(*arguments):
            done = run_cli(*arguments, "--json", cwd=processes.folder, env=key)
            assert done.stdout, done.stderr
            return json.loads(done.stdout)

        (tested,) = printed("backtest")["candidates"]
        assert len(tested["changes"]) == 4
        result = printed("explain", tested["findings"][0]["key"])
    assert [each["after"] for each in result["causes"]] == ["cheap", "Be generous."]
    assert "only together" in result["summary"][0]
    assert [each["after"] for each in result["cleared"]] == ["1", "Smile."]
