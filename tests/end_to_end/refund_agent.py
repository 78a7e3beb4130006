"""A tiny agent whose request says what each side does, and an app with no middleware at all."""

import asyncio
import os

from fastapi import FastAPI, Request, Response

import dryrun

VERSION = os.environ["SHADOWLANE_VERSION"]


def note(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(line + "\n")


@dryrun.write(impact=lambda amount: f"refunds {amount} EUR")
def refund(order: str, amount: float, note_to: str = "") -> dict:
    note(order)
    return {"status": "refunded"}


@(dryrun.read if os.environ.get("MISLABELS") else dryrun.write)
def cancel(order: str) -> None:
    note(f"cancelled {order}")


api = FastAPI()


@api.post("/chat")
async def chat(body: dict, request: Request):
    steps = body | body.get(VERSION, {})
    if dryrun.is_shadow():
        steps |= body.get("shadow", {})
        await asyncio.sleep(steps.get("sleep", 0))
    if steps.get("needs") not in (None, request.headers.get("authorization")):
        return Response(status_code=401)
    if steps.get("idle"):
        return {"answer": "nothing to do"}
    if steps.get("crash"):
        raise RuntimeError("broken")
    dryrun.turn(input_tokens=100, output_tokens=10)
    if steps.get("late"):
        asyncio.get_running_loop().call_later(0.3, refund, steps["order"], 1)
    if steps.get("cancel"):
        cancel(steps["order"])
    for _ in range(steps.get("refunds", 1)):
        refund(steps["order"], steps.get("amount", 10), steps.get("note_to", ""))
    return {"answer": steps.get("answer", "done")}


app = dryrun.Middleware(api)
uninstrumented = FastAPI()


@uninstrumented.api_route("/{path:path}", methods=["GET", "POST"])
async def catch_all(request: Request):
    if b'"order"' in await request.body():
        note("through the catch-all")
    return {"answer": "done"}
