"""The hooks, under the providers' real SDKs, in a live process."""

import asyncio
import contextlib
import gzip
import zlib

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import pytest
import zstandard
from google import genai

from dryrun.integrations import _installer, _libraries, models
from dryrun.integrations.models._exchange import settings
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording
from dryrun.testing import Reply
from harness.processes import free_port
from shadow_core.replay import Envelope
from shadow_core.traffic import Request
from shadow_core.wire import TurnReader, read_turn
from tests.dryrun.models.sdks import APIS
from tests.shadow_core.test_parsers import body_of

every_api = pytest.mark.parametrize("api", APIS)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True])
both_clients = pytest.mark.parametrize("library", [httpx, httpx2])

COUNTS = {"input_tokens": 90, "output_tokens": 20, "cached_tokens": 30, "reasoning_tokens": 5}
REPLY = Reply(
    "On it now.", calls=[("refund", {"order": "A"}), ("refund", {"order": "B"})], **COUNTS
)
CHAT = {"model": "some-model", "messages": [{"role": "user", "content": "hi"}]}
MOCKED = "http://127.0.0.1/v1/chat/completions"


@pytest.fixture(scope="module", autouse=True)
def hooks(sdks):
    """After `sdks`, so these are all clients that were created first."""
    process.reset()
    _installer.install(_libraries.MODEL_CLIENTS)


@contextlib.contextmanager
def turns(envelope=None):
    with recording(Recorder("run", envelope)) as recorder:
        yield recorder.run.turns


def assert_is_the_reply(turn):
    assert (turn.text, turn.error, turn.cut_short) == (REPLY.text, None, False)
    assert [(call.tool, call.arguments) for call in turn.asked] == REPLY.calls
    assert {name: getattr(turn, name) for name in COUNTS} == COUNTS


def mocked(library, chunks, headers=None):
    class Stream(library.SyncByteStream):
        def __iter__(self):
            yield from chunks

    transport = library.MockTransport(
        lambda _: library.Response(200, headers=headers, stream=Stream())
    )
    return library.Client(transport=transport)


@every_api
@plain_and_streamed
def test_a_model_call_is_one_turn(model, sdks, api, stream):
    model.then(REPLY)
    with recording(Recorder("run")) as recorder:
        heard = sdks.ask(api, stream)
    (turn,) = recorder.run.turns
    assert_is_the_reply(turn)
    assert (turn.model, turn.provider, turn.api) == ("some-model", "127.0.0.1", api)
    assert (turn.seconds > 0, turn.raw) == (True, None)
    assert (recorder.run.system_prompt, heard.calls) == ("Be brief.", REPLY.calls)


@plain_and_streamed
async def test_googles_async_client_is_recorded_over_aiohttp(model, sdks, stream):
    model.then(REPLY)
    client, request = sdks.gemini.aio, {"model": "m", "contents": "hi"}
    with turns() as recorded:
        if stream:
            assert [chunk async for chunk in await client.models.generate_content_stream(**request)]
        else:
            await client.models.generate_content(**request)
    await client.aclose()
    assert client._api_client._use_aiohttp()
    assert_is_the_reply(*recorded)


@pytest.mark.parametrize("how", ["__aiter__", "iter_any", "iter_chunks"])
async def test_aiohttp_is_recorded_however_the_body_is_read(model, how):
    model.then(REPLY)
    body = CHAT | {"stream": True, "stream_options": {"include_usage": True}}
    with turns() as recorded:
        async with aiohttp.ClientSession(model.url) as session:
            response = await session.post("/v1/chat/completions", json=body)
            assert [piece async for piece in getattr(response.content, how)()]
    assert_is_the_reply(*recorded)


async def test_concurrent_async_streams_each_land_in_their_own_run(model):
    model.when(r"^number \d+$", lambda prompt: Reply(f"{prompt.user} it is", pace=0.005))

    async def ask(client, number):
        said = [{"role": "user", "content": f"number {number}"}]
        with turns() as recorded:
            events = await client.messages.create(
                model="m", max_tokens=9, messages=said, stream=True
            )
        async for _ in events:  # outside the run's context, as in a framework's background task
            pass
        return [turn.text for turn in recorded]

    async with anthropic.AsyncAnthropic(base_url=model.url, api_key="key") as client:
        texts = await asyncio.gather(*(ask(client, number) for number in range(40)))
    assert texts == [[f"number {number} it is"] for number in range(40)]


def test_azures_paths_are_recorded(model):
    model.then(REPLY)
    client = openai.AzureOpenAI(azure_endpoint=model.url, api_key="key", api_version="1")
    with turns() as recorded:
        client.chat.completions.create(**CHAT)
    assert_is_the_reply(*recorded)


def test_vertex_ais_and_bedrocks_paths_are_recorded(model):
    model.then(REPLY, REPLY, REPLY)
    google = genai.Client(vertexai=True, api_key="key", http_options={"base_url": model.url})
    vertex = anthropic.AnthropicVertex(
        region="global", project_id="p", access_token="key", base_url=model.url
    )
    bedrock = anthropic.AnthropicBedrock(api_key="key", aws_region="us-east-1", base_url=model.url)
    said = {"messages": CHAT["messages"], "max_tokens": 9}
    with turns() as recorded:
        google.models.generate_content(model="gemini", contents="hi")
        vertex.messages.create(model="claude@1", **said)
        bedrock.messages.create(model="us.anthropic.claude-v1:0", **said)
    assert [turn.model for turn in recorded] == ["gemini", "claude@1", "us.anthropic.claude-v1:0"]
    assert [turn.tokens for turn in recorded] == [110] * 3


@both_clients
def test_each_chunk_reaches_the_agent_before_the_next_is_read(library):
    events = body_of("openai-chat", REPLY, stream=True).splitlines(keepends=True)
    received = []

    def chunks():
        for number, event in enumerate(events):
            assert received == events[:number]
            yield event

    with (
        turns() as recorded,
        mocked(library, chunks()).stream("POST", MOCKED, json=CHAT) as response,
    ):
        for chunk in response.iter_raw():
            received.append(chunk)
    assert received == events
    assert response.elapsed.total_seconds() > 0
    assert_is_the_reply(*recorded)


@both_clients
@plain_and_streamed
@pytest.mark.parametrize(
    ("coding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress)],
)
def test_a_compressed_response_is_recorded(library, stream, coding, compress):
    packed = compress(body_of("openai-chat", REPLY, stream))
    chunks = [packed[start : start + 50] for start in range(0, len(packed), 50)]
    with (
        turns() as recorded,
        mocked(library, chunks, {"content-encoding": coding}).stream(
            "POST", MOCKED, json=CHAT
        ) as r,
    ):
        assert b"".join(r.iter_raw()) == packed
    assert_is_the_reply(*recorded)


def test_an_sdks_retries_are_one_turn(model, sdks):
    model.then(Reply(status=429), Reply(status=503), REPLY, "again")
    client = sdks.openai.with_options(max_retries=2)
    with turns() as recorded:
        client.chat.completions.create(**CHAT)
        client.chat.completions.create(**CHAT)
    assert_is_the_reply(recorded[0])
    assert [turn.retries for turn in recorded] == [2, 0]


def test_an_agent_that_retries_forever_meets_the_turn_cap(model, sdks):
    model.when("^forever$", Reply("busy", status=429))
    with turns(Envelope("run", Request("POST", "/"), max_turns=1)) as recorded:
        for _ in range(11):
            with pytest.raises(openai.RateLimitError):
                sdks.ask("openai-chat", text="forever")
        with pytest.raises(RunStopped):
            sdks.ask("openai-chat", text="forever")
    assert [turn.error for turn in recorded] == ["HTTP 429: busy"]


def test_a_stream_closed_early_keeps_its_text_and_has_unknown_tokens(model, sdks):
    model.then(Reply("word " * 100, pace=0.05))
    with turns() as recorded, sdks.anthropic.messages.stream(max_tokens=9, **CHAT) as events:
        assert next(iter(events.text_stream)) == "word"
    (turn,) = recorded
    assert (turn.text[:4], turn.cut_short, turn.error, turn.tokens) == ("word", True, None, None)


def test_a_connection_that_fails_is_a_failed_turn():
    with turns() as recorded, pytest.raises(httpx.ConnectError):
        httpx.post(f"http://127.0.0.1:{free_port()}/v1/chat/completions", json=CHAT, verify=False)
    assert [turn.error for turn in recorded] == ["ConnectError"]


@pytest.mark.parametrize("method", ["feed", "finish"])
def test_a_fault_in_a_parser_never_reaches_the_agent(model, sdks, monkeypatch, method):
    monkeypatch.setattr(TurnReader, method, lambda *_: 1 / 0)
    faults = process.counters["own_faults"]
    model.then("still here")
    with turns():
        assert sdks.ask("openai-chat", stream=True).text == "still here"
    assert process.counters["own_faults"] > faults


def test_a_response_past_the_limit_reaches_the_agent_and_is_counted(model, sdks, monkeypatch):
    monkeypatch.setattr(settings, "max_bytes", 500)
    model.then("x" * 1000)
    with turns() as recorded:
        assert sdks.ask("openai-chat").text == "x" * 1000
    assert (recorded[0].cut_short, process.counters["limit_max_model_response"]) == (True, 1)


def test_embeddings_are_not_turns():
    with turns() as recorded:
        mocked(httpx, [b"{}"]).post(
            "http://127.0.0.1/v1/embeddings", json={"model": "m", "input": ""}
        )
    assert recorded == []


@plain_and_streamed
def test_the_raw_response_is_kept_on_request(model, sdks, monkeypatch, stream):
    monkeypatch.setattr(settings, "keep_responses", True)
    model.then(REPLY)
    with turns() as recorded:
        sdks.ask("openai-responses", stream)
    assert_is_the_reply(read_turn(recorded[0].api, 200, recorded[0].raw.encode()))


class Cassette:
    def __init__(self):
        self.responses = {}

    def answer(self, request, call):
        return self.responses.get(request.body)

    def observe(self, request, call, response):
        self.responses[request.body] = response


@every_api
@plain_and_streamed
def test_an_interceptor_observes_a_response_and_can_answer_with_it(model, sdks, api, stream):
    model.then(REPLY)
    with models.intercepted(Cassette()):
        first, calls = sdks.ask(api, stream), model.calls
        with turns() as recorded:
            assert sdks.ask(api, stream) == first
    assert model.calls == calls
    assert_is_the_reply(*recorded)


async def test_an_interceptor_answers_aiohttp_too(model):
    model.then(REPLY)
    url = f"{model.url}/v1/chat/completions"
    with models.intercepted(Cassette()), turns() as recorded:
        async with aiohttp.ClientSession() as session:
            bodies = [await (await session.post(url, json=CHAT)).json() for _ in range(2)]
    assert bodies[0] == bodies[1]
    assert_is_the_reply(recorded[1])
