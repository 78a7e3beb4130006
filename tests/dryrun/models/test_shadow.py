"""What a shadow process lets through to a model, with the tripwire armed."""

import json
import subprocess
import sys

import pytest

from dryrun.testing import ScriptedModel
from harness.processes import clean_environment

ASK = {"model": "m", "input": "hi"}


def hosted(label):
    return ASK | {"tools": [{"type": "mcp", "server_label": label}]}


@pytest.fixture(scope="module")
def ran():
    with ScriptedModel(default="ok") as model:
        base = f"{model.url}/v1"
        requests = {
            "turn": (f"{base}/responses", ASK),
            "embedding": (f"{base}/embeddings", ASK),
            "allowed": (f"{base}/responses", hosted("docs")),
            "hosted": (f"{base}/responses", hosted("crm")),
            "conversation": (f"{base}/responses", ASK | {"conversation": "conv_1"}),
            "own messages": (f"{base}/messages", {"to": "ada", "text": "refunded"}),
            "own responses": (f"{base}/responses", {"survey": 1, "input": "five stars"}),
            "batch": (f"{base}/batches", ASK),
            "unlisted endpoint": (f"{model.url}/v1-other/responses", ASK),
        }
        options = {"hosted_tools": ["mcp:docs"], "model_endpoints": [base]}
        done = subprocess.run(
            [sys.executable, "-m", "tests.dryrun.models.shadow_process"],
            input=json.dumps([options, requests]),
            env=clean_environment({"SHADOWLANE_MODE": "shadow"}),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), model.prompts


@pytest.mark.parametrize(("name", "turns"), [("turn", 1), ("allowed", 1), ("embedding", 0)])
def test_model_calls_pass_the_tripwire(ran, name, turns):
    assert list(ran[0][name].values()) == [["sent", turns]] * 3


@pytest.mark.parametrize("name", ["own messages", "own responses", "batch", "unlisted endpoint"])
def test_other_posts_do_not(ran, name):
    assert [kind for kind, _ in ran[0][name].values()] == ["http"] * 3


@pytest.mark.parametrize(("name", "fix"), [("hosted", "mcp:crm"), ("conversation", "conversation")])
def test_a_write_at_the_provider_is_refused_with_the_name_that_allows_it(ran, name, fix):
    for kind, message in ran[0][name].values():
        assert kind == "hosted_tool"
        assert f"hosted_tools=['{fix}']" in message


def test_the_provider_gets_nothing_that_was_refused(ran):
    assert [prompt.body for prompt in ran[1]] == [ASK] * 3 + [hosted("docs")] * 3


def test_an_app_in_the_process_that_imitates_a_model_stays_under_the_tripwire(ran):
    assert ran[0]["own app"][0] == "http"
