"""Three processes with the same scenarios: one without instrument(), one live and one shadow."""

from dataclasses import dataclass

import httpx

from diffing import compare
from dryrun.testing import Reply
from harness.processes import free_port
from shadow_core.asks import open_asks
from shadow_core.config.policy import Policy
from shadow_core.replay import Envelope, KnownTools, ToolPolicy
from shadow_core.run import Run
from shadow_core.traffic import Request

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
}
SCENARIOS = [
    f"tests.dryrun.frameworks.scenarios.{name}"
    for name in ("agents_sdk", "pydantic_agents", "graphs", "mcp_clients", "approvals")
]


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


@dataclass
class Outcome:
    scenario: str
    arguments: dict
    replies: tuple
    result: object
    ledger: list
    run: Run
    prompts: list

    @property
    def calls(self):
        """Tool calls and handoffs, without state."""
        return [each for each in self.run.calls if each.kind != "state"]

    @property
    def steps(self):
        return [(each.tool, each.source) for each in self.calls]

    @property
    def proposals(self):
        return [ask.asked.tool for ask in open_asks(self.run, {}) if ask.fate == "waits"]

    def differs_from(self, primary):
        diff = compare(primary.run, self.run, None, Policy()).candidate_diff
        return [each.key for each in diff.findings if "effect" in each.kind]

    @property
    def seen(self):
        """What the model was shown."""
        return [prompt.messages for prompt in self.prompts]


class Lab:
    def __init__(self, processes, model, scenarios=SCENARIOS):
        self.model = model
        self.ports = {side: free_port() for side in ("plain", "live", "shadow", "mcp")}
        self.mcp_url = f"http://127.0.0.1:{self.ports['mcp']}"
        started = {
            "mcp": processes.asgi("tests.dryrun.frameworks.mcp_server:app", self.ports["mcp"])
        }
        for side in ("plain", "live", "shadow"):
            folder = processes.folder / ("plain" if side == "plain" else "shared")
            (folder / side).mkdir(parents=True)
            env = {
                "SCENARIO_SIDE": side,
                "SCENARIO_MODULES": " ".join(scenarios),
                "HOME": str(folder / side),
                "SCENARIO_FOLDER": str(folder),
                "SHADOWLANE_MODE": "shadow" if side == "shadow" else "live",
                "MCP_URL": self.mcp_url,
                "TRUSTED_MCP": f"{self.mcp_url}/trusted/mcp tests.dryrun.frameworks.mcp_server",
            }
            env |= model.environ | NO_TELEMETRY
            started[side] = processes.asgi(
                "tests.dryrun.frameworks.host:app", self.ports[side], env
            )
        for side, process in started.items():
            process.wait_for_port(self.ports[side], timeout=220)
        self.client = httpx.Client(timeout=120)

    def _run(self, side, scenario, arguments, replies, envelope=None):
        self.model.prompts.clear()
        self.model._replies.clear()
        self.model.then(*replies)
        asked = {"scenario": scenario, "arguments": arguments, "envelope": envelope}
        answer = self.client.post(f"http://127.0.0.1:{self.ports[side]}", json=asked).json()
        assert "crash" not in answer, f"{side}: {answer['crash']}"
        run = Run.from_dict(answer["run"])
        assert (run.blocked, answer["faults"]) == ([], {})
        assert [ask for ask in open_asks(run, {}) if ask.fate == "unseen"] == []
        ledger = answer["ledger"] + self.client.delete(f"{self.mcp_url}/ledger").json()
        prompts = list(self.model.prompts)
        return Outcome(scenario, arguments, replies, answer["result"], ledger, run, prompts)

    def live(self, scenario, *replies, **arguments):
        """The primary's run, which must be just what happens without dryrun."""
        plain = self._run("plain", scenario, arguments, replies)
        live = self._run("live", scenario, arguments, replies)
        assert (live.result, live.ledger, live.seen) == (plain.result, plain.ledger, plain.seen)
        return live

    def shadow(self, primary, *replies, reads=(), **arguments):
        """A replay, with the primary's replies unless others are given. `reads` is the config."""
        tools = {name: ToolPolicy("read") for name in reads}
        envelope = Envelope("run", Request("POST", "/"), primary.run.calls, tools)
        envelope.known_tools = KnownTools([])  # so the adapters must know each tool that is offered
        arguments = primary.arguments | arguments
        return self._run(
            "shadow", primary.scenario, arguments, replies or primary.replies, envelope.to_dict()
        )

    def followed_up(self, primary, *requests):
        """The last of these replays, each of which begins with what the one before it saved.

        A request is the model's reply, and the arguments that differ from the primary's.
        """
        memory = None
        for reply, arguments in requests:
            envelope = Envelope("run", Request("POST", "/"), primary.run.calls, memory=memory)
            envelope.keep_memory = True
            arguments = primary.arguments | arguments
            last = self._run("shadow", primary.scenario, arguments, [reply], envelope.to_dict())
            memory = last.run.memory
            assert (memory is not None, last.ledger, last.run.tainted) == (True, [], False)
        return last

    def handshake(self, side):
        return self.client.get(f"http://127.0.0.1:{self.ports[side]}").json()
