"""A class that is declared as a store, and whose method runs the agent."""

import httpx
import pytest

import dryrun
from dryrun.integrations import _installer, _libraries
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording

TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {}}}]


@pytest.mark.parametrize(("tools", "counted"), [(TOOLS, 1), ([], 0)], ids=["agent", "summary"])
def test_the_primary_names_a_save_that_runs_the_agent(monkeypatch, caplog, tools, counted):
    monkeypatch.setattr(process, "tools", {})
    process.reset()
    _installer.install(_libraries.MODEL_CLIENTS)
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={})))

    @dryrun.state.store
    class Service:
        def chat(self, text):
            body = {"model": "m", "messages": [{"role": "user", "content": text}], "tools": tools}
            return client.post("http://127.0.0.1/v1/chat/completions", json=body).status_code

    with recording(Recorder("primary")) as recorder:
        assert Service().chat("hello") == 200
    assert process.counters["agent_turns_inside_a_save"] == counted
    assert ("Service.chat runs the agent" in caplog.text) == bool(counted)
    assert not recorder.close().turns
    process.reset()
