"""Each framework's way of waiting for a person, with its state on the server or with the client.

The candidate calls the tool `send_money`, and has another prompt.
"""

import json
import os
import uuid
from typing import Annotated, TypedDict

import agents
import pydantic_ai
from fastapi import Body, FastAPI
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.toolsets import ExternalToolset

import dryrun

dryrun.instrument()

IS_NEW = os.environ["SHADOWLANE_VERSION"] == "v2"
NAME, PROMPT = ("send_money", "Be new.") if IS_NEW else ("pay", "Be old.")
Sent = Annotated[dict, Body()]

api, paid, kept = FastAPI(), [], dryrun.state.store({})


@api.get("/health/paid")
def payments():
    return paid


def pay(cents: int) -> str:
    """Pay out."""
    paid.append(cents)
    return "paid"


def pay_if_approved(cents: int) -> str:
    """Pay out."""
    return pay(cents) if interrupt({"cents": cents})["approved"] else "refused"


class Drafted(TypedDict):
    messages: list


def draft(state):
    return {"messages": [CHAT.invoke([("system", f"{PROMPT} Draft."), *state["messages"]])]}


def review(state):
    cents = int(state["messages"][-1].text)
    if interrupt({"cents": cents})["approved"]:
        PAY_DRAFT(cents)
    return {"messages": [CHAT.invoke("Say that it is settled.")]}


def _graph(function, **options):
    tools = [tool(NAME)(function)]
    return create_agent(CHAT, tools, system_prompt=PROMPT, checkpointer=InMemorySaver(), **options)


CHAT, PAY_DRAFT = ChatOpenAI(model="scripted"), dryrun.write(name="pay_draft")(lambda c: pay(c))
GRAPHS = {
    "middleware": _graph(pay, middleware=[HumanInTheLoopMiddleware({NAME: True})]),
    "breakpoint": _graph(pay, interrupt_before=["tools"]),
    "tool": _graph(pay_if_approved),
    "node": StateGraph(Drafted)
    .add_sequence([draft, review])
    .add_edge(START, "draft")
    .compile(InMemorySaver()),
}


def _graph_reply(state, thread):
    if waiting := state.get("__interrupt__"):
        return {"thread": thread, "waiting": waiting[0].id}
    return {"thread": thread, "answer": state["messages"][-1].text}


@api.post("/graph/{way}")
def graph_chat(way: str, sent: Sent):
    thread = uuid.uuid4().hex  # so each side has an id of its own
    config = {"configurable": {"thread_id": thread}}
    return _graph_reply(GRAPHS[way].invoke({"messages": [("user", sent["text"])]}, config), thread)


@api.post("/graph/{way}/{thread}")
async def graph_decide(way: str, thread: str, sent: Sent):
    decision = {"decisions": [{"type": "approve" if sent["approved"] else "reject"}]}
    given = Command(resume={sent["waiting"]: sent | decision}) if "waiting" in sent else None
    state = await GRAPHS[way].ainvoke(given, {"configurable": {"thread_id": thread}})
    return _graph_reply(state, thread)


def _paused(way, sent, state, waiting):
    if way == "sent":
        return {"state": state, "waiting": waiting}
    kept[sent["thread"]] = state
    return {"thread": sent["thread"], "waiting": waiting}


def _state(way, sent):
    return sent["state"] if way == "sent" else kept.pop(sent["thread"])


DESK = agents.Agent(
    "desk",
    instructions=PROMPT,
    model="scripted",
    tools=[agents.function_tool(pay, name_override=NAME, needs_approval=True)],
)


@api.post("/agents/{way}")
async def agents_chat(way: str, sent: Sent):
    given = sent.get("text")
    if given is None:
        given = await agents.RunState.from_string(DESK, _state(way, sent))
        (item,) = (e for e in given.get_interruptions() if e.raw_item.call_id == sent["waiting"])
        (given.approve if sent["approved"] else given.reject)(item)
    result = await agents.Runner.run(DESK, given)
    if not result.interruptions:
        return {"answer": result.final_output}
    waiting = result.interruptions[0].raw_item.call_id
    return _paused(way, sent, result.to_state().to_string(), waiting)


def _deferring(**options):
    output = [str, pydantic_ai.DeferredToolRequests]
    model = OpenAIChatModel("scripted")
    return pydantic_ai.Agent(model, instructions=PROMPT, output_type=output, **options)


APPROVING = _deferring(tools=[pydantic_ai.Tool(pay, name=NAME, requires_approval=True)])
EXTERNAL = _deferring(toolsets=[ExternalToolset([pydantic_ai.ToolDefinition(name=NAME)])])


@api.post("/pydantic/{way}")
async def pydantic_chat(way: str, sent: Sent):
    agent = EXTERNAL if way == "external" else APPROVING
    if "text" in sent:
        result = await agent.run(sent["text"])
    else:
        history = ModelMessagesTypeAdapter.validate_python(_state(way, sent))
        field = "calls" if way == "external" else "approvals"
        results = pydantic_ai.DeferredToolResults(**{field: {sent["waiting"]: sent["approved"]}})
        result = await agent.run(message_history=history, deferred_tool_results=results)
    if isinstance(result.output, str):
        return {"answer": result.output}
    (call,) = *result.output.approvals, *result.output.calls
    return _paused(way, sent, json.loads(result.all_messages_json()), call.tool_call_id)


app = dryrun.Middleware(api)
