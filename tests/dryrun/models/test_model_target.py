import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from pydantic import ValidationError

from dryrun.testing import Reply
from harness.processes import free_port
from shadow_core.replay import MODE_HEADER, Envelope
from shadow_core.traffic import Mirrored, Request, Response
from shadow_worker._model_target import model_targets
from shadow_worker.agent_target import client_session
from shadow_worker.targets import NotReady, Skip
from shadowlane.config import Config
from tests.shadow_core.test_parsers import body_of

CHAT = {"model": "old", "messages": [{"role": "user", "content": "hi"}]}
NOWHERE = "http://127.0.0.1:1"


def request(body=CHAT, target="/v1/chat/completions", headers=()):
    return Request("POST", target, list(headers), json.dumps(body).encode())


def config(primary=None, **candidate):
    sides = {
        "primary": {"url": NOWHERE} | (primary or {}),
        "candidate": {"url": NOWHERE} | candidate,
    }
    return Config(name="a", kind="model", **sides)


@pytest.fixture
async def targets(model):
    async with client_session() as session:
        yield lambda primary=None, **candidate: model_targets(
            config(primary, **{"url": model.url} | candidate), session
        )


async def replay(target, sent=None, **options):
    return (await target.replay(Envelope("r", sent or request(), **options))).run


@pytest.mark.parametrize(
    ("sent", "response", "reason"),
    [
        (request(), Response(401), "refused_by_primary"),
        (request(), Response(503), "primary_failed"),
        (request(), Response(200, [], b'{"sent": true}'), "unreadable_response"),
        (request(CHAT | {"model": "mini"}), Response(200), "other_model"),
        (request(target="/v1/files/../chat/completions"), Response(200), "not_a_turn"),
        (request(target="/v1/files;/chat/completions"), Response(200), "not_a_turn"),
        (request(target="/v1/files%2F/chat/completions"), Response(200), "not_a_turn"),
        (request(headers=[("content-encoding", "gzip")]), Response(200), "unreadable_request"),
    ],
)
async def test_what_cannot_be_compared_is_skipped_with_a_reason(targets, sent, response, reason):
    with pytest.raises(Skip, match=reason):
        await targets({"model": "old"}).primary.run_of(Mirrored("r", 0, sent, response, 1))


async def test_offered_tools_are_listed_so_that_an_unused_write_is_waited_for(targets):
    sides = targets()
    sent = request(CHAT | {"tools": [{"type": "function", "function": {"name": "refund"}}]})
    response = Response(200, [], body_of("openai-chat", Reply("hi"), stream=False))
    await sides.primary.run_of(Mirrored("r", 0, sent, response, 1))
    assert list((await sides.candidate.handshake()).tools) == ["refund"]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply("no such model", status=404), "status"),
        (Reply("hello", truncate="body"), "crash"),
        (Reply("late", delay=30), "timeout"),
    ],
)
async def test_a_candidate_that_does_not_answer_has_erred(model, targets, reply, kind):
    model.then(reply)
    run = await replay(targets().candidate, deadline=0.5 if kind == "timeout" else 60)
    assert run.error.kind == kind


async def test_a_call_with_broken_arguments_is_invalid(model, targets):
    model.then(Reply(calls=[("refund", {"order": "A"})], truncate="output"))
    assert [call.outcome for call in (await replay(targets().candidate)).calls] == ["invalid"]


async def test_a_rate_limit_is_retried_and_then_skipped(model, targets):
    model.then(Reply(status=429), "at last", *[Reply(status=429)] * 3)
    assert (await replay(targets().candidate)).answer == "at last"
    with pytest.raises(Skip, match="rate_limited"):
        await replay(targets().candidate)


async def test_a_refused_key_stops_replays_and_names_the_fix(model, targets):
    model.then(Reply(status=401))
    candidate = targets().candidate
    for attempt in (replay(candidate), candidate.handshake()):
        with pytest.raises(NotReady, match=r"candidate\.headers"):
            await attempt


async def test_an_unreachable_candidate_is_not_ready(targets):
    with pytest.raises(NotReady, match="unreachable"):
        await targets(url=f"http://127.0.0.1:{free_port()}").candidate.handshake()


async def test_an_agent_is_never_taken_for_a_model(targets):
    methods = []

    async def agent(sent):
        methods.append(sent.method)
        return web.Response(headers={MODE_HEADER: "live"})

    app = web.Application()
    app.router.add_route("*", "/{any:.*}", agent)
    async with Server(app) as server:
        with pytest.raises(NotReady, match="is an agent"):
            await replay(targets(url=str(server.make_url(""))).candidate)
    assert methods == ["GET"]


async def test_parameters_are_merged_and_usage_is_asked_for(model, targets):
    model.then("hi")
    candidate = targets(parameters={"temperature": None, "reasoning_effort": "low"}).candidate
    run = await replay(candidate, request(CHAT | {"temperature": 0, "stream": True, "store": True}))
    assert run.tokens > 0
    assert model.prompts[-1].body == CHAT | {
        "reasoning_effort": "low",
        "stream": True,
        "stream_options": {"include_usage": True},
        "store": False,
    }


async def test_a_hosted_tool_that_the_config_adds_must_be_allowed_too(model, targets):
    model.then("hi")
    added = {"tools": [{"type": "mcp", "server_label": "crm"}]}
    with pytest.raises(Skip, match="hosted_tool"):
        await replay(targets(parameters=added).candidate)
    assert (
        await replay(targets(parameters=added, hosted_tools="mcp:crm").candidate)
    ).answer == "hi"


async def test_the_primarys_host_gets_its_headers_but_no_idempotency_key(model, targets):
    model.then("hi")
    sides = targets({"url": model.url, "headers": {"X-Key": "k\n"}})
    sent = request(headers=[("openai-project", "p"), ("idempotency-key", "1")])
    await replay(sides.candidate, sent)
    headers = model.prompts[-1].headers
    assert (headers["x-key"], headers["openai-project"]) == ("k", "p")
    assert "idempotency-key" not in headers


async def test_another_host_gets_no_header_that_names_the_client(model, targets):
    model.then("hi")
    sent = request(headers=[("authorization", "Bearer kept"), ("anthropic-version", "1")])
    await replay(targets().candidate, sent)
    assert {"authorization", "anthropic-version"} & set(model.prompts[-1].headers) == {
        "anthropic-version"
    }


async def test_azures_deployment_is_the_model(model, targets):
    model.then("hi")
    sent = request(target="/openai/deployments/old/chat/completions?api-version=1")
    assert (await replay(targets(model="new").candidate, sent)).turns[0].model == "new"


async def test_another_prompt_is_another_build(targets):
    one, two = [
        await targets(system_prompt=text, version="v").candidate.handshake() for text in "ab"
    ]
    assert one.build != two.build


def test_a_key_that_would_be_ignored_is_refused():
    with pytest.raises(ValidationError, match="belongs under `candidate`"):
        config({"system_prompt": "x"})
    with pytest.raises(ValidationError, match="is for `kind: model`"):
        Config(name="a", primary={"url": NOWHERE}, candidate={"url": NOWHERE, "model": "m"})


def test_a_version_that_yaml_took_for_a_decimal_is_refused():
    with pytest.raises(ValidationError, match="quotes"):
        config(version=2.10)


async def test_a_server_that_refuses_stream_options_is_asked_without_them_from_then_on(
    model, targets
):
    def strict(prompt):
        return Reply("extra inputs", status=422) if "stream_options" in prompt.body else "hi"

    model.then(strict, strict, strict)
    candidate = targets().candidate
    for _ in range(2):
        run = await replay(candidate, request(CHAT | {"stream": True}))
        assert (run.error, run.answer) == (None, "hi")
    assert ["stream_options" in each.body for each in model.prompts[-3:]] == [True, False, False]


async def test_a_wrong_gemini_key_is_no_evidence_against_the_model(targets):
    async def refuse(_):
        return web.json_response(
            {"error": {"details": [{"reason": "API_KEY_INVALID"}]}}, status=400
        )

    app = web.Application()
    app.router.add_post("/{path:.*}", refuse)
    async with Server(app) as server:
        with pytest.raises(NotReady, match="refused the API key"):
            await replay(targets(url=str(server.make_url(""))).candidate)
