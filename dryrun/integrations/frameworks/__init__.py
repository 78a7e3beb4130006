"""Patches agent frameworks, so that their tools, handoffs and memory pass through dispatch.

Every patch is on a class or a module, never on one agent: hooks on an agent miss the agents that
it hands off or delegates to.
"""

import functools
import importlib
import re
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

from dryrun.runtime._patching import Patcher
from dryrun.runtime._process import log, process
from shadow_core.errors import ShadowlaneError


class _Framework(NamedTuple):
    distribution: str
    oldest: tuple[int, ...]
    next_major: int  # from here on, tools may run by a path that no patch is on
    adapters: dict[str, str]  # the framework's module: "our module:function" that patches it


_FRAMEWORKS = (
    _Framework("openai-agents", (0, 3, 3), 1, {"agents": "_older_agents:install"}),
    _Framework(
        "pydantic-ai-slim",
        (1, 0),
        3,
        {
            "pydantic_ai": "_pydantic_ai:install",
            "pydantic_ai.conversation_store": "_conversation_stores:install",
        },
    ),
    _Framework(
        "langchain-core",
        (1, 2),
        2,
        {
            "langchain_core.tools.base": "_langchain:install",
            "langchain_core.chat_history": "_langchain_memory:patch_histories",
            "langchain_core.runnables.history": "_langchain_memory:patch_history_runnable",
            "langchain_core.caches": "_langchain_memory:patch_model_caches",
            "langchain_core.callbacks.manager": "_langchain:stop_tracing",
        },
    ),
    _Framework(
        "langgraph-checkpoint",
        (3, 0),
        5,
        {
            "langgraph.checkpoint.base": "_checkpointers:install",
            "langgraph.store.base": "_langgraph_stores:install",
            "langgraph.cache.base": "_langchain_memory:patch_node_caches",
        },
    ),
    _Framework(
        "google-adk",
        (1, 17),
        3,
        {
            "google.adk.tools.base_tool": "_adk:install",
            "google.adk.tools.function_tool": "_adk:patch_functions",
            "google.adk.agents.llm_agent": "_adk:patch_agents",
            "google.adk.code_executors.base_code_executor": "_adk:patch_executors",
            "google.adk.sessions.base_session_service": "_adk_services:patch_sessions",
            "google.adk.memory.base_memory_service": "_adk_services:patch_memory",
            "google.adk.artifacts.base_artifact_service": "_adk_services:patch_artifacts",
        },
    ),
    _Framework(
        "crewai",
        (1, 7),
        2,
        {
            "crewai_core.paths": "_crewai_state:keep_apart",
            "crewai.utilities.paths": "_crewai_state:keep_apart",
            "crewai.tools.base_tool": "_crewai:install",
            "crewai.tools.structured_tool": "_crewai:patch_structured",
            "crewai.flow.persistence.base": "_crewai_state:patch_flows",
            "crewai.memory.unified_memory": "_crewai_state:patch_memory",
            "crewai.memory.memory": "_crewai_state:patch_older_memory",
            "crewai.memory.storage.kickoff_task_outputs_storage": "_crewai_state:patch_task_log",
            "crewai.agents.cache.cache_handler": "_crewai_state:patch_cache",
        },
    ),
    _Framework(
        "llama-index-core",
        (0, 14),
        1,
        {
            "llama_index.core.tools.types": "_llama_index:install",
            "llama_index.core.tools.function_tool": "_llama_index:patch_functions",
            "llama_index.core.storage.chat_store.base": "_llama_memory:patch_stores",
            "llama_index.core.storage.chat_store.base_db": "_llama_memory:patch_stores",
            "llama_index.core.memory.memory": "_llama_memory:patch_memory",
            "llama_index.core.memory.vector_memory": "_llama_memory:patch_vector_memory",
        },
    ),
    _Framework(
        "mcp",
        (1, 16),
        3,
        {
            "mcp.client.session": "_mcp:install",
            "mcp.client.stdio": "_mcp_servers:patch_stdio",
            "mcp.client.sse": "_mcp_servers:patch_sse",
            "mcp.client.streamable_http": "_mcp_servers:patch_http",
        },
    ),
)

patcher = Patcher(once=True)
trusted_mcp_servers: set[str] = set()
_watched: set[str] = set()
_refusals: list[ShadowlaneError] = []


def install(trusted_mcp: Collection[str] = ()) -> None:
    """Patch each framework that the agent imports, whether it already has or does so later."""
    trusted_mcp_servers.update(trusted_mcp)
    if _refusals:
        raise _refusals[0]
    for framework in _FRAMEWORKS:
        for name in framework.adapters:
            if name not in _watched:
                _watched.add(name)
                patcher.when_imported(name, functools.partial(_adapt, framework))


def _adapt(framework: _Framework, module: Any) -> None:
    # Many projects have a package of their own called `agents`.
    if module.__name__ == "agents" and not hasattr(module, "FunctionTool"):
        return
    version = _version(framework.distribution)
    label = f"{framework.distribution} {version or '(version unknown)'}"
    try:
        _check_version(framework, version)
        adapter, _, function = framework.adapters[module.__name__].partition(":")
        getattr(importlib.import_module(f"{__name__}.{adapter}"), function)(module)
    except Exception as error:
        _give_up(framework, label, module.__name__, error)
    else:
        if label not in process.frameworks:
            process.frameworks.append(label)


@functools.cache
def _version(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # vendored or frozen: the patches' own checks remain
        return None


def _check_version(framework: _Framework, version: str | None) -> None:
    numbers = tuple(map(int, re.findall(r"\d+", version or "")))
    if numbers and not framework.oldest <= numbers < (framework.next_major,):
        raise LookupError("this release does not know that version")


def _give_up(framework: _Framework, label: str, module: str, error: Exception) -> None:
    oldest = ".".join(map(str, framework.oldest))
    problem = (
        f"dryrun cannot cover {label}: {error}. Install "
        f"'{framework.distribution}>={oldest},<{framework.next_major}', or upgrade Shadowlane"
    )
    if not process.shadow:
        if process.count(f"uncovered_{framework.distribution}") == 1:
            log.warning("%s. The agent is unaffected, but its runs may lack tool calls", problem)
        return
    # Python keeps the submodules of a failed import, and importing one of those would succeed.
    for name in [name for name in sys.modules if name.startswith(f"{module}.")]:
        del sys.modules[name]
    _refusals.append(ShadowlaneError(f"{problem}. A write could run, so shadow mode is refused"))
    raise _refusals[-1] from None
