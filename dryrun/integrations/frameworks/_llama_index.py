"""LlamaIndex's tools, whoever calls them: an agent, a workflow's step or a query engine."""

import functools
import inspect
import sys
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
from dryrun.tools._coverage import note_covered, note_harmless
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched

_ORIGIN = "a LlamaIndex tool"
_HANDOFF = "llama_index.core.agent.workflow.multi_agent_workflow"
_MCP_TOOLS = "llama_index.tools.mcp.base"
_OUTPUT = "llama_index.core.program.function_program"
_METHODS = ("call", "acall", "__call__")
# Their methods only lead to another tool, or to a function that is covered by itself.
_PASSING = {"BaseTool", "AsyncBaseTool", "BaseToolAsyncAdapter", "FunctionTool", "QueryPlanTool"}


def install(module: Any) -> None:
    require(module.AsyncBaseTool, "acall")
    patcher.each_subclass(module.BaseTool, _patch_class)


def patch_functions(module: Any) -> None:
    require(module.FunctionTool, "real_fn")
    for method, attribute in (("call", "_fn"), ("acall", "_async_fn")):
        if attribute not in inspect.unwrap(getattr(module.FunctionTool, method)).__code__.co_names:
            raise LookupError("its function tools call their functions in a new way")
    patcher.each_instance(module.FunctionTool, "__init__", _cover_functions)


def _is_builtin(cls: type) -> bool:
    return cls.__module__.startswith("llama_index.core.")


def _patch_class(cls: Any) -> None:
    if cls.__name__ in _PASSING and _is_builtin(cls):
        return
    for name in _METHODS:
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner and not (owner.__name__ in _PASSING and _is_builtin(owner)):
            patcher.patch(cls, name, _call_method)
    if "__init__" in vars(cls) and not hasattr(cls, "real_fn"):
        patcher.each_instance(cls, "__init__", _list_tool)


def _kind(tool: Any) -> Any:
    return "read" if type(tool).__name__ == "RetrieverTool" and _is_builtin(type(tool)) else None


def _list_tool(tool: Any) -> None:
    # A subclass's own __init__ may not have set it yet.
    if name := getattr(getattr(tool, "metadata", None), "name", None):
        process.register(name, _kind(tool), _ORIGIN)
        tool_code.note(name, tool)
        note_covered(name)


def _call_method(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A tool of a class of its own, which returns a ToolOutput."""
    # Bound first, since LlamaIndex's tracing names a span after the instance.
    run = functools.partial(original.__get__(tool), *args, **kwargs)
    if not is_watched():
        return run()
    note_covered(name := tool.metadata.name or type(tool).__name__)
    if declared(original):
        return run()
    by_position = {"input": args[0] if len(args) == 1 else list(args)} if args else {}
    arguments = by_position | kwargs

    def output(text: Any, is_error: bool = False) -> Any:
        return sys.modules["llama_index.core.tools.types"].ToolOutput(
            content=text, tool_name=name, raw_input=arguments, raw_output=text, is_error=is_error
        )

    described = Tool(
        name,
        _kind(tool),
        encode=lambda result: {"error": str(result)} if _is_error(result) else str(result),
        decode=lambda kept: output(kept) if isinstance(kept, str) else output(kept["error"], True),
        simulate=lambda _: output("ok"),
        failed=_is_error,
    )
    dispatch = acall_tool if inspect.iscoroutinefunction(original) else call_tool
    return dispatch(described, arguments, run)


def _is_error(result: Any) -> bool:
    return bool(getattr(result, "is_error", False))


def _cover_functions(tool: Any) -> None:
    """Changed in place, below the callbacks and the formatting that make a ToolOutput."""
    if "_fn" not in vars(tool) or "_metadata" not in vars(tool):
        return
    module = getattr(tool._real_fn, "__module__", None)
    (note_harmless if module in (_HANDOFF, _OUTPUT) else note_covered)(tool.metadata.name)
    if module not in (_HANDOFF, _MCP_TOOLS):
        list_tool(tool.metadata.name, tool._real_fn, _ORIGIN)
    tool._fn = patcher.wrap(tool._fn, functools.partial(_call, tool))
    tool._async_fn = patcher.wrap(tool._async_fn, functools.partial(_acall, tool))


def _plan(tool: Any, function: Any, args: Any, kwargs: Any) -> tuple[Tool | None, dict[str, Any]]:
    """What to dispatch, unless the call is covered further in, and the model's arguments."""
    real, signature = tool._real_fn, inspect.signature(tool._real_fn)
    note_covered(tool.metadata.name)
    arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
    arguments.pop(getattr(tool, "ctx_param_name", None) or "", None)
    # A tool may have been given two functions, of which only one is declared.
    is_adapter = getattr(function, "__module__", None) == "llama_index.core.tools.function_tool"
    if declared(real if is_adapter else function):
        return None, arguments
    if getattr(real, "__module__", None) in (_HANDOFF, _MCP_TOOLS):
        return None, arguments
    described = Tool(tool.metadata.name or real.__name__, returns=return_type(real))
    described.validate = lambda _: signature.bind(*args, **kwargs)
    return described, arguments


def _call(tool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    run, described = functools.partial(function, *args, **kwargs), None
    if is_watched():
        with harmless_if_live("llama_index"):
            described, arguments = _plan(tool, function, args, kwargs)
    return call_tool(described, arguments, run) if described else run()


async def _acall(tool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    run, changes = functools.partial(function, *args, **kwargs), None
    if is_watched():
        with harmless_if_live("llama_index"):
            described, arguments = _plan(tool, function, args, kwargs)
            store = getattr(kwargs.get(getattr(tool, "ctx_param_name", "")), "store", None)
            before = to_json(await _shared_state(store))
            named = described or declared(tool._real_fn) or tool.metadata
            changes = ToolChanges(named.name, arguments)
    if changes is None:
        return await run()
    module = getattr(tool._real_fn, "__module__", None)
    with offered_as(tool.metadata.name if module == _MCP_TOOLS else ""):
        result = await (acall_tool(described, arguments, run) if described else run())
    if store is not None:
        with harmless_if_live("llama_index"):
            state = await _shared_state(store)
            changes.record(changed(before, state))
            if taped := changes.from_tape():
                await store.set("state", state | taped)
            agent = module == _HANDOFF and await store.get("next_agent", default=None)
            if agent and (recorder := current()):
                recorder.handoff(str(agent))
    return result


async def _shared_state(store: Any) -> dict[str, Any]:
    """The `state` of a workflow's agents, which their prompts show."""
    state = None if store is None else await store.get("state", default=None)
    return state if isinstance(state, dict) else {}
