"""The test agent of docs/reference/protocol.md, which `dryrun.conformance` drives."""

import asyncio
import contextlib
import json
import subprocess
import sys
from typing import Any

import httpx
from fastapi import FastAPI, Request

import dryrun

dryrun.instrument()
api = FastAPI()
changes: list[Any] = []
background: set[asyncio.Task[None]] = set()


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


def notify(text: str) -> str:
    """Undeclared on purpose."""
    return f"sent {text}"


TOOLS = {tool.__name__: tool for tool in (lookup, charge, recall, remember, notify)}


def ask_model(tool: str, arguments: dict[str, Any]) -> Any:
    """A tool loop with a scripted model, which asks for `tool` and then answers."""
    function = {"name": tool, "arguments": json.dumps(arguments)}
    asking = {"role": "assistant", "tool_calls": [{"id": "call_1", "function": function}]}
    offered = [{"type": "function", "function": {"name": name}} for name in TOOLS]

    def turn(messages: list[Any], reply: dict[str, Any]) -> None:
        body = json.dumps({"choices": [{"message": reply, "finish_reason": "stop"}]}).encode()
        model = httpx.MockTransport(lambda _: httpx.Response(200, stream=httpx.ByteStream(body)))
        with httpx.Client(transport=model) as client:
            request = {"model": "scripted", "messages": messages, "tools": offered}
            client.post("http://model.invalid/v1/chat/completions", json=request)

    opening = [{"role": "system", "content": "You help."}, {"role": "user", "content": "Go on."}]
    turn(opening, asking)
    result = TOOLS[tool](**arguments)
    told = {"role": "tool", "tool_call_id": "call_1", "content": json.dumps(result)}
    turn([*opening, asking, told], {"role": "assistant", "content": "Done."})
    return result


async def charge_later(seconds: float) -> None:
    await asyncio.sleep(seconds)
    charge(1)


@api.post("/conformance")
async def follow(request: Request) -> dict[str, Any]:
    results = []
    for step in (await request.json())["steps"]:
        if "call" in step:
            try:
                results.append(TOOLS[step["call"]](**step["arguments"]))
            except Exception as error:
                results.append({"raised": str(error)})
        elif "ask" in step:
            results.append(ask_model(step["ask"], step["arguments"]))
        elif "program" in step:
            with contextlib.suppress(Exception):
                subprocess.run([sys.executable, "-c", ""], check=True)
                changes.append("program")
        elif "charge_after" in step:
            background.add(task := asyncio.create_task(charge_later(step["charge_after"])))
            task.add_done_callback(background.discard)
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
