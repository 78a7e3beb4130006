"""LangChain's tools, whoever calls them: an agent, a ToolNode or a graph node's own code.

A call is taken at `_run`, so callbacks, validation and error handling work as they always do.
"""

import functools
import importlib
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._graph_values import is_command, mapped, portable, restored
from dryrun.integrations.frameworks._tools import list_tool, mentions, offered_as, return_type
from dryrun.replay._plausible import plausible
from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import closure_of, harmless_if_live, require
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.runtime._tool import Tool
from dryrun.tools._coverage import note_covered, note_harmless
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched
from shadow_core.replay import DeclaredTool

_ORIGIN = "a LangChain tool"
_named: Counter[str] = Counter()  # how many tools each listed name stands for
_MCP_ADAPTERS = ("langchain.mcp.tools", "langchain_mcp_adapters.tools")
# Their tools change nothing but the graph's state.
_BOOKKEEPING = (
    "langchain.agents.middleware.todo",
    "langchain.agents.middleware.tool_search",
    "langgraph_supervisor.handoff",
    "langgraph_swarm.handoff",
)


def install(module: Any) -> None:
    base = require(module, "BaseTool")
    require(base, "_filter_injected_args")
    patcher.each_subclass(base, _patch_class)
    patcher.patch(base, "run", _run, "tool_call_id")
    patcher.patch(base, "arun", _arun, "tool_call_id")
    patcher.each_instance(base, "__init__", _list_tool)
    patcher.patch(base, "__setattr__", _set_attribute)
    patcher.patch(base, "model_copy", _copy)


def patch_tool_nodes(module: Any) -> None:
    """Only a node is sure to run a tool through its class. A loop by hand may call `tool.func`."""

    def note(node: Any) -> None:
        for name in node.tools_by_name:
            note_covered(name)

    patcher.each_instance(module.ToolNode, "__init__", note)


def patch_output_tools(module: Any) -> None:
    """Of `create_agent(response_format=...)`."""

    def note(binding: Any) -> None:
        note_harmless(binding.tool.name)
        if process.tools.get(binding.tool.name) == DeclaredTool(None, _ORIGIN):
            del process.tools[binding.tool.name]  # or the gate would wait for its first write

    patcher.each_instance(module.OutputToolBinding, "__init__", note)


def patch_structured_output(module: Any) -> None:
    """Of `with_structured_output`, whose parser takes the one call as the answer."""

    def note(parser: Any) -> None:
        if not parser.first_tool_only:
            return
        convert = importlib.import_module("langchain_core.utils.function_calling")
        schemas = map(convert.convert_to_openai_tool, getattr(parser, "tools", ()))
        names = [each["function"]["name"] for each in schemas]
        for name in filter(None, (*names, getattr(parser, "key_name", None))):
            if name not in process.tools:
                note_harmless(name)

    patcher.each_instance(module.JsonOutputToolsParser, "__init__", note)


def stop_tracing(_: Any) -> None:
    """Shadow runs would show up among production's traces, and the POST trips the tripwire."""
    if process.shadow:
        patcher.patch(
            importlib.import_module("langsmith.utils"), "tracing_is_enabled", lambda *_, **__: False
        )


def _patch_class(cls: Any) -> None:
    patcher.patch(cls, "_run", _body)
    patcher.patch(cls, "_arun", _async_body)


def _function_of(tool: Any, body: Any) -> Any:
    """The user's function that `body`, a `_run` or `_arun`, ends in."""
    if body.__module__ not in ("langchain_core.tools.structured", "langchain_core.tools.simple"):
        return tool._run if body.__module__ == "langchain_core.tools.base" else body
    return (tool.coroutine or tool.func) if body.__name__ == "_arun" else tool.func


def _is_graph(function: Any) -> bool:
    """Whether it is `graph.as_tool()`: a sub-agent, whose own tools are covered."""
    if getattr(function, "__module__", None) != "langchain_core.tools.convert":
        return False
    cell = closure_of(function).get("runnable")
    runnable = cell and getattr(cell.cell_contents, "bound", cell.cell_contents)
    return isinstance(runnable, getattr(sys.modules.get("langgraph.pregel"), "Pregel", ()))


def _runs_in_shadow(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    return module in _MCP_ADAPTERS or module in _BOOKKEEPING or _is_graph(function)


def _list_tool(tool: Any) -> None:
    function = _function_of(tool, tool._arun)
    if getattr(function, "__module__", None) in _MCP_ADAPTERS:
        note_covered(tool.name)
    elif _runs_in_shadow(function):
        note_harmless(tool.name)
    else:
        list_tool(tool.name, function, _ORIGIN)
        if not declared(plain := _function_of(tool, tool._run)):  # it may have one of each
            tool_code.note(tool.name, plain)
        if tool.name in process.tools:
            _named[tool.name] += 1


def _set_attribute(original: Any, tool: Any, name: str, value: Any, /) -> None:
    before = vars(tool).get("name") if name == "name" else None
    original(tool, name, value)
    if before:
        _rename(before, tool)


def _copy(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    copy = original(tool, *args, **kwargs)
    _rename(tool.name, copy)
    return copy


def _rename(before: str, tool: Any) -> None:
    """The old name would stay listed as a write, for whose first use the gate waits."""
    if tool.name == before:
        return
    with process.guard("listing_tools"):
        _list_tool(tool)
        if _named[before] > 1:  # another tool has that name too
            _named[before] -= 1
        elif process.tools.get(before) == DeclaredTool(None, _ORIGIN):
            del _named[before], process.tools[before]


def _describe_tool(tool: Any, function: Any) -> Tool:
    returns = return_type(function)
    if mentions(returns, "Command", "ToolMessage"):
        returns = Any
    return Tool(
        tool.name,
        returns=returns,
        encode=portable,
        failed=lambda result: getattr(result, "type", "") == "tool" and result.status == "error",
    )


def _arguments(tool: Any, body: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    base = sys.modules["langchain_core.tools.base"]
    arguments = tool._filter_injected_args(kwargs)
    arguments.pop(base._get_runnable_config_param(body), None)
    if args:  # a tool called with a bare string gets it by position
        arguments |= dict(zip(tool.args, args, strict=False))
    return arguments


def _in_response_format(tool: Any, result: Any) -> Any:
    if not process.shadow:
        return result
    result = restored(result)
    wants_pair = tool.response_format == "content_and_artifact"
    return (result, None) if wants_pair and not isinstance(result, tuple) else result


def _plan(body: Any, tool: Any, args: Any, kwargs: Any) -> tuple[Tool, Any] | None:
    """What to dispatch, or None if the call is covered further in or needs no cover."""
    with harmless_if_live("langchain"):
        function = _function_of(tool, body)
        if not (declared(function) or _runs_in_shadow(function)):
            return _describe_tool(tool, function), _arguments(tool, body, args, kwargs)
    return None


def _body(body: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(body, tool, *args, **kwargs)
    if not is_watched():
        return run()
    plan = _plan(body, tool, args, kwargs)
    return _in_response_format(tool, call_tool(*plan, run) if plan else run())


async def _async_body(body: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(body, tool, *args, **kwargs)
    if not is_watched():
        return await run()
    if plan := _plan(body, tool, args, kwargs):
        return _in_response_format(tool, await acall_tool(*plan, run))
    from_mcp = getattr(getattr(tool, "coroutine", None), "__module__", None) in _MCP_ADAPTERS
    with offered_as(tool.name if from_mcp else ""):
        return _in_response_format(tool, await run())


def _run(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    note_covered(tool.name)
    return _finished(tool, original(tool, *args, **kwargs), kwargs.get("tool_call_id"))


async def _arun(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    note_covered(tool.name)
    return _finished(tool, await original(tool, *args, **kwargs), kwargs.get("tool_call_id"))


def _finished(tool: Any, result: Any, call_id: str | None) -> Any:
    if recorder := current():
        with process.guard("handoff"):
            for node in _destinations(result):
                recorder.handoff(node)
    return _with_call_id(tool, result, call_id) if process.shadow and call_id else result


def _destinations(result: Any) -> Iterator[str]:
    for command in filter(is_command, result if isinstance(result, list) else [result]):
        for target in command.goto if isinstance(command.goto, list | tuple) else [command.goto]:
            if (node := getattr(target, "node", target)) != "__end__":
                yield str(node)


def _with_call_id(tool: Any, result: Any, call_id: str) -> Any:
    """A ToolMessage from the tape answers the primary's call, which had another id."""
    messages = importlib.import_module("langchain_core.messages")
    ids: list[str] = []

    def note(value: Any) -> Any:
        if isinstance(value, messages.ToolMessage):
            ids.append(value.tool_call_id)
        return value

    def readdress(value: Any) -> Any:
        if isinstance(value, messages.ToolMessage) and value.tool_call_id == ids[-1]:
            return value.model_copy(update={"tool_call_id": call_id})
        if isinstance(value, messages.AIMessage):
            calls = [
                call | {"id": call_id} if call["id"] == ids[-1] else call
                for call in value.tool_calls
            ]
            return value.model_copy(update={"tool_calls": calls})
        return value

    mapped(result, note)
    if is_command(result) and not (result.update or result.goto or result.resume):
        # Made up from the annotation. A ToolNode needs an answer to the call.
        return messages.ToolMessage(plausible(str), tool_call_id=call_id, name=tool.name)
    return mapped(result, readdress) if ids and call_id not in ids else result
