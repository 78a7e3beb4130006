"""The kit under each framework, imported before the test begins, as a user's agent would be."""

import pytest

from dryrun.testing import ScriptedModel
from tests.dryrun.testing.support import run_pytest

pytestmark = pytest.mark.slow

AGENTS = {
    "openai-agents": """
from agents import Agent, Runner, SQLiteSession, function_tool

agent = Agent("support", tools=[*map(function_tool, TOOLS)], model="gpt-4o")
session = SQLiteSession("one")

async def ask(text):
    return (await Runner.run(agent, text, session=session)).final_output
""",
    "pydantic-ai": """
from pydantic_ai import Agent

agent = Agent("openai:gpt-4o", tools=TOOLS, defer_model_check=True)

async def ask(text):
    return (await agent.run(text)).output
""",
    "langgraph": """
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

agent = create_agent(ChatOpenAI(model="gpt-4o"), TOOLS, checkpointer=InMemorySaver())

async def ask(text):
    state = await agent.ainvoke({"messages": [text]}, {"configurable": {"thread_id": "one"}})
    return state["messages"][-1].content
""",
}
TOOLS = '''
import contextlib, pytest, dryrun
from dryrun.testing import DryRun, Reply

dryrun.instrument(reads=["get_order"])

def get_order(order_id: str) -> dict:
    """Look an order up."""
    return {"total": 40}

def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    raise SystemExit("a write ran")

TOOLS = [get_order, refund]
'''
TESTS = """
LOOK = Reply(calls=[("get_order", {"order_id": "A-1"})])
REFUND = Reply(calls=[("refund", {"order_id": "A-1", "amount": 40})])

async def test_stubs(dry_run):
    dry_run.model.then(LOOK, REFUND, "Done")
    dry_run.stub("get_order", {"total": 41})
    stub = dry_run.stub("refund", "refunded!")
    assert await ask("Refund A-1") == "Done"
    assert stub.calls == [{"order_id": "A-1", "amount": 40}]
    seen = [text for _, text in dry_run.model.prompts[-1].results]
    assert "41" in seen[0] and "refunded!" in seen[1]

async def test_unstubbed_write():
    with pytest.raises(AssertionError, match="not stubbed"), DryRun() as dry_run:
        dry_run.model.then(REFUND, "Sorry")
        with contextlib.suppress(Exception):
            await ask("Refund A-1")

async def test_cassette(tmp_path):
    with DryRun(cassette=tmp_path / "c.yaml", record=True) as dry_run:
        dry_run.model.then(LOOK, REFUND, "Done")
        await ask("Refund A-1")
    with DryRun(cassette=tmp_path / "c.yaml") as dry_run:
        assert await ask("Refund A-1") == "Done"
        assert [call.tool for call in dry_run.effects] == ["refund"]

async def test_memory(dry_run):
    dry_run.model.when("", "Noted")
    await ask("first")
    snapshot = dry_run.snapshot()
    await ask("second")
    dry_run.restore(snapshot)
    await ask("third")
    said = [text for role, text in dry_run.model.prompts[-1].messages if role == "user"]
    assert said == (["first", "third"] if REMEMBERS else ["third"])
"""


@pytest.mark.parametrize("framework", AGENTS)
def test_stubs_cassettes_and_snapshots_work_under(framework, tmp_path):
    remembers = f"REMEMBERS = {framework != 'pydantic-ai'}\n"
    (tmp_path / "test_it.py").write_text(TOOLS + AGENTS[framework] + remembers + TESTS)
    with ScriptedModel() as unasked:  # where the clients point, which the kit answers for
        env = unasked.environ | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
        output = run_pytest(tmp_path, "-p", "pytest_asyncio.plugin", "--asyncio-mode=auto", env=env)
    assert "4 passed" in output, output
