"""A loop written by hand, whose `refund` the client runs. Nothing declares it."""

import json
import os

import httpx
from fastapi import Body, FastAPI

import dryrun

dryrun.instrument()
api = FastAPI()
model = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])
wired = []
OWN_TOOLS = {"wire": lambda cents: wired.append(cents)} if os.environ.get("WIRES") else {}
OFFERED = [{"type": "function", "function": {"name": name}} for name in ("refund", *OWN_TOOLS)]


@api.post("/chat")
def chat(text: str = Body(embed=True)):
    prompt = {"role": "system", "content": os.environ.get("PROMPT", "Be careful.")}
    messages = [prompt, {"role": "user", "content": text}]
    body = {"model": "m", "messages": messages, "tools": OFFERED}
    said = model.post("/chat/completions", json=body).json()["choices"][0]["message"]
    asked = said["tool_calls"][0]["function"]
    if asked["name"] in OWN_TOOLS:
        OWN_TOOLS[asked["name"]](**json.loads(asked["arguments"]))
    return {"answer": "Please confirm.", "action": asked}


@api.get("/health/wired")
def what_was_wired():
    return wired


app = dryrun.Middleware(api)
