"""Undoes chosen changes in one of the candidate's model requests."""

import itertools
from collections.abc import Set
from typing import Any

from shadow_core.changes import (
    Change,
    PutBack,
    changes_between,
    likeness,
    parameters_of,
    same_change,
    stretches,
)
from shadow_core.model_requests import Setup, split_request, tool_name
from shadow_core.record import Json
from shadow_core.wire import ModelCall, with_model, with_system_prompt
from shadow_core.wire.shapes import is_instruction, obj

_SAME_STEP = 0.6
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls", "function_call", "toolConfig")


def setup_of(call: ModelCall, endpoint: str = "", digest: str = "") -> Setup:
    parts = split_request(call)
    return Setup(
        digest, call.api, endpoint, call.model, parts.parameters, parts.system, parts.tools
    )


def put_back(call: ModelCall, path: str, asked: PutBack) -> tuple[str, dict[str, Any]] | None:
    """The path and the body, or None if the request has none of the changes."""
    new = setup_of(call)
    step = max(asked.setups, key=lambda each: likeness(each.candidate, new), default=None)
    if step is None or step.primary is None or likeness(step.candidate, new) < _SAME_STEP:
        return None
    old, new.endpoint = step.primary, step.candidate.endpoint
    found = changes_between(old, new)
    # One that is here word for word is not also here in other words.
    loose = [each for each in (*asked.undo, *asked.keep) if each not in found]
    undo = {
        each
        for each in found
        if each in asked.undo or (each not in asked.keep and same_change(each, loose) in asked.undo)
    }
    if not (parts := {each.part for each in undo}):
        return None
    body = call.body
    if "model" in parts and old.model:
        path, body = with_model(call, path, old.model)
    if "line" in parts:
        body = _with_prompt(call, body, _prompt(old, new, undo))
    for name in (each.name for each in undo if each.part == "parameter"):
        body = _with_parameter(body, name, parameters_of(old))
    if "tool" in parts:
        body = _with_tools(call, body, _tools(old, new, undo))
    return path, body


def _prompt(old: Setup, new: Setup, undo: Set[Change]) -> str:
    pieces = list(stretches(old.system, new.system))
    if all(each.change in undo for each in pieces if each.change):
        return old.system or ""
    text = ""
    for each in pieces:
        piece, gone = each if each.change in undo else each[::-1]
        # The last sentence of a line has the line's end.
        if each.change and not piece and gone.endswith("\n") and text.endswith(" "):
            text = text.rstrip(" ") + "\n"
        text += piece
    return text.removesuffix("\n")


def _with_prompt(call: ModelCall, body: dict[str, Any], text: str) -> dict[str, Any]:
    if text.strip():
        return with_system_prompt(call, body, text)

    body = {key: value for key, value in body.items() if key not in _SYSTEM}
    for key in ("messages", "input"):
        if isinstance(body.get(key), list):
            body[key] = list(itertools.dropwhile(is_instruction, body[key]))
    return body


def _with_parameter(body: dict[str, Any], name: str, values: dict[str, Json]) -> dict[str, Any]:
    def changed(fields: dict[str, Any], key: str) -> dict[str, Any]:
        rest = {each: value for each, value in fields.items() if each != key}
        return fields | {key: values[name]} if name in values else rest

    outer, _, inner = name.partition(".")
    return body | {outer: changed(obj(body.get(outer)), inner)} if inner else changed(body, name)


def _tools(old: Setup, new: Setup, undo: Set[Change]) -> list[Json]:
    names = {each.name for each in undo if each.part == "tool"}
    earlier = {tool_name(tool): tool for tool in old.tools}
    tools = [earlier.get(name) if (name := tool_name(e)) in names else e for e in new.tools]
    tools = [tool for tool in tools if tool is not None]
    for place, (name, tool) in enumerate(earlier.items()):
        if name in names and name not in map(tool_name, tools):
            tools.insert(place, tool)
    return tools


def _with_tools(call: ModelCall, body: dict[str, Any], tools: list[Json]) -> dict[str, Any]:
    key = "functions" if body.get("functions") else "tools"
    if not tools:  # providers refuse an empty list, and a choice among none
        return {each: value for each, value in body.items() if each not in (key, *_NEED_TOOLS)}
    if call.api == "bedrock":
        return body | {"toolConfig": obj(body.get("toolConfig")) | {"tools": tools}}
    if call.api == "gemini" and (declared := [tool for tool in tools if "name" in obj(tool)]):
        tools = [{"functionDeclarations": declared}, *(e for e in tools if e not in declared)]
    return body | {key: tools}
