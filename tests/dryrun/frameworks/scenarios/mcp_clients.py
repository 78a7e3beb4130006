import contextlib
import os
import sys
from importlib import metadata

import agents
import mcp
import pydantic_ai
import pydantic_ai.mcp
from agents.mcp import MCPServerStreamableHttp
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from mcp import ClientSession, StdioServerParameters, types
from mcp.client import streamable_http
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from pydantic_ai.models.openai import OpenAIChatModel

from tests.dryrun.frameworks.scenarios import FOLDER

IS_MCP_1 = metadata.version("mcp").startswith("1.")
MCPError = mcp.McpError if IS_MCP_1 else mcp.shared.exceptions.MCPError


@contextlib.asynccontextmanager
async def first_client(address, mode=None):
    opened = streamable_http.streamablehttp_client(address)
    async with opened as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()
        yield session


Client = first_client if IS_MCP_1 else mcp.Client


def url(server):
    return f"{os.environ['MCP_URL']}/{server}/mcp"


async def _call_each(client, calls):
    results = []
    for name, arguments in calls:
        try:
            result = await client.call_tool(name, arguments)
            results.append(result.model_dump(mode="json", by_alias=True, exclude_unset=True))
        except MCPError as error:
            results.append([error.code, error.message])
    return results


async def direct(calls, server="untrusted", mode="auto", listing=True):
    async with Client(url(server), mode=mode) as client:
        if listing:
            await client.list_tools()
        return await _call_each(client, calls)


async def extension_method():
    async with Client(url("trusted")) as client:
        request = types.Request[dict, str](method="shop/restock", params={"item": "tea"})
        try:
            await getattr(client, "session", client).send_request(request, types.Result)
        except MCPError:
            return "the server has no such method"
    return "answered"


async def over_sse(calls):
    streams = sse_client(f"{os.environ['MCP_URL']}/old/sse")
    async with streams as (read, write), ClientSession(read, write) as session:
        await session.initialize()
        return await _call_each(session, calls)


async def over_stdio(calls):
    file = FOLDER / "stdio-ledger"
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "tests.dryrun.frameworks.mcp_server"],
        env={"PYTHONPATH": os.environ["PYTHONPATH"], "LEDGER_FILE": str(file)},
    )
    async with stdio_client(server) as (read, write), ClientSession(read, write) as session:
        await session.initialize()
        await session.list_tools()
        await _call_each(session, calls)
    return file.read_text().split()


async def agents_sdk():
    async with MCPServerStreamableHttp({"url": url("trusted")}) as server:
        agent = agents.Agent("desk", model="scripted", mcp_servers=[server])
        return (await agents.Runner.run(agent, "go")).final_output


async def pydantic(prefix=None):
    offered = vars(pydantic_ai.mcp)
    toolset = (offered.get("MCPServerStreamableHTTP") or offered["MCPToolset"])(url("trusted"))
    toolsets = [toolset.prefixed(prefix) if prefix else toolset]
    return (
        await pydantic_ai.Agent(OpenAIChatModel("scripted"), toolsets=toolsets).run("go")
    ).output


async def langchain():
    if IS_MCP_1:
        from langchain_mcp_adapters.client import MultiServerMCPClient

        servers = {"shop": {"url": url("trusted"), "transport": "streamable_http"}}
        tools = await MultiServerMCPClient(servers).get_tools()
        agent = create_agent(ChatOpenAI(model="scripted"), tools)
        return (await agent.ainvoke({"messages": ["go"]}))["messages"][-1].text
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(url("trusted")) as adapter:
        agent = create_agent(ChatOpenAI(model="scripted"), await adapter.list_tools())
        return (await agent.ainvoke({"messages": ["go"]}))["messages"][-1].text
