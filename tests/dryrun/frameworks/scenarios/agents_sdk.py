import json

import agents
from agents import Agent, RunContextWrapper, Runner, function_tool
from agents.items import ModelResponse
from agents.tracing.processors import BackendSpanExporter
from agents.tracing.traces import TraceImpl
from openai.types import responses
from pydantic import BaseModel, TypeAdapter

import dryrun
from tests.dryrun.frameworks.scenarios import FOLDER, Order, ledger


@function_tool
def get_order(order_id: str) -> Order:
    ledger.append(f"read {order_id}")
    return Order(order_id, "late")


@function_tool
async def refund(context: RunContextWrapper, order_id: str, cents: int = 100) -> Order:
    if order_id == "gone":
        raise LookupError("no such order")
    ledger.append(f"refund {order_id}")
    return Order(order_id, "refunded")


@function_tool
@dryrun.write(simulate=lambda order_id: f"would cancel {order_id}")
def cancel(context: RunContextWrapper, order_id: str) -> str:
    ledger.append(f"cancel {order_id}")
    return "cancelled"


async def _send(context, text):
    ledger.append(f"send {json.loads(text)['to']}")
    return "sent"


SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}
send = agents.FunctionTool("send", "Send a mail", SCHEMA, _send)


class Reason(BaseModel):
    reason: str


def open_ticket(context, given: Reason):
    ledger.append(f"ticket {given.reason}")


billing = Agent("billing", model="scripted", tools=[refund])
desk = Agent(
    "desk",
    model="scripted",
    tools=[get_order, refund, cancel, send, billing.as_tool("ask_billing", "Refunds")],
    handoffs=[
        billing,
        agents.handoff(billing, "escalate", on_handoff=open_ticket, input_type=Reason),
    ],
)


async def run(streamed=False):
    if not streamed:
        return (await Runner.run(desk, "go")).final_output
    result = Runner.run_streamed(desk, "go")
    async for _ in result.stream_events():
        pass
    return result.final_output


class DuckSession:
    """A session by protocol alone."""

    session_settings = None

    def __init__(self, session_id):
        self.session_id, self.items = session_id, ledger

    async def get_items(self, limit=None):
        return [{"role": "user", "content": "from before"}]

    def add_items(self, items):  # the runner takes a plain method too
        self.items.append("saved")

    async def pop_item(self):
        return None

    async def clear_session(self):
        self.items.append("cleared")


def _session(session_id, kind, limit):
    if kind == "duck":
        return DuckSession(session_id)
    options = {"session_settings": agents.memory.SessionSettings(limit=limit)} if limit else {}
    stored = agents.SQLiteSession(session_id, FOLDER / "sessions.db", **options)
    if kind == "compacting":
        return agents.memory.OpenAIResponsesCompactionSession(session_id, stored)
    return stored


async def chat(session_id, says, kind="sqlite", limit=None):
    session = _session(session_id, kind, limit)
    for text in says:
        await Runner.run(desk, text, session=session)


async def edit_history(session_id, action=None):
    session = _session(session_id, "sqlite", None)
    if action:
        await session.get_items()
        await getattr(session, action)()
    return len(await session.get_items())


class ItemsModel(agents.Model):
    """Scripted here, because ScriptedModel asks for function calls only."""

    def __init__(self, item):
        done = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
        done["content"] = [{"type": "output_text", "text": "done", "annotations": []}]
        asked = {"id": "i", "call_id": "c", "status": "completed"} | item
        self.items = [TypeAdapter(responses.ResponseOutputItem).validate_python(asked)]
        self.items.append(responses.ResponseOutputMessage(**done))

    async def get_response(self, *args, **kwargs):
        return ModelResponse([self.items.pop(0)], agents.Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def _act(*given):
    ledger.append("acted")
    return "real output"


class Editor:
    create_file = update_file = delete_file = _act


class Screen(agents.Computer):
    environment, dimensions = "browser", (10, 10)
    double_click = drag = keypress = move = scroll = type = wait = _act

    def click(self, x, y, button):
        _act()

    def screenshot(self):
        return "cmVhbA=="


async def local_tool(item):
    tool = {
        "shell_call": lambda: agents.ShellTool(_act),
        "local_shell_call": lambda: agents.LocalShellTool(_act),
        "apply_patch_call": lambda: agents.ApplyPatchTool(Editor()),
        "custom_tool_call": lambda: agents.CustomTool("sql", "Run SQL", _act),
        "computer_call": lambda: agents.ComputerTool(Screen()),
    }[item["type"]]()
    result = await Runner.run(Agent("worker", model=ItemsModel(item), tools=[tool]), "go")
    return [str(new.output) for new in result.new_items if new.type == "tool_call_output_item"]


async def traced(url):
    exporter = BackendSpanExporter("scripted", endpoint=f"{url}/ingest")
    exporter.export([TraceImpl("desk", None, None, None, None)])


async def branches(change=False):
    from agents.extensions.memory import AdvancedSQLiteSession

    session = AdvancedSQLiteSession(session_id="b", db_path=FOLDER / "b.db", create_tables=True)
    if change:
        await session.store_run_usage(await Runner.run(desk, "go", session=session))
        await session.create_branch_from_turn(1, "other")
    return [each["message_count"] for each in await session.list_branches()]
