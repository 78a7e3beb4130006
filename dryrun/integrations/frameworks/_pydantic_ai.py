"""Pydantic AI: toolsets and output functions."""

import copy
import functools
import importlib
import importlib.util
import os
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._schemas import instance_of
from dryrun.integrations.frameworks._tools import (
    list_tool,
    mentions,
    offered_as,
    offered_name,
    return_type,
)
from dryrun.replay._plausible import plausible
from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import harmless_if_live, require
from dryrun.runtime._process import process
from dryrun.runtime._recorder import recording
from dryrun.runtime._tool import Tool
from dryrun.tools._coverage import note_covered, note_harmless, note_recorded_as
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, is_watched, kind_of

# Besides the wrappers, these toolsets only pass a call on. MCP is covered in its client.
_ROUTERS = {"AbstractToolset", "CombinedToolset", "DynamicToolset", "MCPToolset", "OutputToolset"}


def _module(name: str) -> Any:
    return importlib.import_module(f"pydantic_ai.{name}")


def install(pydantic_ai: Any) -> None:
    output, toolsets = _module("_output"), _module("toolsets")
    is_public = importlib.util.find_spec("pydantic_ai.tool_manager") is not None
    manager = _module("tool_manager" if is_public else "_tool_manager").ToolManager
    if hasattr(manager, "execute_tool_call"):
        patcher.patch(manager, "execute_tool_call", _execute, "validated")
    else:
        patcher.patch(manager, "_call_tool", _validate_and_execute, "call")
    patcher.patch(manager, "for_run_step", _for_run_step)
    require(toolsets.AbstractToolset, "call_tool", "name", "tool_args", "ctx", "tool")
    patcher.each_subclass(toolsets.AbstractToolset, _patch_toolset)
    older = "execute_traced_output_function"
    name = older if hasattr(output, older) else "execute_output_function"
    patcher.patch(output, name, _output_function, "run_context", "args")
    if hasattr(output, "execute_choice_action"):
        patcher.patch(output, "execute_choice_action", _choice_action, "action")
    patcher.each_instance(toolsets.FunctionToolset, "add_tool", _list_tools)
    patcher.each_instance(output.ObjectOutputProcessor, "__init__", _list_output_function)
    if process.shadow:
        # The check writes a cache file from a thread, which trips the tripwire.
        os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")


def _list_tools(toolset: Any) -> None:
    for name, tool in toolset.tools.items():
        list_tool(name, tool.function, "a Pydantic AI tool")


def _list_output_function(processor: Any) -> None:
    if schema := processor._function_schema:
        list_tool(_name_of(schema.function), schema.function, "a Pydantic AI output function")


def _patch_toolset(cls: Any) -> None:
    """Calls are taken where they end, so that wrappers such as approval still have their say."""
    owner = next(base for base in cls.__mro__ if "call_tool" in vars(base))
    routes = owner.__name__ in _ROUTERS or issubclass(owner, _module("toolsets").WrapperToolset)
    if not (routes and owner.__module__.startswith("pydantic_ai.")):
        patcher.patch(cls, "call_tool", _call_tool)


async def _for_run_step(original: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These are the tools of the next model request, under the names that the model is told."""
    step = await original(manager, *args, **kwargs)
    if is_watched():
        with process.guard("listing_tools"):
            for name, tool in (step.tools or {}).items():
                (note_harmless if tool.tool_def.kind == "output" else note_covered)(name)
                while hasattr(tool, "source_tool"):
                    tool = tool.source_tool
                if decorated := declared(_function_of(tool)):
                    note_recorded_as(name, decorated.name)
    return step


async def _execute(original: Any, manager: Any, validated: Any, **kwargs: Any) -> Any:
    # Wrappers rename and copy a tool, but they all keep its validator.
    with offered_as(validated.call.tool_name, getattr(validated.tool, "args_validator", None)):
        return await original(manager, validated, **kwargs)


async def _validate_and_execute(
    original: Any, manager: Any, call: Any, *args: Any, **kw: Any
) -> Any:
    tool = (manager.tools or {}).get(call.tool_name)
    with offered_as(call.tool_name, getattr(tool, "args_validator", None)):
        return await original(manager, call, *args, **kw)


def _only_forwards(toolset: Any, tool: Any) -> bool:
    """Whether a user's toolset only stands in front of the one that has the tool."""
    toolsets = _module("toolsets")
    if isinstance(toolset, toolsets.WrapperToolset | toolsets.CombinedToolset):
        return tool.toolset is not toolset
    return any(cls.__module__ == "pydantic_ai.mcp" for cls in type(toolset).__mro__)


def _describe_tool(name: str, function: Any) -> Tool:
    returns = return_type(function)
    return Tool(name, returns=Any if mentions(returns, "ToolReturn") else returns)


async def _call_tool(original: Any, toolset: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(original, toolset, *args, **kwargs)
    tool = None
    with harmless_if_live("pydantic_ai"):
        name, arguments, _, found = _positional(args, kwargs)
        if is_watched() and not _only_forwards(toolset, found):
            tool = _tool_of(name, found)
            if _function_of(found) is None:  # a toolset of the project's own
                tool_code.note(tool.name, toolset)
    if tool is None:
        return await run()
    # Its body may call a toolset or an MCP server, and those calls have names of their own.
    with offered_as(""):
        return await (run() if declared(_function_of(found)) else acall_tool(tool, arguments, run))


def _function_of(tool: Any) -> Any:
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


def _tool_of(name: str, tool: Any) -> Tool:
    described = _describe_tool(offered_name(name, tool.args_validator), _function_of(tool))
    if described.returns is Any and (fits := getattr(tool.tool_def, "return_schema", None)):
        described.simulate = functools.partial(instance_of, fits)
    list_tool(described.name, _function_of(tool), "a Pydantic AI tool")
    return described


def _positional(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    return (*args, *(kwargs[name] for name in ("name", "tool_args", "ctx", "tool")[len(args) :]))


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


async def _output_function(original: Any, schema: Any, /, *given: Any, **kwargs: Any) -> Any:
    kwargs |= zip(("run_context", "args", "wrap_validation_errors"), given, strict=False)
    function, arguments = schema.function, kwargs["args"]
    if not is_watched():
        return await original(schema, **kwargs)
    tool = declared(function) or _describe_tool(_name_of(function), function)
    if getattr(kwargs["run_context"], "partial_output", False):
        # Streaming calls it for every partial output. Only the last call counts as an effect.
        if process.shadow and kind_of(tool) != "read":
            return plausible(return_type(function), arguments)
        with recording(None):
            return await original(schema, **kwargs)
    if declared(function):
        return await original(schema, **kwargs)

    # Taken inside, where a ModelRetry is still in a form that the tape can hold.
    async def call(args: dict[str, Any], context: Any) -> Any:
        return await acall_tool(tool, arguments, lambda: schema.call(args, context))

    dispatched = copy.copy(schema)
    dispatched.call = call
    return await original(dispatched, **kwargs)


async def _choice_action(original: Any, action: Any) -> Any:
    if declared(action):
        return await original(action)
    arguments = {}
    if isinstance(action, functools.partial):
        arguments = {"args": list(action.args), **action.keywords}
    tool = _describe_tool(_name_of(action), action)
    tool_code.note(tool.name, action)
    return await acall_tool(tool, arguments, lambda: original(action))
