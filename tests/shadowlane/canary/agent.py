"""An agent whose one write appends to the file LEDGER. A request says what to do, and the file
MISCHIEF, read on every request, how this process misbehaves."""

import asyncio
import json
import os
from pathlib import Path

import dryrun

VERSION = os.environ["SHADOWLANE_VERSION"]
TASKS = []


@dryrun.read
def look_up(order: str) -> str:
    return "delivered"


# The new version mislabels it, which must never let a shadow process run it.
@(dryrun.read if VERSION != "v1" else dryrun.write)
def refund(order: str) -> None:
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{os.environ['SHADOWLANE_MODE']} {VERSION} {order}\n")


@dryrun.state.save
def remember(order: str) -> None:
    pass


async def api(scope, receive, send):
    if scope["type"] != "http":
        return
    asked = json.loads((await receive())["body"])
    flag = Path(os.environ["MISCHIEF"])
    mischief = flag.read_text() if flag.exists() else ""
    dryrun.turn(input_tokens=100, output_tokens=10)
    look_up(asked["order"])
    if asked.get("refund") or mischief == "refunds":
        refund(asked["order"])
    if asked.get("remember"):
        remember(asked["order"])
    if mischief == "saves late" and asked.get("late"):
        asyncio.get_running_loop().call_later(0.2, remember, asked["order"])
    if asked.get("background"):
        TASKS.append(asyncio.create_task(asyncio.Event().wait()))
    if mischief == "crashes":
        raise RuntimeError("after the write")
    answer = {"version": VERSION, "shadow": dryrun.is_shadow()}
    if asked.get("who"):  # not always, since replays lack the user's and would answer otherwise
        answer["user"] = dict(scope["headers"]).get(b"authorization", b"").decode()
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(answer).encode()})


app = dryrun.Middleware(api)
