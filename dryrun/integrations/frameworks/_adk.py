"""Google ADK: tools, transfers and code executors.

A function is taken where it is invoked, so ADK's own argument checks and confirmation come first.
Any other tool is taken at `run_async`. Plugins are not used, since sub-agents can go round them.
"""

import functools
import inspect
import sys
from contextvars import ContextVar
from typing import Any

from dryrun.codec._values import to_json
from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._tool_changes import ToolChanges, changed
from dryrun.integrations.frameworks._tools import list_tool, offered_as, return_type
from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import harmless_if_live, require
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.runtime._tool import Tool
from dryrun.safety.tripwire import block
from dryrun.tools._coverage import note_covered, note_harmless, note_waiting
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched

_ORIGIN = "a Google ADK tool"
# ADK's modules whose tools only steer the agent, load its state, or pass a call on to a sub-agent.
_RUN_IN_SHADOW = {
    *("agent_tool", "google_search_agent_tool", "transfer_to_agent_tool", "exit_loop_tool"),
    *("get_user_choice_tool", "_request_input_tool", "set_model_response_tool"),
    *("_finish_task_tool", "load_memory_tool", "load_artifacts_tool", "load_mcp_resource_tool"),
    *("_model_consult_tool", "base_tool"),  # the base runs nothing: such a tool is the model's
}
_SKILL_READERS = {"ListSkillsTool", "LoadSkillTool", "UnloadSkillTool", "LoadSkillResourceTool"}
_ACTIONS = ("transfer_to_agent", "escalate", "skip_summarization", "artifact_delta")

# The tool that is running, and the model's arguments, to which ADK's layers add credentials.
_running: ContextVar[tuple[Any, dict[str, Any]]] = ContextVar("dryrun_adk_tool", default=(None, {}))


def install(module: Any) -> None:
    require(require(module, "BaseTool"), "run_async", "args", "tool_context")
    patcher.each_subclass(module.BaseTool, _patch_class)


def _patch_class(cls: Any) -> None:
    patcher.patch(cls, "run_async", _run_async)
    patcher.patch(cls, "process_llm_request", _offer_itself)


def patch_requests(module: Any) -> None:
    patcher.patch(module.LlmRequest, "append_tools", _append_tools, "tools")


def _offer_itself(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    _note_offered([tool])
    return original(tool, *args, **kwargs)


def _append_tools(original: Any, request: Any, /, tools: Any, *args: Any, **kwargs: Any) -> Any:
    _note_offered(tools)
    return original(request, tools, *args, **kwargs)


def _note_offered(tools: Any) -> None:
    if is_watched():
        with process.guard("listing_tools"):
            for tool in tools or ():
                _list_tool(tool)
                owner = _owner(tool)
                # A tool that runs nothing may be the client's, as with AG-UI.
                runs = owner.__name__ != "BaseTool"
                steers = runs and _is_control_flow(getattr(tool, "func", None) or owner)
                (note_harmless if steers else note_covered)(tool.name)


def patch_functions(module: Any) -> None:
    patcher.patch(module.FunctionTool, "_invoke_callable", _invoke, "target", "args_to_call")
    if hasattr(module.FunctionTool, "_call_live"):
        patcher.patch(module.FunctionTool, "_call_live", _call_live)


def patch_agents(module: Any) -> None:
    patcher.each_instance(module.LlmAgent, "__init__", _list_tools)


def patch_executors(module: Any) -> None:
    def patch_class(cls: Any) -> None:
        patcher.patch(cls, "execute_code", _execute_code)

    patcher.each_subclass(module.BaseCodeExecutor, patch_class)


def _is_from_adk(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("google.adk.")


def _is_control_flow(thing: Any) -> bool:
    return _is_from_adk(thing) and (
        thing.__module__.rpartition(".")[2] in _RUN_IN_SHADOW
        or getattr(thing, "__name__", "") in _SKILL_READERS
    )


def _is_a(tool: Any, name: str) -> bool:
    return any(cls.__name__ == name and _is_from_adk(cls) for cls in type(tool).__mro__)


def _owner(tool: Any) -> type:
    """The class that wrote the tool's `run_async`, or what that calls to do the work."""
    names = {"run_async", "_run_async_impl"}
    return next(cls for cls in type(tool).__mro__ if names & vars(cls).keys())


def _is_covered_by_inner_patch(tool: Any) -> bool:
    owner = _owner(tool)
    if not (_is_a(tool, "FunctionTool") and _is_from_adk(owner)):
        return _is_control_flow(owner) or (_is_from_adk(owner) and _is_a(tool, "McpTool"))
    function = inspect.unwrap(tool.func)
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return not yields or declared(tool.func) is not None


def _list_tools(agent: Any) -> None:
    for tool in agent.tools:
        _list_tool(tool)


def _list_tool(tool: Any) -> None:
    if _is_a(tool, "BaseRetrievalTool") and _is_from_adk(_owner(tool)):
        process.register(tool.name, "read", "a Google ADK retrieval tool")
    elif _is_a(tool, "BaseTool"):
        function = getattr(tool, "func", None)
        if not (_is_control_flow(function or _owner(tool)) or _is_a(tool, "McpTool")):
            list_tool(tool.name, function or tool, _ORIGIN)
    elif callable(tool) and not _is_control_flow(tool):
        list_tool(getattr(tool, "__name__", type(tool).__name__), tool, _ORIGIN)


def _failed(result: Any) -> bool:
    """ADK's convention, which its own tools follow."""
    fields = result if isinstance(result, dict) else {}
    return bool(fields.get("error")) or str(fields.get("status")).lower() == "error"


async def _run_async(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(original, tool, *args, **kwargs)
    if not is_watched() or _running.get()[0] is tool:
        return await run()
    call = None
    with harmless_if_live("adk"):
        given = dict(zip(("args", "tool_context"), args, strict=False)) | kwargs
        call = _ToolCall(tool, dict(given.get("args") or {}), given.get("tool_context"))
    if call is None:
        return await run()
    before = _running.get()
    _running.set((tool, call.arguments))
    try:
        if call.described:
            result = await acall_tool(call.described, call.arguments, run)
        else:
            with offered_as(tool.name if _is_a(tool, "McpTool") else ""):
                result = await run()
    finally:
        _running.set(before)
    with harmless_if_live("adk"):
        call.finish()
    return result


class _ToolCall:
    def __init__(self, tool: Any, arguments: dict[str, Any], context: Any) -> None:
        self.arguments, self._context = arguments, context
        self._name, self.described = tool.name, None
        _list_tool(tool)
        note_covered(tool.name)
        if not _is_covered_by_inner_patch(tool):
            retrieves = _is_a(tool, "BaseRetrievalTool") and _is_from_adk(_owner(tool))
            self.described = Tool(tool.name, "read" if retrieves else None, failed=_failed)
        decorated = declared(getattr(tool, "func", None))
        self._changes = ToolChanges(decorated.name if decorated else tool.name, arguments)
        self._state, self._actions = to_json(self._now())

    def _now(self) -> list[dict[str, Any]]:
        if (actions := getattr(self._context, "actions", None)) is None:
            return [{}, {}]
        return [actions.state_delta, {name: getattr(actions, name) for name in _ACTIONS}]

    def finish(self) -> None:
        events = getattr(self._context, "actions", None)
        waiting = getattr(events, "requested_tool_confirmations", ())
        if waiting and self._context.function_call_id in waiting:
            note_waiting(self._name, self.arguments)  # early versions go on to ask the model
        state, actions = self._now()
        own = {"state": changed(self._state, state), "actions": changed(self._actions, actions)}
        self._changes.record({name: part for name, part in own.items() if part})
        taped = self._changes.from_tape() if self._actions else {}
        for key, value in taped.get("state", {}).items():
            self._context.state[key] = value
        for name in taped.get("actions", {}).keys() & _ACTIONS:
            setattr(self._context.actions, name, taped["actions"][name])
        agent = (taped.get("actions") or own["actions"]).get("transfer_to_agent")
        if agent and (recorder := current()):
            recorder.handoff(str(agent))


async def _invoke(original: Any, tool: Any, /, target: Any, args_to_call: Any) -> Any:
    run = functools.partial(original, tool, target, args_to_call)
    # It also invokes the function that says whether a call needs confirming.
    if target is not tool.func or not is_watched() or declared(target) or _is_control_flow(target):
        return await run()
    running, given = _running.get()
    hidden = getattr(tool, "_ignore_params", ())
    names = given.keys() if running is tool else args_to_call.keys()
    arguments = {n: v for n, v in args_to_call.items() if n in names and n not in hidden}
    described = Tool(tool.name, returns=return_type(target), failed=_failed)
    return await acall_tool(described, arguments, run)


def _call_live(original: Any, tool: Any, /, **kwargs: Any) -> Any:
    if process.shadow and not declared(tool.func):
        block("tool", tool.name, "declare this streaming tool with @dryrun.read or @dryrun.write")
    return original(tool, **kwargs)


def _execute_code(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(original, executor, *args, **kwargs)
    if not is_watched():
        return run()
    given = kwargs.get("code_execution_input") or args[1]
    result = sys.modules["google.adk.code_executors.code_execution_utils"].CodeExecutionResult
    tool = Tool(
        "execute_code",
        returns=result,
        simulate=lambda _: result(stdout="ok"),
        failed=lambda outcome: bool(getattr(outcome, "exit_code", None)),
    )
    tool_code.note(tool.name, executor)
    return call_tool(tool, {"code": given.code}, run)
