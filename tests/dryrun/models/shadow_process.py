"""Run as a shadow process: makes each request on stdin, and prints what became of it."""

import asyncio
import json
import sys

import aiohttp
import httpx
import httpx2

import dryrun
from dryrun.runtime._recorder import Recorder, recording


async def by_aiohttp(url, body):
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        await response.read()


CLIENTS = {
    "httpx": lambda url, body: httpx.post(url, json=body, verify=False),
    "httpx2": lambda url, body: httpx2.post(url, json=body, verify=False),
    "aiohttp": lambda url, body: asyncio.run(by_aiohttp(url, body)),
}


def through_own_app(url, body):
    """An app in this process that answers at a model's path, and posts to `url` as it does."""

    def app(_environ, start_response):
        CLIENTS["httpx"](url, body)
        start_response("200 OK", [])
        return [b"{}"]

    client = httpx.Client(transport=httpx.WSGITransport(app))
    client.post(url.replace("batches", "responses"), json=body)


def outcome(send, url, body):
    with recording(Recorder("run")) as recorder:
        try:
            send(url, body)
        except PermissionError as error:
            return [recorder.run.blocked[0].kind, str(error)]
    return ["sent", len(recorder.run.turns)]


if __name__ == "__main__":
    options, requests = json.load(sys.stdin)
    dryrun.instrument(**options)
    outcomes = {
        name: {client: outcome(send, url, body) for client, send in CLIENTS.items()}
        for name, (url, body) in requests.items()
    }
    outcomes["own app"] = outcome(through_own_app, *requests["batch"])
    json.dump(outcomes, sys.stdout)
