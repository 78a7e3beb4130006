import pytest

from tests.dryrun.frameworks.test_install import python

pytestmark = pytest.mark.slow


def test_a_renamed_langchain_tool_is_listed_only_under_its_new_name(tmp_path):
    script = """
from langchain_core.tools import Tool
dryrun.instrument()
made = [Tool(name, str, "A tool.") for name in ("old", "copied", "shared", "shared")]
made[0].name = "new"
made[1].model_copy(update={"name": "copy"})
made[2].name = "own"
print(*sorted(dryrun.runtime._process.process.tools))
"""
    done = python(tmp_path, "shadow", script)
    assert done.stdout == "copy new own shared\n", done.stderr


def test_a_guardrail_is_a_step_only_when_it_trips(tmp_path):
    script = """
import agents
from dryrun.testing._dry_run import DryRun
from dryrun.testing import ScriptedModel
from openai import AsyncOpenAI
dryrun.instrument()

@agents.input_guardrail
def polite(context, agent, text):
    return agents.GuardrailFunctionOutput(None, False)

@agents.output_guardrail
def on_topic(context, agent, text):
    return agents.GuardrailFunctionOutput(None, True)

with ScriptedModel("Try Sencha.") as scripted, DryRun() as dry:
    client = AsyncOpenAI(base_url=scripted.url + "/v1", api_key="none")
    model = agents.OpenAIChatCompletionsModel("scripted", client)
    guards = {"input_guardrails": [polite], "output_guardrails": [on_topic]}
    agent = agents.Agent("desk", model=model, **guards)
    try:
        agents.Runner.run_sync(agent, "Tea?", run_config=agents.RunConfig(tracing_disabled=True))
    except agents.OutputGuardrailTripwireTriggered:
        print([(call.tool, call.guardrail) for call in dry.run.calls])
"""
    done = python(tmp_path, "shadow", script)
    assert done.stdout == "[('on_topic', True)]\n", done.stderr
