"""An agent that keeps Claude's replies, thinking included, in its history."""

import os

import httpx
from fastapi import FastAPI

import dryrun

URL = os.environ["CLAUDE_URL"]
SYSTEM = "Be brief.\nBe generous." if os.environ["SHADOWLANE_VERSION"] == "v2" else "Be brief."

dryrun.instrument(model_endpoints=[URL])
api, histories, client = FastAPI(), dryrun.state.store({}), httpx.Client(base_url=URL)


@dryrun.write
def refund(cents: int) -> str:
    return "refunded"


@api.post("/chat")
def chat(sent: dict):
    messages = histories.setdefault(sent["thread"], [])
    messages.append({"role": "user", "content": sent["text"]})
    tools = [{"name": "refund", "input_schema": {"type": "object"}}]
    while True:
        body = {"model": "claude", "max_tokens": 99, "system": SYSTEM, "tools": tools}
        reply = client.post("/messages", json=body | {"messages": messages}).raise_for_status()
        blocks = reply.json()["content"]
        messages.append({"role": "assistant", "content": blocks})
        if (last := blocks[-1])["type"] == "text":
            return {"answer": last["text"]}
        result = {"type": "tool_result", "tool_use_id": last["id"]}
        messages.append(
            {"role": "user", "content": [result | {"content": refund(**last["input"])}]}
        )


app = dryrun.Middleware(api)
