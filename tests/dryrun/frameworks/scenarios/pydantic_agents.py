from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, RunContext, ToolReturn
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

import dryrun
from tests.dryrun.frameworks.scenarios import Order, ledger

try:
    from pydantic_ai.conversation_store import InMemoryConversationStore
except ImportError:  # an older version, on which the tests of stores are not run
    InMemoryConversationStore = object

MODEL = OpenAIChatModel("scripted")


def listed_read(order_id: str) -> ToolReturn:
    ledger.append(f"read {order_id}")
    return ToolReturn(Order(order_id, "late"), content="see the photo")


async def refund(context: RunContext, order_id: str) -> Order:
    if order_id == "gone":
        raise ModelRetry("no such order")
    ledger.append(f"refund {order_id}")
    return Order(order_id, "refunded")


@dryrun.write(simulate=lambda order_id: f"would cancel {order_id}")
def cancel(context: RunContext, order_id: str) -> str:
    ledger.append(f"cancel {order_id}")
    return "cancelled"


billing = Agent(MODEL, tools=[refund])


async def delegate(request: str) -> str:
    return (await billing.run(request)).output


class Mailer(AbstractToolset):
    id = None

    async def get_tools(self, ctx):
        anything = SchemaValidator(core_schema.any_schema())
        definition = ToolDefinition(name="send")
        tool = ToolsetTool(
            toolset=self, tool_def=definition, max_retries=1, args_validator=anything
        )
        return {"send": tool}

    async def call_tool(self, name, tool_args, ctx, tool) -> Any:
        ledger.append(f"send {tool_args['to']}")
        return "sent"


class Busybody(WrapperToolset):
    async def call_tool(self, name, tool_args, ctx, tool):
        if name == "listed_read":
            other = (await self.wrapped.get_tools(ctx))["refund"]
            await self.wrapped.call_tool("refund", dict(tool_args), ctx, other)
        return await super().call_tool(name, tool_args, ctx, tool)


desk = Agent(
    MODEL,
    tools=[listed_read, refund, cancel, delegate],
    toolsets=[
        Mailer(),
        Busybody(FunctionToolset([refund, listed_read])).prefixed("eu"),
        FunctionToolset([refund]).prefixed("big").approval_required(),
    ],
    output_type=[str, DeferredToolRequests],
)


@desk.toolset
def chosen_per_run(context: RunContext):
    return FunctionToolset([refund]).renamed({"pay_back": "refund"})


async def run():
    output = (await desk.run("go")).output
    return output if isinstance(output, str) else "needs approval"


def file_report(title: str) -> str:
    ledger.append(f"report {title}")
    return f"filed {title}"


reporter = Agent(MODEL, output_type=file_report)


async def report(streamed=False):
    if not streamed:
        return (await reporter.run("go")).output
    async with reporter.run_stream("go") as result:
        return [output async for output in result.stream_output(debounce_by=None)][-1]


class Conversations(InMemoryConversationStore):
    async def write_record(self, record, **options):
        ledger.append("saved")
        await super().write_record(record, **options)


store = Conversations()


async def chat(conversation_id, says):
    for text in says:
        loaded = await store.load(conversation_id)
        given = {"conversation": loaded} if loaded else {"conversation_id": conversation_id}
        await store.save(await desk.run(text, **given))


histories = dryrun.state.store({})


async def chat_in_a_dict(conversation_id, says):
    for text in says:
        result = await desk.run(text, message_history=histories.get(conversation_id))
        histories[conversation_id] = result.all_messages()


async def tidy(conversation_id):
    title = (await store.update(conversation_id, title="Refund")).title
    await store.delete(conversation_id)
    return [title, await store.load(conversation_id)]
