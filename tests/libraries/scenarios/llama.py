import os

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import BaseMemoryBlock, ChatMemoryBuffer, Memory, StaticMemoryBlock
from llama_index.core.storage.chat_store import SimpleChatStore
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec
from pydantic import BaseModel

import dryrun
from tests.dryrun.frameworks.scenarios import FOLDER, Order, ledger

llm = OpenAI(model="gpt-4o", api_base=os.environ["OPENAI_BASE_URL"])


async def get_order(ctx: Context, order_id: str) -> Order:
    ledger.append(f"read {order_id}")
    await ctx.store.set("state", {"order": order_id})
    return Order(order_id, "late")


def refund(order_id: str) -> Order:
    if order_id == "gone":
        raise LookupError("no such order")
    ledger.append(f"refund {order_id}")
    return Order(order_id, "refunded")


@dryrun.write(simulate=lambda order_id: f"would cancel {order_id}")
async def cancel(ctx: Context, order_id: str) -> str:
    ledger.append(f"cancel {order_id}")
    return "cancelled"


class Address(BaseModel):
    to: str


class Send(BaseTool):
    metadata = ToolMetadata("Send a mail", "send", Address)

    def __call__(self, input):
        ledger.append(f"send {input}")
        return ToolOutput(content="sent", tool_name="send", raw_input={}, raw_output="sent")


class AsyncSend(FunctionTool):
    async def acall(self, to):
        return Send()(to)


async def ask_billing(request: str) -> str:
    return str(await billing.run(request))


refund_tool = FunctionTool.from_defaults(refund)
send = AsyncSend(fn=lambda to: None, metadata=Send.metadata)
billing = FunctionAgent(name="billing", description="Refunds", llm=llm, tools=[refund_tool])
desk = FunctionAgent(
    name="desk",
    description="Answers",
    llm=llm,
    tools=[get_order, refund_tool, cancel, send, ask_billing],
)


async def run():
    context = Context(desk)
    return [str(await desk.run("go", ctx=context)), await context.store.get("state")]


async def team():
    return str(await AgentWorkflow([desk, billing], root_agent="desk").run("go"))


async def by_hand():
    refund_tool("A")
    await refund_tool.acall(order_id="B")
    refund_tool.fn("C")
    return str(Send()("ann"))


async def with_mcp():
    client = BasicMCPClient(f"{os.environ['MCP_URL']}/trusted/mcp")
    tools = await McpToolSpec(client).to_tool_list_async()
    return str(await FunctionAgent(llm=llm, tools=tools).run("go"))


store, kept = SimpleChatStore(), {}


async def chat(kind, says):
    given = {}
    if kind == "database":
        uri = f"sqlite+aiosqlite:///{FOLDER}/chat.db"
        given["memory"] = Memory.from_defaults("ann", async_database_uri=uri)
    elif kind == "unnamed":
        given["memory"] = kept.setdefault(kind, Memory.from_defaults())
    else:
        given["memory"] = ChatMemoryBuffer.from_defaults(chat_store=store, chat_store_key=kind)
    for text in says:
        if kind == "copied":  # as a workflow does, when it restores a context
            earlier = kept.get(kind, given["memory"]).chat_store
            copied = earlier.model_copy(deep=True)
            given["memory"] = kept[kind] = ChatMemoryBuffer.from_defaults(chat_store=copied)
        if kind == "engine":
            SimpleChatEngine.from_defaults(llm=llm, **given).chat(text)
        else:
            await desk.run(text, **given)


async def forget(kind):
    store.get_messages(kind)
    last = store.delete_last_message(kind)
    left = len(store.get_messages(kind))
    store.delete_messages(kind)
    return [last.content, left, store.get_messages(kind)]


class Facts(BaseMemoryBlock[str]):
    facts: list = []  # noqa: RUF012

    async def _aget(self, messages=None, **options):
        return " ".join(self.facts)

    async def _aput(self, messages):
        ledger.append("flushed")
        self.facts += [message.content[:8] for message in messages]


facts = Facts(name="facts")


async def long_chat(say, rule="Be brief"):
    memory = kept.setdefault("long", Memory.from_defaults("long", token_limit=400))
    memory.chat_history_token_ratio = 0.1
    memory.memory_blocks = [facts, StaticMemoryBlock(name="rule", static_content=rule)]
    await desk.run(say + " word" * 30, memory=memory)
