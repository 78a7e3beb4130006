"""Takes model requests apart, and finds where two runs' requests first differ."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

from shadow_core.record import Json
from shadow_core.sent_requests import (
    ModelRequests as ModelRequests,
    SentMessage as SentMessage,
    SentRequest as SentRequest,
    Setup as Setup,
    as_text as as_text,
    other_option,
)
from shadow_core.wire import ModelCall, system_prompt
from shadow_core.wire.shapes import is_instruction, obj, objects, string

_MESSAGES = ("messages", "input", "contents", "prompt", "inputText")
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_DECLARATIONS = ("functionDeclarations", "function_declarations")


@dataclass(frozen=True, slots=True)
class RequestParts:
    parameters: dict[str, Json]
    system: str | None
    tools: list[Json]
    layout: Json
    messages: list[Json]


def split_request(call: ModelCall) -> RequestParts:
    """Take a body apart. Two bodies have equal parts only if they ask the same."""
    parameters = dict(call.body)
    # It only picks a cache, and the Agents SDK makes up a new one for each run.
    parameters.pop("prompt_cache_key", None)
    if not call.model_in_path:
        parameters.pop("model", None)
    key = next((key for key in _MESSAGES if isinstance(parameters.get(key), list | str)), "")
    given = parameters.pop(key, [])
    messages = given if isinstance(given, list) else [given]
    leading = list(itertools.takewhile(is_instruction, messages))
    instructions = {name: parameters.pop(name) for name in _SYSTEM if name in parameters}
    system = system_prompt(call.api, instructions | {key: leading})
    shape = {"messages": key, "leading": leading, **instructions}
    tools = _take_tools(parameters)
    return RequestParts(
        parameters, system, tools, _outline(shape, system), messages[len(leading) :]
    )


def _outline(value: Json, system: str | None) -> Json:
    if isinstance(value, dict):
        return {
            key: item if key in ("role", "type", "messages") else _outline(item, system)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_outline(item, system) for item in value]
    is_long_text = isinstance(value, str) and len(value) > 8
    # Comparing is far cheaper than searching, and the text is mostly the whole prompt.
    return "" if is_long_text and (value == system or value in (system or "")) else value


def _take_tools(parameters: dict[str, Any]) -> list[Json]:
    tools: list[Json] = []
    if config := obj(parameters.get("toolConfig")):  # Bedrock's
        tools += objects(config.get("tools"))
        parameters["toolConfig"] = {key: item for key, item in config.items() if key != "tools"}
    for name in ("tools", "functions"):
        if not (isinstance(parameters.get(name), list) and parameters[name]):
            continue
        for tool in parameters.pop(name):
            declared = next((key for key in _DECLARATIONS if obj(tool).keys() == {key}), None)
            tools += objects(tool[declared]) if declared else [tool]
    return tools


def tool_name(tool: Json) -> str:
    """A tool that the provider runs is named by its type."""
    fields = obj(tool)
    inner = obj(fields.get("function") or fields.get("custom") or fields.get("toolSpec")) or fields
    return string(inner.get("name") or fields.get("type")) or next(iter(fields), "")


Part = Literal["endpoint", "headers", "model", "parameters", "system", "tools", "messages", "turns"]


@dataclass(frozen=True, slots=True)
class RequestDifference:
    """`before` and `after` are whole values. Both are None where a limit left them out."""

    turn: int  # of the second run, where it has one
    part: Part
    place: str | int | None = None  # a parameter's or a header's name, or a message's index
    before: Json = None
    after: Json = None


def first_difference(first: ModelRequests, second: ModelRequests) -> RequestDifference | None:
    """Of the first request that the other run did not make, in whatever order."""
    before, after = _not_made(first, second), _not_made(second, first)
    for ours, theirs in zip(before, after, strict=False):
        if found := request_difference(first, ours, second, theirs):
            return found
    if (count := len(first.sent)) != len(second.sent):
        return RequestDifference(
            min(count, len(second.sent)), "turns", None, count, len(second.sent)
        )
    return None


def _not_made(run: ModelRequests, other: ModelRequests) -> list[SentRequest]:
    made = {each.digest: each for each in other.sent}
    return [e for e in run.sent if e.digest not in made or other_option(e, made[e.digest])]


def request_difference(
    first: ModelRequests, ours: SentRequest, second: ModelRequests, theirs: SentRequest
) -> RequestDifference | None:
    old, new, turn = first.setup_of(ours), second.setup_of(theirs), theirs.turn
    if old.model != new.model:
        return RequestDifference(turn, "model", None, old.model, new.model)
    if old.endpoint != new.endpoint:
        return RequestDifference(turn, "endpoint", None, old.endpoint, new.endpoint)
    if old.digest != new.digest:
        if old.omitted or new.omitted:
            return RequestDifference(turn, "system")
        if old.system != new.system:
            return RequestDifference(turn, "system", None, old.system, new.system)
        if old.tools != new.tools:
            return RequestDifference(turn, "tools", None, old.tools, new.tools)
        for name in sorted({*old.parameters, *new.parameters}):
            if old.parameters.get(name, ...) != new.parameters.get(name, ...):
                values = old.parameters.get(name), new.parameters.get(name)
                return RequestDifference(turn, "parameters", name, *values)
        if old.layout != new.layout:
            return RequestDifference(turn, "parameters", "layout", old.layout, new.layout)
    pairs = itertools.zip_longest(first.messages_of(ours), second.messages_of(theirs))
    for index, (one, other) in enumerate(pairs):
        if one and other and one.digest == other.digest:
            continue
        before, after = one and one.value, other and other.value
        if before is None or before != after:
            return RequestDifference(turn, "messages", index, before, after)
    if option := other_option(ours, theirs):
        return RequestDifference(turn, "headers", option)
    return None
