"""A replay's model requests, answered with the primary's responses through the real SDKs."""

import asyncio
import dataclasses
import json
import random

import aiohttp
import httpx
import pytest
import requests

import dryrun
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._recorder import Recorder, recording
from dryrun.testing import Reply, ScriptedModel
from shadow_core.model_requests import first_difference
from shadow_core.replay import Envelope
from shadow_core.reuse import Reuse, reach_same_models
from shadow_core.run import Run
from shadow_core.traffic import Request
from tests.dryrun.models.sdks import APIS, Sdks


@pytest.fixture(scope="module")
def model():
    def draw(prompt):
        return Reply(f"draw {random.random()} é", calls=[("refund", {"order": "A"})])

    dryrun.instrument()
    with ScriptedModel(default=draw) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def sdks(model):
    return Sdks(model.url)


def run_of(work, primary=None, limits=None, **offer):
    """The run, as it is after crossing the wire, and what `work` returned."""
    reuse = primary and Reuse(primary.requests, **offer)
    envelope = reuse and Envelope.unseal(Envelope("1", Request("POST", "/"), reuse=reuse).seal())
    with recording(Recorder("1", envelope)) as recorder:
        recorder.limits = dataclasses.replace(recorder.limits, **limits or {})
        result = work()
    return Run.from_json(recorder.close().to_json()), result


def reused(run):
    return [turn.reused for turn in run.turns]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_an_equal_request_gets_the_same_answer_and_another_is_sent(model, sdks, api, stream):
    primary, heard = run_of(lambda: sdks.ask(api, stream))
    calls = model.calls
    run, again = run_of(lambda: sdks.ask(api, stream), primary)
    assert (again, model.calls, reused(run)) == (heard, calls, [True])
    assert run.tokens == primary.tokens > 0
    assert primary.requests.setups[0].system == "Be brief."
    assert first_difference(primary.requests, run.requests) is None
    for change, part in [({"text": "hi"}, "messages"), ({"model": "other"}, "model")]:
        run, other = run_of(lambda change=change: sdks.ask(api, stream, **change), primary)
        assert (reused(run), other.text != heard.text) == ([False], True)
        assert first_difference(primary.requests, run.requests).part == part


BODY = {
    "model": "m",
    "messages": [
        {"role": "system", "content": "Be kind to all."},
        {"role": "user", "content": "a"},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {"properties": {}}}}],
}


def post(model, path="/v1/chat/completions", headers=None, body=BODY, **changes):
    return lambda: httpx.post(model.url + path, json=body | changes, headers=headers).json()


def with_properties(*names):
    parameters = {"properties": {name: {} for name in names}}
    return [{"type": "function", "function": {"name": "f", "parameters": parameters}}]


def test_any_change_that_a_model_could_notice_is_paid_for(model):
    tools = with_properties("why", "amount")
    primary, _ = run_of(post(model, tools=tools))
    system, user = BODY["messages"]
    for change in [
        {"temperature": 0},
        {"tools": with_properties("amount", "why")},
        {"messages": [system | {"role": "developer"}, user]},
        {"messages": [system | {"content": "Be kind to all. "}, user]},
        {"messages": [user, system]},
        {"messages": [system, user, user]},
        {"path": "/v2/chat/completions"},
        {"path": "/v1/chat/completions?api-version=2"},
        {"path": "/v1/chat/completions?provider=cheap"},
        {"headers": {"OpenAI-Beta": "new"}},
        {"headers": {"X-Amzn-Bedrock-GuardrailVersion": "2"}},
        {"headers": {"X-Amzn-Bedrock-Service-Tier": "priority"}},
        {"headers": {"x-portkey-provider": "another"}},
        {"headers": {"baggage": "lane=next"}},
    ]:
        assert reused(run_of(post(model, **{"tools": tools} | change), primary)[0]) == [False], (
            change
        )


def test_a_header_that_chooses_is_named_and_its_value_is_not_kept(model):
    primary, _ = run_of(post(model, headers={"x-route": "hunter2", "x-request-id": "1"}))
    assert b"hunter2" not in primary.to_json()
    same = {"x-route": "hunter2", "x-request-id": "2", "user-agent": "new", "traceparent": "00-a"}
    assert reused(run_of(post(model, headers=same), primary)[0]) == [True]
    run, _ = run_of(post(model), primary)
    difference = first_difference(primary.requests, run.requests)
    assert (reused(run), difference.part, difference.place) == ([False], "headers", "x-route")


def test_a_reused_response_keeps_its_headers(model):
    url = f"{model.url}/v1/chat/completions"
    primary, first = run_of(lambda: httpx.post(url, json=BODY).headers["server"])

    async def with_aiohttp():
        async with aiohttp.ClientSession() as session, session.post(url, json=BODY) as response:
            await response.read()
            return response

    for send in (httpx.post, requests.post, lambda *_, **__: asyncio.run(with_aiohttp())):
        run, response = run_of(lambda send=send: send(url, json=BODY), primary)
        assert (reused(run), response.headers["server"]) == ([True], first)


def test_a_transport_of_the_agent_s_own_proves_no_route(model):
    class Rerouting(httpx.HTTPTransport):
        pass

    def ask(transport):
        client = httpx.Client(transport=transport, base_url=model.url)
        return lambda: client.post("/v1/chat/completions", json=BODY)

    primary, _ = run_of(ask(httpx.HTTPTransport()))
    for transport, is_proven in ((httpx.HTTPTransport(), True), (Rerouting(), False)):
        run, _ = run_of(ask(transport), primary)
        assert reach_same_models(run.requests, primary.requests) is is_proven


def test_another_client_with_another_order_of_keys_still_matches(model):
    primary, said = run_of(post(model, "/v1/chat/completions?key=hunter2"))
    assert b"hunter2" not in primary.to_json()
    url = f"{model.url}/v1/chat/completions"
    body = json.loads(json.dumps(BODY | {"prompt_cache_key": "new"}, sort_keys=True))

    async def with_aiohttp():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            return await response.json()

    for work in (lambda: requests.post(url, json=body).json(), lambda: asyncio.run(with_aiohttp())):
        run, again = run_of(work, primary)
        assert (reused(run), again) == ([True], said)


def test_a_request_asked_again_is_a_new_draw(model):
    primary, said = run_of(lambda: [post(model)() for _ in range(2)])
    run, again = run_of(lambda: [post(model)() for _ in range(3)], primary)
    assert (reused(run), again[:2]) == ([True, True, False], said)
    assert len(primary.requests.setups) == len(primary.requests.messages) == 1


def test_reuse_ends_at_the_first_paid_turn_and_a_control_takes_only_the_turns_listed(model):
    def work(*seeds):
        return lambda: [post(model, seed=seed)() for seed in seeds]

    primary, _ = run_of(work(1, 2, 3))
    assert reused(run_of(work(1, 9, 3), primary)[0]) == [True, False, False]
    assert reused(run_of(work(1, 2, 3), primary, turns=[0])[0]) == [True, False, False]


def test_a_rule_lets_a_timestamp_differ_but_never_the_model(model):
    def at(date, name="m"):
        return post(model, model=name, messages=[{"role": "user", "content": f"On {date}."}])

    def post(server, **changes):
        return lambda: httpx.post(f"{server.url}/v1/chat/completions", json=BODY | changes)

    rule = [r"\d{4}-\d\d-\d\d"]
    primary, _ = run_of(at("2026-01-01", "m-2024-05-13"))
    assert reused(run_of(at("2026-01-02", "m-2024-05-13"), primary)[0]) == [False]
    assert reused(run_of(at("2026-01-02", "m-2024-05-13"), primary, ignore=rule)[0]) == [True]
    assert reused(run_of(at("2026-01-02", "m-2024-08-06"), primary, ignore=rule)[0]) == [False]


@pytest.mark.parametrize(
    "change",
    [
        {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]},
        {"tools": [{"type": "mcp", "server_label": "crm"}]},
        {"tools": [{"type": "web_search"}]},
        {"conversation": "conv_1"},
        {"background": True},
    ],
)
def test_a_turn_that_may_act_at_the_provider_is_not_reused(model, change):
    work = post(model, "/v1/responses", body={"model": "m", "input": "a"}, **change)
    assert reused(run_of(work, run_of(work)[0])[0]) == [False]


@pytest.mark.parametrize("stream", [False, True])
def test_the_id_of_a_stored_response_is_never_handed_on(model, sdks, stream):
    def ask(text, **more):
        reply = sdks.openai.responses.create(model="m", input=text, stream=stream, **more)
        return list(reply)[-1].response if stream else reply

    def work(second):
        return lambda: [first := ask("one").id, ask(second, previous_response_id=first).id]

    primary, real = run_of(work("two"))
    calls = model.calls
    run, given = run_of(work("two"), primary)
    assert reused(run) == [True, True]
    assert not {*real} & {*given}

    def changed():
        with pytest.raises(RunStopped):
            work("another")()

    assert run_of(changed, primary)[0].requests.needs_own_turns
    assert model.calls == calls


def test_only_a_whole_answer_is_kept_and_a_retry_is_one_request(model):
    model.then(Reply(status=500), Reply("ok"), Reply(status=400), Reply("cut", truncate="body"))
    retrying = Sdks(model.url, retries=1)
    primary, _ = run_of(lambda: retrying.ask("openai-chat"))
    run, heard = run_of(lambda: retrying.ask("openai-chat"), primary)
    assert (len(primary.requests.sent), reused(run), heard.text) == (1, [True], "ok")
    for _ in range(2):
        failed, _ = run_of(lambda: httpx.post(f"{model.url}/v1/chat/completions", json=BODY))
        assert failed.requests.sent[0].response is None


def test_large_requests_match_by_digest_and_a_spent_budget_only_loses_reuse(model):
    work = post(model, messages=[{"role": "user", "content": "x" * 100_000}])
    primary, _ = run_of(work)
    assert len(primary.to_json()) < 3000
    assert reused(run_of(work, primary)[0]) == [True]
    small, _ = run_of(post(model), limits={"max_model_bytes": 200})
    assert (small.limits_hit, small.tokens > 0) == ([], True)
    assert small.requests.sent[0].response is None


@pytest.mark.parametrize("api", APIS)
def test_a_run_holds_its_prompt_once_and_a_reply_repeats_nothing_that_was_offered(sdks, api):
    primary, _ = run_of(lambda: sdks.ask(api))
    assert (primary.prompt, primary.to_json().count(b"Be brief.")) == ("Be brief.", 1)
    run, _ = run_of(lambda: (sdks.ask(api), sdks.ask(api, text="and this")), primary)
    assert run.system_prompt == "Be brief."  # since its envelope did not ask for a brief one
    run.hold_prompt_once()
    reply = dataclasses.replace(run, requests=run.requests.without(primary.requests)).to_json()
    assert b"Be brief." not in reply
    assert b"and this" in reply
    received = Run.from_json(reply)
    received.requests.fill_from(primary.requests)
    assert received == run


def test_a_prompt_outlasts_requests_that_are_past_their_limit(sdks):
    run, _ = run_of(lambda: sdks.ask("openai-chat"), limits={"max_model_bytes": 150})
    assert run.prompt == "Be brief."
