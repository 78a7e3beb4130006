"""Reused turns under whole frameworks, with a scripted model that stores its responses."""

import asyncio
import json
import re

import httpx
import pytest

import dryrun
from dryrun.testing import Reply, ScriptedModel
from tests.dryrun.models.test_reuse import reused, run_of


@pytest.fixture(scope="module")
def model():
    def draw(prompt):
        is_answered = "function_call_output" in json.dumps(prompt.body)
        return Reply("done") if is_answered else Reply(calls=[("look_up", {"order": "A"})])

    dryrun.instrument()
    with ScriptedModel(default=draw) as scripted:
        yield scripted


@dryrun.read
def look_up(order: str) -> str:
    """Finds an order."""
    return "late"


def with_agents_sdk(url):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    async def work():
        async with AsyncOpenAI(base_url=url, api_key="scripted") as client:
            tools = [function_tool(look_up)]
            agent = Agent("desk", model=OpenAIResponsesModel("m", client), tools=tools)
            config = RunConfig(tracing_disabled=True)
            done = await Runner.run(agent, "hi", run_config=config, auto_previous_response_id=True)
        return done.final_output, repr(done.raw_responses)

    return asyncio.run(work())


def with_langgraph(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model="m", base_url=url, api_key="scripted", use_previous_response_id=True)
    messages = create_agent(chat, [look_up]).invoke({"messages": [("user", "hi")]})["messages"]
    return messages[-1].text, repr(messages)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [with_agents_sdk, with_langgraph])
def test_a_framework_that_chains_responses_sees_no_real_id(model, agent):
    primary, (_, real) = run_of(lambda: agent(f"{model.url}/v1"))
    calls, ids = model.calls, set(re.findall(r"'(resp_\w+)'", real))
    run, (answer, given) = run_of(lambda: agent(f"{model.url}/v1"), primary)
    assert (answer, reused(run), model.calls, len(ids)) == ("done", [True, True], calls, 2)
    assert not ids & set(re.findall(r"resp_\w+", given))


def test_a_response_does_not_name_the_real_one_that_it_went_on_from():
    def provider(request):
        earlier = json.loads(request.content).get("previous_response_id")
        made = {"id": "resp_two" if earlier else "resp_one", "previous_response_id": earlier}
        return httpx.Response(200, json=made | {"status": "completed", "output": []})

    def work():
        url, body = "http://127.0.0.1:9/v1/responses", {"model": "m", "input": "a"}
        with httpx.Client(transport=httpx.MockTransport(provider)) as client:
            first = client.post(url, json=body).json()
            return first, client.post(url, json=body | {"previous_response_id": first["id"]}).json()

    dryrun.instrument()
    run, (first, second) = run_of(work, run_of(work)[0])
    assert reused(run) == [True, True]
    assert second["previous_response_id"] == first["id"] != "resp_one"
