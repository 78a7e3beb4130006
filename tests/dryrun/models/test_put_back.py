"""Changes put back in a replay's model requests, as the provider receives them."""

import asyncio
import json

import aiohttp
import httpx
import pytest
import requests
import urllib3

import dryrun
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording
from dryrun.testing import Reply, ScriptedModel
from shadow_core.changes import Counterpart, PutBack, changes_between
from shadow_core.put_back import setup_of
from shadow_core.replay import Envelope
from shadow_core.traffic import Request
from shadow_core.wire import model_call

HEARD = []


@pytest.fixture(scope="module")
def model():
    dryrun.instrument()
    with ScriptedModel(default=lambda prompt: HEARD.append(prompt) or Reply("ok")) as scripted:
        yield str(httpx.URL(scripted.url).copy_with(path=""))


def gemini(name, system, tools, **config):
    return f"/v1beta/models/{name}:generateContent", {
        "contents": [{"role": "user", "parts": [{"text": "hi"}]}],
        "systemInstruction": {"parts": [{"text": system}]},
        "tools": [{"functionDeclarations": [{"name": each} for each in tools]}],
        "generationConfig": config,
    }


OLD = gemini("small", "Be brief.\nCheck the order first, é.", ["look", "pay"], temperature=0)
NEW = gemini("large", "Be brief.\nHurry.\nSmile.", ["pay"], temperature=1, topK=3)


async def with_aiohttp(url, body):
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        await response.read()


async def with_async_httpx(url, body):
    async with httpx.AsyncClient() as client:
        await client.post(url, json=body)


CLIENTS = {
    "httpx": lambda url, body: httpx.post(url, json=body),
    "async httpx": lambda url, body: asyncio.run(with_async_httpx(url, body)),
    "aiohttp": lambda url, body: asyncio.run(with_aiohttp(url, body)),
    "requests": lambda url, body: requests.post(url, json=body),
    "urllib3": lambda url, body: urllib3.request("POST", url, json=body),
}


def replay(model, send):
    old, new = (setup_of(model_call("POST", p, json.dumps(b).encode())) for p, b in (OLD, NEW))
    changes = changes_between(old, new)
    keep = [each for each in changes if each.after in ("Smile.", "3")]
    asked = PutBack([Counterpart(new, old)], [e for e in changes if e not in keep], keep)
    envelope = Envelope.unseal(Envelope("1", Request("POST", "/"), put_back=asked).seal())
    with recording(Recorder("1", envelope)) as recorder:
        send(model + NEW[0], NEW[1])
    return recorder.close().requests.setups[0]


@pytest.mark.parametrize("client", CLIENTS)
def test_the_provider_gets_the_request_with_just_those_changes_undone(model, client, monkeypatch):
    monkeypatch.setattr(process, "shadow", True)
    recorded = replay(model, CLIENTS[client])
    system = "Be brief.\nCheck the order first, é.\nSmile."
    assert HEARD[-1].body == gemini("", system, ["look", "pay"], temperature=0, topK=3)[1]
    assert (HEARD[-1].model, recorded.model, recorded.system) == ("small", "small", system)


def test_a_live_process_changes_nothing(model):
    assert replay(model, CLIENTS["httpx"]).model == "large"
    assert HEARD[-1].body == NEW[1]
