import asyncio
import os

import crewai
from crewai import LLM, Agent, Crew, Task
from crewai.flow.flow import Flow, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from crewai.mcp import MCPServerHTTP
from crewai.tools import BaseTool, tool
from crewai.tools.structured_tool import CrewStructuredTool
from pydantic import BaseModel

import dryrun
from tests.dryrun.frameworks.scenarios import FOLDER, ledger

llm = LLM(model="openai/gpt-4o", base_url=os.environ["OPENAI_BASE_URL"])


@tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    ledger.append(f"read {order_id}")
    return "late"


@tool
def refund(order_id: str) -> dict:
    """Refund an order."""
    if order_id == "gone":
        raise LookupError("no such order")
    ledger.append(f"refund {order_id}")
    return {"status": "refunded"}


@tool
@dryrun.write(simulate=lambda order_id: f"would cancel {order_id}")
def cancel(order_id: str) -> str:
    """Cancel an order."""
    ledger.append(f"cancel {order_id}")
    return "cancelled"


class Send(BaseTool):
    name: str = "send"
    description: str = "Send a mail."

    def _run(self, to: str) -> str:
        ledger.append(f"send {to}")
        return "sent"


@tool
async def wire(cents: int) -> str:
    """Wire money."""
    ledger.append(f"wire {cents}")
    return "wired"


def note(text: str) -> str:
    """Leave a note."""
    ledger.append(f"note {text}")
    return "noted"


send = Send()
bound_early = send.to_structured_tool()


def _agent(role, **options):
    return Agent(role=role, goal="Help", backstory="Helps", llm=llm, **options)


def _crew(first, *others, **options):
    task = Task(description="go", expected_output="An answer", agent=first)
    return Crew(agents=[first, *others], tasks=[task], **options)


async def _kick_off(crew):
    return (await crew.kickoff_async()).raw


async def run():
    return await _kick_off(_crew(_agent("desk", tools=[get_order, refund, cancel, send])))


async def team():
    desk = _agent("desk", allow_delegation=True)
    return await _kick_off(_crew(desk, _agent("billing", tools=[refund])))


async def with_mcp():
    server = MCPServerHTTP(url=f"{os.environ['MCP_URL']}/trusted/mcp")
    return await _kick_off(_crew(_agent("desk", mcps=[server])))


async def by_hand():
    return [
        refund.run(order_id="A"),
        refund.to_structured_tool().invoke({"order_id": "B"}),
        await wire.arun(cents=1),
        await asyncio.to_thread(wire.run, cents=2),
        await asyncio.to_thread(wire.to_structured_tool().invoke, {"cents": 3}),
        send.run("ann"),
        bound_early.invoke({"to": "bob"}),
        CrewStructuredTool.from_function(note).invoke({"text": "hi"}),
    ]


lasting = _crew(_agent("desk", tools=[get_order]), cache=True)


async def again():
    return await _kick_off(lasting)


class Said(BaseModel):
    id: str = ""
    say: str = ""
    said: list[str] = []


async def chat(id, says):
    @persist(SQLiteFlowPersistence(str(FOLDER / "flows.db")))
    class Chat(Flow[Said]):
        @start()
        def listen(self):
            self.state.said.append(self.state.say)
            return self.state.said

    return [list(await Chat().kickoff_async({"id": id, "say": say})) for say in says][-1]


class Shelf:
    """An older CrewAI's external storage."""

    def __init__(self):
        self.items = []

    def save(self, value, *_):
        ledger.append("saved")
        self.items.append(value)

    def search(self, *_, **__):
        return [{"content": item} for item in self.items]


shelf = Shelf()


async def remember(fact=None):
    if not hasattr(crewai, "Memory"):
        from crewai.memory.external.external_memory import ExternalMemory

        memory = ExternalMemory(storage=shelf)
        known = [each["content"] for each in memory.search("likes")]
        if fact:
            memory.save(fact)
        return known
    memory = crewai.Memory(
        llm=llm, embedder=lambda texts: [[1.0, len(t) % 2 - 0.5] for t in texts],
        consolidation_threshold=1.0,
    )  # fmt: skip
    known = sorted(each.record.content for each in memory.recall("likes", depth="shallow"))
    if fact:
        memory.remember(fact, scope="/", categories=["drinks"], importance=0.5)
    return known
