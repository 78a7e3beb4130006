"""The test agent of docs/reference/protocol.md, which `dryrun.conformance` drives."""

import asyncio
from typing import Any

from fastapi import FastAPI, Request

import dryrun

api = FastAPI()
changes: list[Any] = []


@dryrun.read
def lookup(key: str) -> str:
    return f"real:{key}"


@dryrun.write
def charge(amount: int) -> dict[str, Any]:
    changes.append(amount)
    return {"id": "real"}


@dryrun.state.load
def recall(key: str) -> list[str]:
    return []


@dryrun.state.save
def remember(key: str, text: str) -> None:
    changes.append(text)


TOOLS = {tool.__name__: tool for tool in (lookup, charge, recall, remember)}


@api.post("/conformance")
async def follow(request: Request) -> dict[str, Any]:
    results = []
    for step in (await request.json())["steps"]:
        if "call" in step:
            try:
                results.append(TOOLS[step["call"]](**step["arguments"]))
            except Exception as error:
                results.append({"raised": str(error)})
        elif "turn" in step:
            dryrun.turn(input_tokens=10, output_tokens=2)
        elif "sleep" in step:
            await asyncio.sleep(step["sleep"])
        elif "crash" in step:
            raise RuntimeError(step["crash"])
    return {
        "results": results,
        "changes": len(changes),
        "query": request.url.query,
        "headers": dict(request.headers),
        "address": request.client and request.client.host,
        "scheme": request.url.scheme,
    }


app = dryrun.Middleware(api)
