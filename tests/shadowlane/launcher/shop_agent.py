"""A tool loop, which the tests commit to a repository of their own and then vary."""

import json
import os

import httpx
from fastapi import Body, FastAPI

import dryrun

dryrun.instrument()
ran = []


@dryrun.write
def refund(order: str) -> str:
    ran.append(order)
    return "refunded"


def weather(order: str) -> str:
    return "sunny"


TOOLS = {"refund": refund, "weather": weather}
OFFERED = [{"type": "function", "function": {"name": name}} for name in TOOLS]
api = FastAPI()


@api.post("/chat")
def chat(message: str = Body(embed=True)):
    messages = [{"role": "user", "content": message}]
    while True:
        body = {"model": "m", "messages": messages, "tools": OFFERED}
        reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        messages.append(said := reply.json()["choices"][0]["message"])
        if not said.get("tool_calls"):
            return {"answer": said["content"]}
        for call in said["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


@api.get("/health/about")
def about():
    return {"ran": ran, "pid": os.getpid()}


app = dryrun.Middleware(api)
