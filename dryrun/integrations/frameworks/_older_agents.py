"""The OpenAI Agents SDK before 0.22, where a function tool does not say which function it has.

The tool is changed in place, below the SDK's validation and its error handling.
"""

import asyncio
import functools
import importlib
import inspect
import sys
import types
from typing import Any

from dryrun.integrations.frameworks import (
    _agents_guardrails,
    _agents_sessions,
    _openai_agents,
    patcher,
)
from dryrun.integrations.frameworks._openai_agents import (
    _ORIGIN,
    _callback_of,
    _execute_handoffs,
    _list_other_tools,
    _note_offered,
    _patch_handlers,
    _use_computer,
)
from dryrun.integrations.frameworks._tools import (
    list_tool,
    offered_as,
    parsed_arguments,
    return_type,
)
from dryrun.runtime._patching import closure_of, harmless_if_live, require
from dryrun.runtime._process import process
from dryrun.runtime._tool import Tool
from dryrun.tools._coverage import note_harmless
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, is_watched

_BODY_CELLS = ("_on_invoke_tool_impl", "invoke_func_impl")


def install(agents: Any) -> None:
    """Any version of the SDK."""
    if hasattr(importlib.import_module("agents.tool"), "_invoke_function_tool_with_metadata"):
        _openai_agents.install(agents)
        return
    _check_private_details(agents)
    if first := sys.modules.get("agents._run_impl"):
        handoffs, computer = first.RunImpl, first.ComputerAction
    else:
        handoffs = importlib.import_module("agents.run_internal.turn_resolution")
        computer = importlib.import_module("agents.run_internal.tool_actions").ComputerAction
    patcher.patch(handoffs, "execute_handoffs", _execute_handoffs, "run_handoffs")
    names = ("_execute_action_and_capture", "_get_screenshot_sync", "_get_screenshot_async")
    for name in [name for name in names if hasattr(computer, name)] or names:
        patcher.patch(computer, name, _use_computer, "tool_call")
    patcher.each_subclass(
        agents.AgentBase, lambda cls: patcher.patch(cls, "get_all_tools", _get_all_tools)
    )
    patcher.each_instance(agents.FunctionTool, "__post_init__", _cover)
    patcher.each_instance(agents.Agent, "__post_init__", _list_tools)
    _agents_sessions.install(agents)
    _agents_guardrails.install(agents)


def _check_private_details(agents: Any) -> None:
    def probe() -> None:
        """Probe."""

    agent = require(agents, "Agent")("probe")
    if _function_of(_body_of(agents.function_tool(probe))) is not probe:
        raise LookupError("its function tools are built in a new way")
    if not _is_sub_agent(agent.as_tool("probe", "")):
        raise LookupError("its sub-agents are built in a new way")
    if _callback_of(agents.handoff(agent, on_handoff=lambda _: None)) is None:
        raise LookupError("a handoff's callback cannot be found")


def _place_of_body(tool: Any) -> tuple[Any, str]:
    """The object and attribute that hold what runs below the error handling."""
    invoke = tool.on_invoke_tool
    if hasattr(invoke, "_invoke_tool_impl"):
        return invoke, "_invoke_tool_impl"
    is_the_sdks = str(getattr(invoke, "__module__", "")).startswith("agents.")
    cells = closure_of(invoke) if is_the_sdks and not hasattr(invoke, "__wrapped__") else {}
    cell = next((cells[name] for name in _BODY_CELLS if name in cells), None)
    return (cell, "cell_contents") if cell else (tool, "on_invoke_tool")


def _body_of(tool: Any) -> Any:
    body = getattr(*_place_of_body(tool))
    return getattr(body, "dryrun_body", body)


def _function_of(body: Any) -> Any:
    cell = closure_of(body).get("the_func") if inspect.isfunction(body) else None
    return cell.cell_contents if cell else body


def _is_sub_agent(tool: Any) -> bool:
    return getattr(_function_of(_body_of(tool)), "__module__", None) == "agents.agent"


def _is_from_mcp_client(body: Any) -> bool:
    """Such a call is covered in the MCP client. A hand-written MCPServer may use none."""
    client = getattr(sys.modules.get("agents.mcp.server"), "_MCPServerWithClientSession", ())
    is_mcp = isinstance(body, functools.partial) and body.func.__name__ == "invoke_mcp_tool"
    return is_mcp and isinstance(body.args[0], client)


def _name_of(tool: Any) -> str:
    return str(getattr(tool, "qualified_name", tool.name))


def _cover(tool: Any) -> None:
    place = _place_of_body(tool)
    body = getattr(*place)
    if hasattr(body, "dryrun_body") or _is_sub_agent(tool):
        return

    async def covered(context: Any, text: str) -> Any:
        if not is_watched():
            return await body(context, text)
        return await _call(_name_of(tool), body, context, text)

    if inspect.isfunction(body):
        functools.update_wrapper(covered, body)  # the SDK reads the context's annotation
    covered.dryrun_body = body  # type: ignore[attr-defined]
    setattr(*place, covered)


async def _call(name: str, body: Any, context: Any, text: str) -> Any:
    function = _function_of(body)
    if declared(function):
        return await body(context, text)
    if _is_from_mcp_client(body):
        with offered_as(name):
            return await body(context, text)
    described, arguments = Tool(name, returns=return_type(function)), parsed_arguments(text)
    if function is body:
        return await acall_tool(described, arguments, lambda: body(context, text))
    cells = closure_of(body)

    async def dispatched(*args: Any, **kwargs: Any) -> Any:
        async def run() -> Any:
            if inspect.iscoroutinefunction(function):
                return await function(*args, **kwargs)
            if "is_sync_function_tool" in cells:  # the versions that run it in a thread
                return await asyncio.to_thread(function, *args, **kwargs)
            return function(*args, **kwargs)

        return await acall_tool(described, arguments, run)

    changes = {"the_func": dispatched, "is_sync_function_tool": False}
    closure = [types.CellType(changes[n]) if n in changes else cell for n, cell in cells.items()]
    twin = types.FunctionType(body.__code__, body.__globals__, None, None, tuple(closure))
    return await twin(context, text)


def _list_tools(agent: Any) -> None:
    for tool in agent.tools:
        if hasattr(tool, "params_json_schema") and not _is_sub_agent(tool):
            list_tool(_name_of(tool), _function_of(_body_of(tool)), _ORIGIN)
    _list_other_tools(agent)


async def _get_all_tools(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    tools = await original(agent, *args, **kwargs)
    if is_watched():
        with process.guard("listing_tools"):
            _list_tools(agent)
            _note_offered(agent, tools)
        with harmless_if_live("openai_agents"):
            for tool in tools:
                if hasattr(tool, "params_json_schema"):
                    _cover(tool)  # again, since `on_invoke_tool` may have been set later
                    if _is_sub_agent(tool):
                        note_harmless(tool.name)
            _patch_handlers(tools)
    return tools
