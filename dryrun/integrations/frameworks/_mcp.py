"""The MCP client. Every framework's MCP tools end up in ClientSession, so they are covered here."""

import functools
import importlib
import inspect
import json
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._mcp_servers import is_trusted, tools_of
from dryrun.integrations.frameworks._schemas import instance_of, validator_for
from dryrun.integrations.frameworks._tools import offered_name
from dryrun.runtime._patching import harmless_if_live, require
from dryrun.runtime._process import process
from dryrun.runtime._tool import Tool
from dryrun.tools._dispatch import acall_tool, is_watched

_FIRST_WITH_RESULT_TYPE = "2026-07-28"
_MAX_PAGES = 100
# Any other method is an extension's, and so a write until declared otherwise.
_HARMLESS = frozenset(
    {
        "completion/complete",
        "initialize",
        "logging/setLevel",
        "ping",
        "prompts/get",
        "prompts/list",
        "resources/list",
        "resources/read",
        "resources/subscribe",
        "resources/templates/list",
        "resources/unsubscribe",
        "server/discover",
        "subscriptions/listen",
        "tasks/get",
        "tasks/list",
        "tasks/result",
        "tools/list",
    }
)


class _InvalidArguments(Exception):
    pass


def install(module: Any) -> None:
    session = require(module, "ClientSession")
    patcher.patch(session, "send_request", _send_request, "request", "result_type")
    if hasattr(session, "request"):
        patcher.patch(session, "request", _request, "method", "params")
    listing = "_absorb_tool_listing" if hasattr(session, "_absorb_tool_listing") else "list_tools"
    patcher.patch(session, listing, _list_tools if listing == "list_tools" else _absorb_listing)


def _field(model: Any, name: str) -> Any:
    """mcp 1 names fields as the protocol does, and mcp 2 in snake case."""
    first, *rest = name.split("_")
    return getattr(model, name, getattr(model, first + "".join(map(str.title, rest)), None))


def _kind(session: Any, listed: Any) -> Any:
    hint = _field(_field(listed, "annotations"), "read_only_hint")
    return "read" if hint and is_trusted(session) else None


def _absorb_listing(original: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _note_tools(session, original(session, *args, **kwargs))


async def _list_tools(original: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _note_tools(session, await original(session, *args, **kwargs))


def _note_tools(session: Any, result: Any) -> Any:
    with process.guard("listing_tools"):
        for listed in result.tools:
            tools_of(session)[listed.name] = listed
            kind = _kind(session, listed)
            origin = "readOnlyHint of a trusted MCP server" if kind else "an MCP server's tool"
            process.register(listed.name, kind, origin)
    return result


async def _find_listed_tool(session: Any, name: str) -> Any:
    """A live process makes no request of its own, so it may not know the tool."""
    tools = tools_of(session)
    options: dict[str, Any] = {}
    for _ in range(_MAX_PAGES if process.shadow and name not in tools else 0):
        try:
            page = await session.list_tools(**options)
        except Exception:  # the tape may still answer
            process.count("mcp_listing_failed")
            break
        if name in tools or (cursor := _field(page, "next_cursor")) is None:
            break
        options = {"cursor": cursor}
        if "params" in inspect.signature(session.list_tools).parameters:
            options = {
                "params": importlib.import_module("mcp.types").PaginatedRequestParams(cursor=cursor)
            }
    return tools.get(name)


def _as_json(model: Any) -> Any:
    if not hasattr(model, "model_dump"):
        return model
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def _send_request(
    original: Any, session: Any, /, request: Any, result_type: Any, *args: Any, **kwargs: Any
) -> Any:
    send = functools.partial(original, session, request, result_type, *args, **kwargs)
    asked = getattr(request, "root", request)  # mcp 1 wraps it in a union
    return await _dispatch(session, asked.method, asked.params, result_type, send)


async def _request(original: Any, session: Any, /, method: Any, params: Any, **kwargs: Any) -> Any:
    send = functools.partial(original, session, method, params, **kwargs)
    return await _dispatch(session, method.name, params, method.result_type, send)


async def _dispatch(session: Any, method: str, params: Any, result_type: Any, send: Any) -> Any:
    plan = None
    if method not in _HARMLESS and is_watched():
        with harmless_if_live("mcp"):
            plan = await _plan(session, method, _as_json(params) or {}, result_type)
    if plan is None:
        return await send()
    try:
        result = await acall_tool(*plan, send)
    except _InvalidArguments as error:
        result = _complete(session, {"content": [_text(str(error))], "isError": True})
    if not isinstance(result, dict):
        return result
    build = getattr(result_type, "validate_python", None) or result_type.model_validate
    return build(result, by_name=False) if hasattr(session, "_dispatcher") else build(result)


async def _plan(session: Any, method: str, params: Any, result_type: Any) -> tuple[Tool, Any]:
    if method != "tools/call":

        def simulate(given: Any) -> Any:
            schema = getattr(result_type, "json_schema", None) or result_type.model_json_schema
            return _complete(session, instance_of(schema(), given))

        arguments = {name: value for name, value in params.items() if name != "_meta"}
        return Tool(method, encode=_as_json, simulate=simulate), arguments
    name = params["name"]
    listed = await _find_listed_tool(session, name)
    tool = Tool(
        # A prefix is what tells two servers' tools of one name apart.
        offered_name(name),
        _kind(session, listed),
        encode=_as_json,
        simulate=lambda arguments: _complete(session, _simulated(listed, arguments)),
        validate=lambda arguments: _validate(listed, arguments),
        failed=_failed,
    )
    return tool, params.get("arguments") or {}


def _failed(result: Any) -> bool:
    """A call that asks for input has done nothing yet: it is sent again with the answer."""
    fields = _as_json(result)
    return bool(fields.get("isError")) or fields.get("resultType") == "input_required"


def _complete(session: Any, result: dict[str, Any]) -> dict[str, Any]:
    modern = (getattr(session, "protocol_version", None) or "") >= _FIRST_WITH_RESULT_TYPE
    return result | {"resultType": "complete"} if modern else result


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _validate(listed: Any, arguments: Any) -> None:
    try:
        errors = list(validator_for(_field(listed, "input_schema") or {}).iter_errors(arguments))
    except Exception:  # a schema that cannot be applied proves nothing about the call
        return
    for error in errors:
        # Servers commonly take "7" for 7, and an effect must not be missed for that.
        if not (error.validator in ("type", "anyOf") and isinstance(error.instance, str)):
            raise _InvalidArguments(f"Invalid arguments for {listed.name}: {error.message}")


def _simulated(listed: Any, arguments: Any) -> dict[str, Any]:
    if (schema := _field(listed, "output_schema")) is None:
        return {"content": [_text("ok")], "isError": False}
    value = shown = instance_of(schema, arguments)
    # Python servers wrap a plain value in {"result": ...}, and show it bare.
    if isinstance(value, dict) and list(value) == ["result"]:
        shown = value["result"]
    text = shown if isinstance(shown, str) else json.dumps(shown)
    return {"content": [_text(text)], "structuredContent": value, "isError": False}
