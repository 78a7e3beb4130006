"""Which endpoints a shadow process may ask, and what it may not make a provider do."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import requests

import dryrun
from dryrun.integrations.models._scripted_ports import is_scripted
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording
from dryrun.testing import ScriptedModel
from shadow_core.model_endpoints import base_url, is_model_endpoint
from shadow_core.replay import Envelope
from shadow_core.traffic import Request

BODY = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Refund me"}]}


@pytest.fixture
def other_agent():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.asked.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"choices": [{"message": {"content": "Refunded."}}]}')

        def log_message(self, *_):
            pass

    dryrun.instrument()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/agent/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def shadow(monkeypatch):
    monkeypatch.setitem(vars(process), "shadow", True)


def replay(url, *listed, client=httpx, path="/chat/completions", headers=None, **changes):
    envelope = Envelope("1", Request("POST", "/"), model_endpoints=list(listed))
    with recording(Recorder("1", envelope)) as recorder:
        try:
            client.post(url + path, json=BODY | changes, headers=headers)
        except dryrun.SideEffectBlocked as error:
            return recorder.close(), str(error)
    return recorder.close(), ""


@pytest.mark.parametrize("client", [httpx, requests])
def test_an_unlisted_endpoint_is_stopped_until_it_is_listed(other_agent, shadow, client):
    url = other_agent.url
    for listed in ([], [url + "0"], [url.replace("agent", "model")]):
        run, error = replay(url, *listed, client=client)
        assert f'model_endpoints: ["{url}"]' in error
        assert (len(run.blocked), run.turns, other_agent.asked) == (1, [], [])
    run, _ = replay(url, url + "/", client=client)
    assert (run.blocked, run.turns[0].text) == ([], "Refunded.")


def test_the_primary_reports_it_unless_it_is_inside_a_write(other_agent):
    run, _ = replay(other_agent.url)
    assert (run.unlisted_models, len(run.turns)) == ([other_agent.url], 1)

    @dryrun.write
    def ask_the_refund_agent():
        httpx.post(other_agent.url + "/chat/completions", json=BODY)

    with recording(Recorder("1")) as recorder:
        ask_the_refund_agent()
    assert (recorder.close().unlisted_models, len(other_agent.asked)) == ([], 2)


def test_a_scripted_model_needs_no_listing_while_its_process_lives():
    code = "from dryrun.testing import ScriptedModel as M; print(M().url, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        port = int(child.stdout.readline().rpartition(b":")[2])
        assert is_scripted(port)
        child.kill()
    assert not is_scripted(port)


@pytest.mark.parametrize(
    ("url", "is_model"),
    [
        ("https://api.openai.com/v1/responses", True),
        ("https://eu.api.openai.com/v1/responses", True),
        ("https://shop.openai.azure.com/openai/deployments/a/chat/completions", True),
        ("https://us-east5-aiplatform.googleapis.com/v1/projects/p/models/m:rawPredict", True),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse", True),
        ("https://shop.services.ai.azure.com/api/projects/p/applications/a/responses", False),
        ("https://api.openai.com.example.com/v1/responses", False),
        ("https://example.com/api.openai.com/v1/responses", False),
        ("http://localhost:11434/api/chat", False),
        ("http://LLM:80/v1/chat/completions", True),
        ("http://llm/v1/../agent/chat/completions", False),
    ],
)
def test_known_providers_and_listed_bases_are_models(url, is_model):
    assert is_model_endpoint(url, ["http://llm/v1"]) is is_model
    assert ".." in url or is_model_endpoint(url, [base_url(url)])


def test_a_replay_bills_no_customer(shadow):
    dryrun.instrument()
    with ScriptedModel(default="Hi") as model:
        for name, change in {
            "billing_policy": {"billing_policy": {"bill_to": "user_profile"}},
            "storage_routing": {"storage_routing": {"routing_key": "acme"}},
            "stripe-customer-id": {"headers": {"Stripe-Customer-ID": "cus_1"}},
        }.items():
            run, _ = replay(model.url, path="/v1/messages", **change)
            assert ([each.target for each in run.blocked], model.calls) == ([name], 0)
        run, _ = replay(model.url, path="/v1/messages", billing_policy={"bill_to": "self"})
        assert (run.blocked, model.calls) == ([], 1)


@pytest.mark.parametrize("client", [httpx, requests])
def test_a_replay_s_completion_is_not_stored_among_production_s(other_agent, shadow, client):
    run, _ = replay(
        other_agent.url, other_agent.url, client=client, store=True, metadata={"a": "b"}
    )
    assert other_agent.asked == [BODY | {"store": False}]
    assert run.requests.setups[0].parameters["store"] is True
