"""The OpenAI Agents SDK: tools of every local type, and handoffs."""

import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

from dryrun.integrations.frameworks import _agents_guardrails, _agents_sessions, patcher
from dryrun.integrations.frameworks._schemas import instance_of
from dryrun.integrations.frameworks._tools import (
    awaited_if_needed,
    list_tool,
    offered_as,
    parsed_arguments,
    return_type,
)
from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import closure_of, harmless_if_live, require
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.runtime._tool import Tool
from dryrun.tools._coverage import note_covered, note_harmless, note_recorded_as
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, is_watched

_ORIGIN = "an OpenAI Agents SDK tool"
_BLANK_SCREENSHOT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)


def _module(name: str) -> Any:
    return importlib.import_module(f"agents.{name}")


def install(agents: Any) -> None:
    tools, resolution = _module("tool"), _module("run_internal.turn_resolution")
    patcher.patch(
        require(tools, "_FailureHandlingFunctionToolInvoker"), "__call__", _invoke, "input"
    )
    for module in (tools, _module("run_internal.tool_execution")):
        patcher.patch(
            module, "_invoke_function_tool_with_metadata", _invoke_hand_built, "function_tool"
        )
    patcher.each_subclass(
        agents.AgentBase, lambda cls: patcher.patch(cls, "get_all_tools", _get_all_tools)
    )
    computer = require(_module("run_internal.tool_actions"), "ComputerAction")
    patcher.patch(computer, "_execute_action_and_capture", _use_computer, "tool_call")
    patcher.patch(resolution, "execute_handoffs", _execute_handoffs, "run_handoffs")
    _check_private_details(agents)
    _agents_sessions.install(agents)
    _agents_guardrails.install(agents)
    patcher.each_instance(agents.Agent, "__post_init__", _list_tools)
    if process.shadow:
        # Shadow runs would show up among production's traces, and the POST trips the tripwire.
        exporter = _module("tracing.processors").BackendSpanExporter
        for name in ("export", "_export_with_deadline"):
            if hasattr(exporter, name):
                patcher.patch(exporter, name, lambda *_, **__: None)


def _check_private_details(agents: Any) -> None:
    """What the patches read as a call passes must be missed now, not in the middle of a run."""
    probe = agents.Agent("probe")
    tool = probe.as_tool("probe", "")
    if not (tool._is_agent_tool and tool.on_invoke_tool._function_tool is tool):
        raise LookupError("its function tools are built in a new way")
    if not (callable(tool.on_invoke_tool._invoke_tool_impl) and tool.qualified_name):
        raise LookupError("its function tools are invoked in a new way")
    if _callback_of(agents.handoff(probe, on_handoff=lambda _: None)) is None:
        raise LookupError("a handoff's callback cannot be found")


def _list_tools(agent: Any) -> None:
    for tool in agent.tools:
        if _is_a(tool, "FunctionTool") and not (tool._is_agent_tool or _is_from_mcp_client(tool)):
            list_tool(tool.qualified_name, _function_of(tool), _ORIGIN)
    _list_other_tools(agent)


def _list_other_tools(agent: Any) -> None:
    """All but the function tools."""
    for tool in agent.tools:
        if _is_a(tool, "ComputerTool"):
            list_tool("computer", tool.computer, _ORIGIN)
        elif _is_a(tool, "ApplyPatchTool", "CustomTool") or getattr(tool, "executor", None):
            list_tool(tool.name, None, _ORIGIN)
            tool_code.note(tool.name, _handler_of(tool))
    for handoff in getattr(agent, "handoffs", ()):
        if callback := _callback_of(handoff):
            list_tool(_callback_name(handoff, callback), callback, "a handoff's callback")


def _handler_of(tool: Any) -> Any:
    editor = getattr(tool, "editor", None)
    editor = editor._editor if isinstance(editor, _Editor) else editor
    return editor or getattr(tool, "executor", None) or getattr(tool, "on_invoke_tool", None)


def _function_of(tool: Any) -> Any:
    return getattr(tool, "__wrapped__", tool.on_invoke_tool)


def _is_from_mcp_client(tool: Any) -> bool:
    """Such a call is covered in the MCP client. A hand-written MCPServer may use none."""
    reference = getattr(tool, "_mcp_server_ref", None)
    return reference is not None and isinstance(
        reference(), _module("mcp.server")._MCPServerWithClientSession
    )


def _changed_copy(original: Any, **changes: Any) -> Any:
    """A changed copy for one call, made without running `__post_init__` again."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **changes)
    return twin


def _invoke(original: Any, invoker: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Steps in below the SDK's error handling, which turns an exception into a plain result."""
    if is_watched():
        body = functools.partial(_call, invoker._function_tool, invoker._invoke_tool_impl)
        invoker = _changed_copy(invoker, _invoke_tool_impl=body)
    return original(invoker, *args, **kwargs)


def _invoke_hand_built(original: Any, /, *, function_tool: Any, **kwargs: Any) -> Any:
    invoke = function_tool.on_invoke_tool
    if is_watched() and not hasattr(invoke, "__agents_bind_function_tool__"):
        dispatched = patcher.wrap(invoke, functools.partial(_call, function_tool))
        function_tool = _changed_copy(function_tool, on_invoke_tool=dispatched)
    return original(function_tool=function_tool, **kwargs)


async def _call(tool: Any, body: Any, context: Any, text: str) -> Any:
    name, function = tool.qualified_name, _function_of(tool)
    if tool._is_agent_tool or declared(function):
        return await body(context, text)
    if _is_from_mcp_client(tool):
        with offered_as(name):
            return await body(context, text)

    def validate(_: Any) -> None:
        if prepare := getattr(body, "__agents_prepare_arguments__", None):
            prepare(text, name).owner(text, name)

    described = Tool(name, returns=return_type(function), validate=validate)
    if tool.output_json_schema and described.returns is Any:
        described.simulate = lambda arguments: instance_of(tool.output_json_schema, arguments)
    return await acall_tool(described, parsed_arguments(text), lambda: body(context, text))


async def _get_all_tools(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The runner calls these tools' handlers directly, so each tool is changed in place."""
    tools = await original(agent, *args, **kwargs)
    if not is_watched():
        return tools
    with process.guard("listing_tools"):
        _list_tools(agent)
        _note_offered(agent, tools)
    with harmless_if_live("openai_agents"):
        _patch_handlers(tools)
    return tools


def _note_offered(agent: Any, tools: list[Any]) -> None:
    for tool in tools:
        name = "computer" if _is_a(tool, "ComputerTool") else tool.name
        (note_harmless if getattr(tool, "_is_agent_tool", False) else note_covered)(name)
        if _is_a(tool, "FunctionTool"):
            decorated = declared(_function_of(tool))
            own = getattr(tool, "qualified_name", name)
            note_recorded_as(name, decorated.name if decorated else own)
    default_name = _module("handoffs").Handoff.default_tool_name
    for handoff in getattr(agent, "handoffs", ()):
        note_harmless(getattr(handoff, "tool_name", None) or default_name(handoff))


def _is_a(tool: Any, *names: str) -> bool:
    """By name, since each of these types came with a later version."""
    return any(
        cls.__name__ in names and cls.__module__ == "agents.tool" for cls in type(tool).__mro__
    )


def _patch_handlers(tools: list[Any]) -> None:
    for tool in tools:
        if _is_a(tool, "ShellTool", "LocalShellTool") and tool.executor:
            tool.executor = _handler(tool.name, tool.executor, _shell_arguments)
        elif _is_a(tool, "CustomTool"):
            tool.on_invoke_tool = _handler(tool.name, tool.on_invoke_tool, _custom_arguments)
        elif _is_a(tool, "ApplyPatchTool") and not isinstance(tool.editor, _Editor):
            tool.editor = _Editor(tool.name, tool.editor)


def _shell_arguments(request: Any) -> dict[str, Any]:
    action = request.data.action
    return {"commands": action.commands} if hasattr(action, "commands") else action.model_dump()


def _custom_arguments(_: Any, text: str) -> dict[str, Any]:
    return {"input": text}


def _patch_arguments(operation: Any) -> dict[str, Any]:
    return {name: getattr(operation, name, None) for name in ("type", "path", "diff", "move_to")}


def _handler(name: str, handler: Any, arguments: Callable[..., Any]) -> Any:
    def around(original: Any, /, *args: Any) -> Any:
        given = None
        with harmless_if_live("openai_agents"):
            given = arguments(*args) if is_watched() else None
        if given is None:
            return original(*args)
        tool = Tool(name, failed=lambda result: getattr(result, "status", None) == "failed")
        return acall_tool(tool, given, lambda: awaited_if_needed(original(*args)))

    return handler if declared(handler) else patcher.wrap(handler, around)


class _Editor:
    def __init__(self, name: str, editor: Any) -> None:
        self._name, self._editor = name, editor

    def __getattr__(self, attribute: str) -> Any:
        found = getattr(object.__getattribute__(self, "_editor"), attribute)
        edits = attribute in ("create_file", "update_file", "delete_file")
        return _handler(self._name, found, _patch_arguments) if edits else found


def _computer_actions(cls: Any, tool_call: Any) -> list[dict[str, Any]]:
    if hasattr(cls, "_iter_actions") and hasattr(cls, "_serialize_action_payload"):
        return [dict(cls._serialize_action_payload(each)) for each in cls._iter_actions(tool_call)]
    return [tool_call.action.model_dump(exclude_none=True)]  # older versions have one in a call


async def _use_computer(original: Any, cls: Any, computer: Any, tool_call: Any) -> Any:
    actions = None
    with harmless_if_live("openai_agents"):
        actions = _computer_actions(cls, tool_call) if is_watched() else None
    if actions is None:
        return await original(cls, computer, tool_call)
    # Looking at the screen changes nothing, and would otherwise be scored as an effect.
    looks = all(action.get("type") in ("screenshot", "wait") for action in actions)
    tool = Tool("computer.screenshot", "read") if looks else Tool("computer")
    tool.simulate = lambda _: _BLANK_SCREENSHOT
    return await acall_tool(tool, {"actions": actions}, lambda: original(cls, computer, tool_call))


def _callback_holder(handoff: Any) -> Any:
    """`handoff()` keeps `on_handoff` nowhere but in the closure of this function."""
    invoke = getattr(handoff, "on_invoke_handoff", None)
    inner = invoke.args[0] if isinstance(invoke, functools.partial) and invoke.args else invoke
    return inner if "on_handoff" in closure_of(inner) else None


def _callback_of(handoff: Any) -> Any:
    holder = _callback_holder(handoff)
    return holder and closure_of(holder)["on_handoff"].cell_contents


def _callback_name(handoff: Any, callback: Any) -> str:
    name = getattr(callback, "__name__", "")
    return name if name.isidentifier() else f"on_{handoff.tool_name}"


def _dispatched_invoke(handoff: Any) -> Any:
    invoke, callback = handoff.on_invoke_handoff, _callback_of(handoff)
    if callback is None or declared(callback):
        return invoke

    async def dispatched(context: Any, *given: Any) -> None:
        # A callback returns nothing, so the tape cannot stand in for one that is a read.
        tool = Tool(_callback_name(handoff, callback), tape=False, encode=lambda _: None)
        arguments = {"input": given[0]} if given else {}
        await acall_tool(tool, arguments, lambda: awaited_if_needed(callback(context, *given)))

    holder = _callback_holder(handoff)
    cells = closure_of(holder) | {"on_handoff": types.CellType(dispatched)}
    twin = types.FunctionType(
        holder.__code__, holder.__globals__, None, holder.__defaults__, tuple(cells.values())
    )
    return twin if invoke is holder else functools.partial(invoke.func, twin, *invoke.args[1:])


def _execute_handoffs(original: Any, /, *owner: Any, run_handoffs: list[Any], **kwargs: Any) -> Any:
    if is_watched():
        with harmless_if_live("openai_agents"):
            run_handoffs = [_dispatched_handoff(asked) for asked in run_handoffs]
    return original(*owner, run_handoffs=run_handoffs, **kwargs)


def _dispatched_handoff(asked: Any) -> Any:
    invoke = functools.partial(_hand_off, _dispatched_invoke(asked.handoff))
    return _changed_copy(asked, handoff=_changed_copy(asked.handoff, on_invoke_handoff=invoke))


async def _hand_off(invoke: Any, *args: Any) -> Any:
    agent = await invoke(*args)
    if recorder := current():
        recorder.handoff(agent.name)
    return agent
