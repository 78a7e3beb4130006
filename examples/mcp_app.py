"""The MCP client under a hand-written loop, with no agent framework."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

from fastapi import Body, FastAPI, Header
from fastapi.responses import StreamingResponse
from mcp import Client, StdioServerParameters
from openai import AsyncOpenAI

import dryrun
from examples import history, shop

dryrun.instrument(trusted_mcp=["examples.mcp_server"])

openai = AsyncOpenAI()
TOOLS = {"ask_billing": {"type": "object", "properties": {"input": {"type": "string"}}}}


@asynccontextmanager
async def lifespan(api: FastAPI):
    arguments = ["-m", "examples.mcp_server"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with Client(server) as api.state.shop:
        listing = await api.state.shop.list_tools()
        TOOLS.update({tool.name: tool.input_schema for tool in listing.tools})
        yield


api = FastAPI(lifespan=lifespan)


@dryrun.read
async def ask_billing(input: str) -> str:
    asked = [{"role": "user", "content": input}]
    return "".join([text async for text in agent(shop.BILLING, ["refund"], asked)])


async def use(call) -> dict:
    arguments = json.loads(call.arguments)
    if call.name == "ask_billing":
        output = await ask_billing(**arguments)
    else:
        output = (await api.state.shop.call_tool(call.name, arguments)).content[0].text
    return {"type": "function_call_output", "call_id": call.call_id, "output": output}


async def agent(instructions: str, names: list[str], items: list[dict]):
    """Yields the answer as it comes, and adds all that happened to `items`."""
    tools = [{"type": "function", "name": name, "parameters": TOOLS[name]} for name in names]
    while True:
        async for event in await openai.responses.create(
            model=shop.MODEL, instructions=instructions, input=items, tools=tools, stream=True
        ):
            if event.type == "response.output_text.delta":
                yield event.delta
        items += [item.to_dict() for item in event.response.output]
        calls = [item for item in event.response.output if item.type == "function_call"]
        if not calls:
            return
        items += await asyncio.gather(*map(use, calls))


@api.post("/chat")
async def chat(message: str = Body(embed=True), x_conversation_id: str = Header()):
    async def words():
        items = [*history.load(x_conversation_id), {"role": "user", "content": message}]
        async for text in agent(shop.DESK, ["get_order", "ask_billing"], items):
            yield text
        history.save(x_conversation_id, items)

    return StreamingResponse(words(), media_type="text/plain")


app = dryrun.Middleware(api)
