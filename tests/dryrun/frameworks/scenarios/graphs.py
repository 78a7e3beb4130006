import operator
import warnings
from typing import Annotated

import langsmith
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain.tools import ToolRuntime
from langchain_core.caches import InMemoryCache
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import BaseTool, Tool, ToolException, tool
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_openai import ChatOpenAI
from langgraph import channels
from langgraph.cache.memory import InMemoryCache as NodeCache
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, PutOp
from langgraph.store.sqlite.aio import AsyncSqliteStore
from langgraph.types import CachePolicy, Command, interrupt
from typing_extensions import TypedDict

import dryrun
from tests.dryrun.frameworks.scenarios import FOLDER, Order, ledger

model = ChatOpenAI(model="scripted")


@tool(response_format="content_and_artifact")
def get_order(order_id: str):
    """Look an order up."""
    ledger.append(f"read {order_id}")
    return "late", Order(order_id, "late")


@tool
def refund(order_id: str, runtime: ToolRuntime) -> str:
    """Refund an order."""
    if order_id == "gone":
        raise ToolException("no such order")
    ledger.append(f"refund {order_id}")
    return "refunded"


refund.handle_tool_error = True


@tool
@dryrun.write
async def note(text: str, runtime: ToolRuntime) -> Command:
    """Make a note."""
    ledger.append(f"note {text}")
    return Command(update={"messages": [ToolMessage("noted", tool_call_id=runtime.tool_call_id)]})


@tool
def wire(cents: int) -> str:
    """Wire money, once someone agrees."""
    approver = interrupt({"approve": cents})
    ledger.append(f"wire {cents} {approver}")
    return "wired"


class Send(BaseTool):
    name: str = "send"
    description: str = "Send a mail."

    def _run(self, to: str, run_manager=None):
        ledger.append(f"send {to}")
        return "sent"


billing = create_agent(model, [refund])


@tool
async def delegate(request: str) -> str:
    """Ask billing."""
    return (await billing.ainvoke({"messages": [request]}))["messages"][-1].text


@tool
def transfer(runtime: ToolRuntime) -> Command:
    """Hand over to billing."""
    answer = ToolMessage("transferred", tool_call_id=runtime.tool_call_id)
    update = {"messages": [runtime.state["messages"][-1], answer]}
    return Command(goto="billing", update=update, graph=Command.PARENT)


class Asked(TypedDict):
    request: str


def _billing_tool():
    async def ask(state):
        return {"request": await delegate.coroutine(state["request"])}

    graph = StateGraph(Asked).add_node(ask).add_edge(START, "ask").compile()
    with warnings.catch_warnings(action="ignore"):
        return graph.as_tool(name="graph")


TOOLS = [get_order, refund, note, wire, Send(), delegate, transfer, _billing_tool()]
desk = create_agent(model, TOOLS)
team = (
    StateGraph(MessagesState)
    .add_node("desk", desk, destinations=("billing",))
    .add_node("billing", billing)
    .add_edge(START, "desk")
    .compile()
)


async def run():
    messages = (await team.ainvoke({"messages": ["go"]}))["messages"]
    return [repr(message.artifact) for message in messages if getattr(message, "artifact", None)]


async def events():
    stream = desk.astream_events({"messages": ["go"]})
    return [event["event"] async for event in stream if event["event"].startswith("on_tool")]


async def from_a_node(way):
    def node(state):
        if way == "invoke":
            Send().invoke({"to": "ann"})
        elif way == "batch":
            Send().batch([{"to": "ann"}])
        else:
            Tool("send", lambda to: ledger.append(f"send {to}"), "Send a mail.").run("ann")

    StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile().invoke(
        {"messages": []}
    )


async def chat(thread, say=None, resume=None, sync=False):
    """The last message and the interrupts, as read back from the checkpointer afterwards."""
    config, path = {"configurable": {"thread_id": thread}}, str(FOLDER / "threads.db")
    given = Command(resume=resume) if resume else {"messages": [say]}
    if sync:
        with SqliteSaver.from_conn_string(path) as saver:
            agent = create_agent(model, TOOLS, checkpointer=saver)
            agent.invoke(given, config)
            state = agent.get_state(config)
    else:
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            agent = create_agent(model, TOOLS, checkpointer=saver)
            await agent.ainvoke(given, config)
            state = await agent.aget_state(config)
    return [state.values["messages"][-1].text, *(each.value for each in state.interrupts)]


async def tally(thread, say):
    class Tally(TypedDict):
        seen: Annotated[list, channels.DeltaChannel(lambda state, writes: sum(writes, state))]
        total: Annotated[int, operator.add]

    config = {"configurable": {"thread_id": thread}}
    builder = StateGraph(Tally).add_node("n", lambda state: {"total": 1}).add_edge(START, "n")
    with SqliteSaver.from_conn_string(str(FOLDER / "threads.db")) as saver:
        graph = builder.compile(checkpointer=saver)
        graph.invoke({"seen": [say]}, config)
        return graph.get_state(config).values


async def remember(user, likes=None, batched=False):
    async with AsyncSqliteStore.from_conn_string(str(FOLDER / "store.db")) as store:
        if not dryrun.is_shadow():
            await store.setup()
        if batched:
            before, _ = await store.abatch(
                [GetOp((user,), "likes"), PutOp((user,), "likes", likes)]
            )
        else:
            before = await store.aget((user,), "likes")
            if likes:
                await store.aput((user,), "likes", likes)
        return [before and before.value, [item.value for item in await store.asearch((user,))]]


with warnings.catch_warnings(action="ignore"):
    history = InMemoryChatMessageHistory()
    with_history = RunnableWithMessageHistory(model, lambda: history)


async def old_style_chat(say, sync):
    with_history.invoke(say) if sync else await with_history.ainvoke(say)
    return len(history.messages)


cached_model = ChatOpenAI(model="scripted", cache=InMemoryCache())


async def ask_twice():
    return [cached_model.invoke("go").text, (await cached_model.ainvoke("go")).text]


async def traced(url):
    client = langsmith.Client(url, api_key="scripted", auto_batch_tracing=False, info={})
    with langsmith.tracing_context(enabled=True, client=client):
        RunnableLambda(str).invoke("go")
    wait_for_all_tracers()


node_cache = NodeCache()


async def cached_node():
    def node(state):
        ledger.append("node ran")

    builder = StateGraph(Asked).add_node(node, cache_policy=CachePolicy()).add_edge(START, "node")
    graph = builder.compile(cache=node_cache)
    graph.invoke({"request": "a"})
    await graph.ainvoke({"request": "a"})


async def plan():
    agent = create_agent(model, middleware=[TodoListMiddleware()])
    return (await agent.ainvoke({"messages": ["go"]}))["todos"]
