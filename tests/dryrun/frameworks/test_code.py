"""Each framework's tools, stores and jobs are fingerprinted with the code that they reach."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

AGENT = """
import json
import dryrun
dryrun.instrument()
import agents, celery, pydantic_ai
from langchain_core.tools import BaseTool, tool
from dryrun.runtime._code import tool_code
from dryrun.testing._dry_run import DryRun

PROMPT = "Be careful."

def cents(amount):
    return amount * 100

@tool(description="Be careful.")
def by_langchain(amount: int) -> int:
    return cents(amount)

class Pay(BaseTool):
    name: str = "by_class"
    description: str = "Be careful."

    def _run(self, amount: int):
        return cents(amount)

@agents.function_tool
def by_agents(amount: int) -> int:
    return cents(amount)

desk = pydantic_ai.Agent("test", system_prompt=PROMPT)

@desk.tool_plain
def by_pydantic(amount: int) -> int:
    return cents(amount)

@dryrun.user
def login(request):
    return cents(1)

@dryrun.state.store
class Notes:
    def save(self, amount):
        return cents(amount)

jobs = celery.Celery(broker="memory://")

@jobs.task(name="by_celery")
def pay_later(amount):
    return cents(amount)

made = Pay(), agents.Agent("desk", instructions=PROMPT, tools=[by_agents])
with DryRun() as dry:
    dry.stub("by_celery")
    pay_later.delay(5)
tool_code.start("__main__")
print(json.dumps(tool_code.fingerprints))
"""


def test_a_helper_changes_them_all_and_a_prompt_none(tmp_path):
    def fingerprints(old="", new=""):
        (tmp_path / "agent.py").write_text(AGENT.replace(old, new))
        return json.loads(subprocess.check_output([sys.executable, "agent.py"], cwd=tmp_path))

    before, changed = fingerprints(), fingerprints("* 100", "* 10")
    by = {f"by_{name}" for name in ("langchain", "class", "agents", "pydantic", "celery")}
    assert before.keys() == {*by, "dryrun.user.login", "Notes.save"}
    assert [name for name in before if before[name] == changed[name]] == []
    assert fingerprints("careful", "generous") == before
