"""The scripted model of `real_size`, which asks for five tools in four turns and then answers."""

import json
import secrets
import sys

from aiohttp import web

from benchmarks.real_size_text import PASSAGES

STEPS = [["get_user", "get_order"], ["search"], ["get_policy"], ["refund"], []]


async def chat(request):
    messages = (await request.json())["messages"]
    order = messages[1]["content"].split()[-1]
    calls = [
        {
            "id": f"call_{secrets.token_hex(12)}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps({"order": order})},
        }
        for name in STEPS[sum(each["role"] == "assistant" for each in messages)]
    ]
    said = {"content": f"Order {order} is refunded. {PASSAGES[-1][:250]}"}
    message = {"role": "assistant"} | ({"content": None, "tool_calls": calls} if calls else said)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion", "created": 1}
    usage = {"prompt_tokens": 8000, "completion_tokens": 30}
    return web.json_response(head | {"model": "m", "choices": [choice], "usage": usage})


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
