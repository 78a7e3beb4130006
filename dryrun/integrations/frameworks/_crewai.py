"""CrewAI's tools. Its hooks let a call through when they fail, so they are not used.

A tool class is taken at `_run`, and a tool made from a function at that function. Validation,
usage limits and events therefore work as they always do.
"""

import functools
import inspect
import sys
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._tools import list_tool, mentions, offered_as, return_type
from dryrun.runtime._patching import harmless_if_live, require
from dryrun.runtime._tool import Tool
from dryrun.tools._coverage import note_covered, note_harmless
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched

_ORIGIN = "a CrewAI tool"
_BASE = "crewai.tools.base_tool"
_MCP_TOOLS = ("crewai.tools.mcp_native_tool", "crewai.tools.mcp_tool_wrapper")
# They delegate to another agent, use the crew's memory, or read what the request brought.
_RUN_IN_SHADOW = (
    "crewai.tools.agent_tools.base_agent_tools",
    "crewai.tools.agent_tools.ask_question_tool",
    "crewai.tools.agent_tools.delegate_work_tool",
    "crewai.tools.agent_tools.add_image_tool",
    "crewai.tools.agent_tools.read_file_tool",
    "crewai.tools.agent_tools.deferred_tool_result_reader",
    "crewai.tools.memory_tools",
    "crewai.skills.tool",
)


def install(module: Any) -> None:
    require(module.BaseTool, "_run")
    patcher.each_subclass(module.BaseTool, _patch_class)
    for name in ("run", "arun", "_run", "_arun"):
        if name in vars(require(module, "Tool")):
            patcher.patch(module.Tool, name, _with_covered_function)
    patcher.each_instance(module.BaseTool, "__init__", _list_tool)


def patch_structured(module: Any) -> None:
    for name in ("invoke", "ainvoke", "_run"):
        patcher.patch(module.CrewStructuredTool, name, _with_covered_function)
    patcher.each_instance(
        module.CrewStructuredTool, "__init__", lambda tool: note_covered(_name_of(tool))
    )


def _patch_class(cls: Any) -> None:
    for name in ("run", "arun", "_run", "_arun"):
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner and owner.__module__ != _BASE:
            passes = owner.__module__ in (*_MCP_TOOLS, *_RUN_IN_SHADOW)
            patcher.patch(cls, name, _call_inner_tool if passes else _method)


def _name_of(tool: Any) -> str:
    """As the model is told it: newer versions turn "Get Order" into get_order."""
    names = sys.modules.get("crewai.utilities.string_utils")
    return str(getattr(names, "sanitize_tool_name", str)(tool.name))


def _list_tool(tool: Any) -> None:
    (note_harmless if tool._run.__module__ in _RUN_IN_SHADOW else note_covered)(_name_of(tool))
    if tool._run.__module__ not in (*_RUN_IN_SHADOW, *_MCP_TOOLS):
        function = tool.func if tool._run.__module__ == _BASE else tool._run
        list_tool(_name_of(tool), function, _ORIGIN)


def _call_inner_tool(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    note_covered(name := _name_of(tool))
    with offered_as(name if original.__module__ in _MCP_TOOLS else ""):
        return original(tool, *args, **kwargs)


def _method(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _dispatch(tool, original.__get__(tool), *args, **kwargs)


def _dispatch(tool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    run, described = functools.partial(function, *args, **kwargs), None
    note_covered(_name_of(tool))
    if is_watched() and not declared(function):
        with harmless_if_live("crewai"):
            fields = getattr(tool.args_schema, "model_fields", None) or {}
            names = [*fields, *map(str, range(len(fields), len(args)))]
            arguments = dict(zip(names, args, strict=False)) | kwargs
            returns = return_type(function)
            described = Tool(
                _name_of(tool),
                returns=Any if mentions(returns, "ToolFailure") else returns,
                failed=lambda result: type(result).__name__ == "ToolFailure",
            )
    if described is None:
        return run()
    dispatch = acall_tool if inspect.iscoroutinefunction(function) else call_tool
    return dispatch(described, arguments, run)


def _with_covered_function(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These call `tool.func` by several paths, so it is changed in place."""
    if is_watched():
        with harmless_if_live("crewai"):
            tool.func = _covered(tool)
    return original(tool, *args, **kwargs)


def _covered(tool: Any) -> Any:
    owner = getattr(tool.func, "__self__", None)
    if isinstance(owner, sys.modules[_BASE].BaseTool) and tool.func.__name__ in ("_run", "_arun"):
        return getattr(owner, tool.func.__name__)  # it may have been bound before the patch
    return patcher.wrap(tool.func, functools.partial(_dispatch, tool))
