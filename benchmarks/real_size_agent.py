"""An agent on FastAPI and the OpenAI SDK: five turns, five tools, and 30 KB of prompt and schemas.

Its reads return 11 KB in all. With PLAIN=1 it never imports `dryrun`.
"""

import json
import os
import random

from fastapi import FastAPI
from openai import AsyncOpenAI

from benchmarks.real_size_text import PASSAGES, PROMPT

IS_PLAIN = "PLAIN" in os.environ
if IS_PLAIN:
    read = write = lambda function: function
else:
    import dryrun

    dryrun.instrument(model_endpoints=[os.environ["MODEL"]])
    read, write = dryrun.read, dryrun.write


def rows(order, count):
    chance = random.Random(f"{order} {count}")
    return [{"id": chance.getrandbits(40), "text": text} for text in chance.sample(PASSAGES, count)]


@read
def get_user(order: str):
    return rows(order, 1)


@read
def get_order(order: str):
    return rows(order, 2)


@read
def search(order: str):
    return rows(order, 5)


@read
def get_policy(order: str):
    return rows(order, 3)


@write
def refund(order: str):
    return {"ok": True}


TOOLS = {tool.__name__: tool for tool in (get_user, get_order, search, get_policy, refund)}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}}
OFFERED = [
    {
        "type": "function",
        "function": {"name": name, "description": text[:300], "parameters": PARAMETERS},
    }
    for name, text in zip(TOOLS, PASSAGES, strict=False)
]

client = AsyncOpenAI(base_url=os.environ["MODEL"], api_key="none")
api = FastAPI()


@api.post("/chat")
async def chat(question: dict):
    messages = [
        {"role": "system", "content": PROMPT},
        {"role": "user", "content": f"Please refund {question['order']}"},
    ]
    while True:
        reply = await client.chat.completions.create(model="m", messages=messages, tools=OFFERED)
        message = reply.choices[0].message
        if not message.tool_calls:
            return {"answer": message.content}
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )


app = api if IS_PLAIN else dryrun.Middleware(api)
