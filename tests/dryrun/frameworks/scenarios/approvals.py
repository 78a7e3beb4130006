"""Each way in which a framework makes `pay` wait, and its output tools."""

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.toolsets import ExternalToolset

import dryrun
from tests.dryrun.frameworks.scenarios import ledger

CHAT = ChatOpenAI(model="scripted")


def pay(cents: int) -> str:
    """Pay out."""
    ledger.append(f"pay {cents}")
    return "paid"


async def _graph(paying, **options):
    graph = create_agent(CHAT, [tool("pay")(paying)], checkpointer=InMemorySaver(), **options)
    state = await graph.ainvoke({"messages": ["pay"]}, {"configurable": {"thread_id": "t"}})
    return state["messages"][-1].text


async def middleware():
    return await _graph(pay, middleware=[HumanInTheLoopMiddleware({"pay": True})])


async def breakpoint():
    return await _graph(pay, interrupt_before=["tools"])


async def interrupting():
    def asking(cents: int) -> str:
        """Pay out, once someone agrees."""
        interrupt({"approve": cents})
        return pay(cents)

    return await _graph(asking)


async def needs_approval():
    paying = agents.function_tool(pay, needs_approval=True)
    result = await agents.Runner.run(agents.Agent("a", model="scripted", tools=[paying]), "pay")
    return len(result.interruptions)


async def _deferring(**options):
    output = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(OpenAIChatModel("scripted"), output_type=output, **options)
    return type((await agent.run("pay")).output).__name__


async def requires_approval():
    return await _deferring(tools=[pydantic_ai.Tool(pay, requires_approval=True)])


async def deferred():
    def later(cents: int) -> str:
        raise pydantic_ai.CallDeferred

    return await _deferring(tools=[pydantic_ai.Tool(later, name="pay")])


async def external():
    return await _deferring(toolsets=[ExternalToolset([pydantic_ai.ToolDefinition(name="pay")])])


class Total(BaseModel):
    cents: int


async def tool_strategy():
    graph = create_agent(CHAT, [], response_format=ToolStrategy(Total))
    return (await graph.ainvoke({"messages": ["sum"]}))["structured_response"].cents


class Sum(Total):
    pass


async def structured_output():
    return (await CHAT.with_structured_output(Sum, method="function_calling").ainvoke("sum")).cents


async def output_type():
    agent = pydantic_ai.Agent(OpenAIChatModel("scripted"), output_type=Total)
    return (await agent.run("sum")).output.cents


@dryrun.write(name="ledger.settle")
def settle(cents: int) -> str:
    """Settle up."""
    return pay(cents)


async def renamed_and_last():
    graph = create_agent(CHAT, [tool(settle, return_direct=True)])
    return (await graph.ainvoke({"messages": ["pay"]}))["messages"][-1].text
