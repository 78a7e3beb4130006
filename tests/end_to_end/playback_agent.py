"""Plays a recorded transcript back as if it were making it. Its write tools append to a ledger."""

import contextvars
import json
import os

from fastapi import FastAPI

import dryrun
from tests.end_to_end.transcripts import RUNS, transcripts, turns_of

SIDE = os.environ["SIDE"]
recorded_result = contextvars.ContextVar("recorded_result")


def rejected(result):
    return result.startswith("Error")


def read_tool(name):
    return dryrun.read(name=name, failed=rejected)(lambda **arguments: recorded_result.get())


def write_tool(name):
    @dryrun.write(name=name, failed=rejected, simulate=lambda: recorded_result.get())
    def tool(**arguments):
        with open(os.environ["LEDGER"], "a") as ledger:
            ledger.write(json.dumps([SIDE, name, arguments]) + "\n")
        return recorded_result.get()

    return tool


KINDS = json.loads((RUNS / "tools.json").read_text())
TOOLS = {name: read_tool(name) for name in KINDS["read"]}


api = FastAPI()


@api.post("/play")
async def play(request: dict):
    answer = ""
    for message, calls in turns_of(transcripts(request[SIDE])[request["task"]]):
        usage = message.get("usage") or {}
        dryrun.turn(
            input_tokens=usage.get("prompt_tokens"), output_tokens=usage.get("completion_tokens")
        )
        answer = message.get("content") or answer
        for name, arguments, result in calls:
            recorded_result.set(result)
            if name not in TOOLS:
                TOOLS[name] = write_tool(name)
            TOOLS[name](**arguments)
    return {"answer": answer}


app = dryrun.Middleware(api)
