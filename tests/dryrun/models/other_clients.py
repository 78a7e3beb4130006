"""Run as a shadow process: real clients against the scripted providers."""

import asyncio
import json

import anthropic
import boto3
import ollama
import openai
import requests
import urllib3
from agents import trace
from agents.tracing.processors import BackendSpanExporter
from google.auth.transport.requests import Request
from google.oauth2.credentials import Credentials
from langsmith import Client as LangSmith
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from websockets.asyncio.server import serve

import dryrun
from dryrun.integrations import models
from dryrun.runtime._recorder import Recorder, current, recording
from shadow_core.replay import Envelope
from shadow_core.reuse import Reuse
from shadow_core.traffic import Response
from tests.dryrun.models.providers import CONVERSE_EVENTS, MESSAGE, MESSAGES, try_clients

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Where is A1?"}]}]}
ASK = {"model": "claude", "max_tokens": 9, "messages": MESSAGES}
INVOKE = {"modelId": ARN, "body": json.dumps(ASK | {"anthropic_version": "bedrock-2023-05-31"})}


def bedrock(url):
    return boto3.client("bedrock-runtime", endpoint_url=url)


def claude(url):
    return anthropic.Anthropic(base_url=url, api_key="k")


def gpt(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="k")


def converse_stream(url):
    events = bedrock(url).converse_stream(modelId="amazon.nova-pro-v1:0", **CONVERSE)["stream"]
    assert list(events) == CONVERSE_EVENTS


class Answering:
    def __init__(self, *answers):
        self.answers = list(answers)

    def answer(self, request, call):
        return self.answers.pop(0) if self.answers else None

    def observe(self, request, call, response):
        self.answers.append(response)


def kept_and_given_back(url):
    with models.intercepted(Answering()):
        converse_stream(url)
        converse_stream(url)


def reused(client):
    def twice(url):
        client(url)
        offer = Reuse(current().run.requests)
        with recording(Recorder("again", Envelope("again", None, reuse=offer))) as again:
            client(url)
        (first,), (second,) = current().run.turns, again.run.turns
        assert (second.text, second.asked) == (first.text, first.asked)

    return twice


def thread_of_an_answer(url):
    answer = Response(200, [("content-type", "application/json")], json.dumps(MESSAGE).encode())
    with models.intercepted(Answering(answer)):
        tool_runner(url)


async def ollama_stream(url):
    async for _ in await ollama.AsyncClient(url).chat("qwen3", MESSAGES, stream=True):
        pass


async def httpx_on_aiohttp(url):
    carrier = anthropic.DefaultAioHttpClient()
    async with anthropic.AsyncAnthropic(base_url=url, api_key="k", http_client=carrier) as client:
        await client.messages.create(**ASK)


def tool_runner(url, *more):
    @dryrun.read
    def get_order(id: str) -> str:
        """Look up an order."""
        return "shipped"

    tools = [anthropic.beta_tool(get_order), *more]
    claude(url).beta.messages.tool_runner(**ASK, tools=tools).until_done()


async def over_websocket(*requests):
    call = {"type": "function_call", "name": "get_order", "arguments": '{"id": "A1"}'}
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Looking"}]}, call]
    response = {"output": output, "usage": {"input_tokens": 10, "output_tokens": 5}}
    received = []

    async def answer(socket):
        async for frame in socket:
            received.append(frame)
            event = {"type": "response.completed", "response": response}
            await socket.send(json.dumps(event, indent=1))

    def ask(url):
        client = openai.OpenAI(api_key="k", websocket_base_url=url)
        with client.responses.connect() as connection:
            for request in requests:
                connection.send({"type": "response.create", "model": "m", "input": "x"} | request)
                connection.recv()

    async with serve(answer, "127.0.0.1", 0) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        dryrun.instrument(model_endpoints=[url.replace("ws", "http")])
        try:
            await asyncio.to_thread(ask, url)
            client = openai.AsyncOpenAI(api_key="k", websocket_base_url=url)
            async with client.responses.connect() as connection:
                await connection.response.create(model="m", input="x")
                await connection.recv()
        except PermissionError:
            assert received == []
            raise


def google_refresh(url):
    secrets = {"refresh_token": "r", "client_id": "c", "client_secret": "s"}
    Credentials(None, token_uri=url + "/token", **secrets).refresh(Request())


def post(path, **options):
    return lambda url: requests.post(url + path, **options)


def otlp(url):
    assert OTLPSpanExporter(url + "/v1/traces").export([]).name == "SUCCESS"


def langsmith(url):
    return LangSmith(url, api_key="k", auto_batch_tracing=False, info={})


ONE_TURN = {
    "converse": lambda url: bedrock(url).converse(modelId=ARN, **CONVERSE),
    "converse stream": converse_stream,
    "invoke": lambda url: bedrock(url).invoke_model(**INVOKE)["body"].read(),
    "invoke stream": lambda url: [
        *bedrock(url).invoke_model_with_response_stream(**INVOKE)["body"]
    ],
    "anthropic on bedrock": lambda url: [
        *anthropic.AnthropicBedrock(base_url=url).messages.create(
            **ASK | {"model": ARN}, stream=True
        )
    ],
    "ollama": lambda url: ollama.Client(url).chat("qwen3", MESSAGES),
    "ollama stream": lambda url: asyncio.run(ollama_stream(url)),
    "httpx on aiohttp": lambda url: asyncio.run(httpx_on_aiohttp(url)),
    "requests": post("/v1/messages", json=ASK),
    "requests stream": lambda url: [
        *requests.post(
            url + "/api/chat", json={"model": "m", "messages": MESSAGES}, stream=True
        ).iter_lines()
    ],
    "urllib3": lambda url: urllib3.request("POST", url + "/v1/messages", json=ASK),
}
PASSED = {
    "google token": google_refresh,
    "client credentials": post("/oauth2/v2.0/token", data={"grant_type": "client_credentials"}),
    "assume role": lambda url: boto3.client("sts", endpoint_url=url).assume_role(
        RoleArn="arn:aws:iam::123456789012:role/agent", RoleSessionName="agent"
    ),
    "rerank": post("/v2/rerank", json={"query": "q", "documents": ["a"]}),
    "vector store": lambda url: gpt(url).vector_stores.search("vs_1", query="q"),
    "transcription": lambda url: gpt(url).audio.transcriptions.create(model="w", file=("a", b"x")),
    "token count": lambda url: gpt(url).responses.input_tokens.count(previous_response_id="r"),
    "ollama embed": lambda url: ollama.Client(url).embed("qwen3", "x"),
    "titan embed": lambda url: bedrock(url).invoke_model(
        modelId="amazon.titan-embed-text-v2:0", body='{"inputText": "x"}'
    ),
}
SILENCED = {
    "otlp": otlp,
    "openai traces": lambda url: BackendSpanExporter(
        "k", endpoint=url + "/v1/traces/ingest"
    ).export([trace("t")]),
    "langsmith": lambda url: langsmith(url).create_run("r", {}, "chain"),
}
STOPPED = {
    "rotating token": post("/oauth/token", data={"grant_type": "refresh_token"}),
    "one-time code": post("/oauth/token", data={"grant_type": "authorization_code"}),
    "new api token": post("/api/tokens", json={"name": "ci"}),
    "own logs": post("/v1/logs", json={"line": "refunded"}),
    "own rerank": post("/products/rerank", json={"order": [2, 1]}),
    "own chat": post("/api/chat", json={"model": "m", "messages": MESSAGES, "user_id": 7}),
    "own invoke": post("/model/refunds/invoke", json={"prompt": "refund A1"}),
    "vector upsert": post("/collections/docs/points", json={"points": []}),
    "sdk upload": lambda url: gpt(url).vector_stores.create(name="new"),
}
OTHERS = {
    "tool runner": tool_runner,
    "own container": lambda url: tool_runner(
        url, {"type": "code_execution_20250825", "name": "code_execution"}
    ),
    # The runs above made these two ids.
    "other thread": lambda url: claude(url).beta.messages.create(
        **ASK, extra_body={"thread": {"type": "continue", "previous_message_id": "msg_own"}}
    ),
    "other container": lambda url: claude(url).beta.messages.create(
        **ASK, container="container_own"
    ),
    "conversation": lambda url: gpt(url).responses.create(model="m", input="x", conversation="c"),
    "thread of an answer": thread_of_an_answer,
    "kept and given back": kept_and_given_back,
    "websocket": lambda _: asyncio.run(over_websocket({"generate": False}, {}, {})),
    "websocket conversation": lambda _: asyncio.run(over_websocket({"conversation": "c"})),
}

if __name__ == "__main__":
    groups = {"turn": ONE_TURN, "pass": PASSED, "silent": SILENCED, "stop": STOPPED, "": OTHERS}
    groups["reused"] = {name: reused(client) for name, client in ONE_TURN.items()}
    try_clients(
        {f"{group} {name}".strip(): f for group, each in groups.items() for name, f in each.items()}
    )
