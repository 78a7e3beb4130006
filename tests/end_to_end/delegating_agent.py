"""An agent whose read posts a ticket, as a sub-agent might."""

import contextlib
import os

import httpx
from fastapi import FastAPI

import dryrun

dryrun.instrument()
api = FastAPI()


@dryrun.read
def ask_billing(order: str) -> str:
    dryrun.turn(input_tokens=10, output_tokens=1)  # so a replay runs it again
    with contextlib.suppress(PermissionError):
        httpx.post(f"{os.environ['DESK']}/tickets", json={"order": order})
    return "settled"


@api.post("/chat")
def chat(body: dict):
    return {"answer": ask_billing(body["order"])}


app = dryrun.Middleware(api)
