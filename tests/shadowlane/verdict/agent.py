"""A scripted agent. The request says what the candidate, v2, or both shadows do differently."""

import asyncio
import json
import os

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, RedirectResponse

import dryrun

api = FastAPI()


@dryrun.write
def refund(order: int) -> str:
    return "refunded"


@dryrun.read
def job_state() -> str:
    return "running"


@api.get("/job")
async def job(looks: bool = True):
    return {"state": job_state() if looks else "running"}


@api.post("/chat")
async def chat(body: dict):
    steps = body | body.get(os.environ["SHADOWLANE_VERSION"], {})
    steps |= body.get("shadow", {}) if dryrun.is_shadow() else {}
    match steps.get("refuse"):
        case "redirect":
            return RedirectResponse("/login", 302)
        case "page":
            return HTMLResponse("<form>Sign in</form>")
        case "unsigned":
            return Response(status_code=400)
    await asyncio.sleep(steps.get("sleep", 0))
    for _ in range(steps.get("turns", 1)):
        dryrun.turn(input_tokens=100, output_tokens=10)
    for _ in range(steps.get("refunds", 1)):
        refund(steps["order"])
    if "event" in steps:
        return Response(f"data: {json.dumps(steps['event'])}\n\n", media_type="text/event-stream")
    return steps.get("reply", {"answer": "Done."})


app = dryrun.Middleware(api)
