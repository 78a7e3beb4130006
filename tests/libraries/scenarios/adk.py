import contextlib
import os

from google.adk.agents import Agent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.memory import InMemoryMemoryService
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService, InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.tools import (
    BaseTool,
    FunctionTool,
    LongRunningFunctionTool,
    ToolContext,
    load_memory,
)
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types

import dryrun
from tests.dryrun.frameworks.scenarios import FOLDER, ledger

MODEL = "gemini-2.5-flash"
WHO = {"app_name": "shop", "user_id": "ann"}


def get_order(order_id: str, tool_context: ToolContext) -> dict:
    ledger.append(f"read {order_id}")
    tool_context.state["order"] = order_id
    return {"status": "late"}


async def refund(order_id: str) -> dict:
    if order_id == "gone":
        return {"status": "error", "message": "no such order"}
    ledger.append(f"refund {order_id}")
    return {"status": "refunded"}


@dryrun.write(simulate=lambda order_id: f"would cancel {order_id}")
def cancel(order_id: str, tool_context: ToolContext) -> str:
    ledger.append(f"cancel {order_id}")
    tool_context.state["order"] = "cancelled"
    return "cancelled"


def wire(cents: int) -> str:
    ledger.append(f"wire {cents}")
    return "wired"


def escalate(tool_context: ToolContext) -> str:
    ledger.append("ticket")
    tool_context.actions.transfer_to_agent = "billing"
    return "escalated"


class Send(BaseTool):
    def _get_declaration(self):
        return types.FunctionDeclaration(name=self.name, description="Send a mail")

    async def run_async(self, *, args, tool_context):
        ledger.append(f"send {args['to']}")
        return "sent"


class Executor(BaseCodeExecutor):
    def execute_code(self, invocation_context, code_execution_input):
        ledger.append("executed")
        return CodeExecutionResult(stdout="42")


desk = Agent(
    name="desk",
    model=MODEL,
    instruction="Order: {order?}. Plan: {user:plan?}.",
    tools=[
        *(get_order, refund, cancel, escalate, load_memory, Send(name="send", description="")),
        FunctionTool(wire, require_confirmation=True),
        AgentTool(Agent(name="ask_billing", model=MODEL, tools=[refund])),
    ],
    sub_agents=[Agent(name="billing", model=MODEL, tools=[refund])],
)
services = {"memory": InMemorySessionService()}
memories, artifacts = InMemoryMemoryService(), InMemoryArtifactService()


def _service(kind):
    if kind not in services:
        is_async = hasattr(DatabaseSessionService, "_ensure_tables_created") or hasattr(
            DatabaseSessionService, "close"
        )
        driver = "sqlite+aiosqlite" if is_async else "sqlite"
        services[kind] = DatabaseSessionService(f"{driver}:///{FOLDER}/sessions.db")
    return services[kind]


async def _say(agent, service, session_id, text):
    runner = Runner(
        app_name="shop",
        agent=agent,
        session_service=service,
        memory_service=memories,
        artifact_service=artifacts,
    )
    message = types.Content(role="user", parts=[types.Part(text=text)])
    events = runner.run_async(user_id="ann", session_id=session_id, new_message=message)
    return [part.text async for e in events if e.content for part in e.content.parts if part.text]


async def run(agent=desk):
    session = await services["memory"].create_session(**WHO)
    return await _say(agent, services["memory"], session.id, "go")


async def long_running():
    def open_ticket(cents: int) -> dict:
        ledger.append(f"ticket {cents}")
        return {"status": "pending"}

    return await run(Agent(name="slow", model=MODEL, tools=[LongRunningFunctionTool(open_ticket)]))


async def with_code():
    return await run(Agent(name="coder", model=MODEL, code_executor=Executor()))


async def with_mcp():
    address = StreamableHTTPConnectionParams(url=f"{os.environ['MCP_URL']}/trusted/mcp")
    toolset = McpToolset(connection_params=address)
    try:
        return await run(Agent(name="shop", model=MODEL, tools=[toolset]))
    finally:
        await toolset.close()


async def chat(session_id, says, kind="memory", creates_first=False, state=None):
    service = _service(kind)
    if creates_first or not await service.get_session(**WHO, session_id=session_id):
        with contextlib.suppress(AlreadyExistsError):
            await service.create_session(**WHO, session_id=session_id, state=state)
    for text in says:
        await _say(desk, service, session_id, text)
    last = GetSessionConfig(num_recent_events=1)
    session = await service.get_session(**WHO, session_id=session_id, config=last)
    return [part.text for event in session.events for part in event.content.parts]


async def stored(session_id, kind="memory", delete=False, remember=False):
    service = _service(kind)
    if delete:
        await service.delete_session(**WHO, session_id=session_id)
    session = await service.get_session(**WHO, session_id=session_id)
    if remember:
        await memories.add_session_to_memory(session)
    listed = [each.id for each in (await service.list_sessions(**WHO)).sessions]
    return [session and len(session.events), session_id in listed]


async def note(text=None):
    where = WHO | {"session_id": "s", "filename": "note.txt"}
    before = await artifacts.load_artifact(**where)
    if text is None:
        return before.inline_data.data.hex()
    part = types.Part.from_bytes(data=b"\xff" + text.encode(), mime_type="text/plain")
    version = await artifacts.save_artifact(**where, artifact=part)
    loaded = [before, await artifacts.load_artifact(**where)]
    return [version, *(each and each.inline_data.data[1:].decode() for each in loaded)]
