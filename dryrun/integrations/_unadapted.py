"""Agent frameworks whose tools no adapter covers, so that `doctor` can name them."""

import sys
from collections.abc import Iterable

# By the module that shows it to be in use, the name of each.
_FRAMEWORKS = {
    "agent_framework": "Microsoft Agent Framework",
    "agno.agent": "Agno",
    "atomic_agents": "Atomic Agents",
    "autogen": "AG2",
    "autogen_core": "AutoGen",
    "beeai_framework": "BeeAI",
    "camel.agents": "CAMEL",
    "claude_agent_sdk": "Claude Agent SDK",
    "crewai": "CrewAI",
    "dspy": "DSPy",
    "google.adk": "Google ADK",
    "griptape": "Griptape",
    "haystack.tools": "Haystack",
    "langroid": "Langroid",
    "livekit.agents": "LiveKit Agents",
    "llama_index.core": "LlamaIndex",
    "mirascope": "Mirascope",
    "qwen_agent": "Qwen-Agent",
    "semantic_kernel": "Semantic Kernel",
    "smolagents": "smolagents",
    "strands": "Strands Agents",
}


def without_adapter(covered: Iterable[str]) -> list[str]:
    """Those that are imported, and not among the `covered`."""
    known = {_letters(label.partition(" ")[0]) for label in covered}  # without the version
    return [
        name
        for module, name in _FRAMEWORKS.items()
        if module in sys.modules and not known & {_letters(name), _letters(module)}
    ]


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name)).lower()
