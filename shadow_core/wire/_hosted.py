"""What a model request could change on the provider's side, where no wrapper can stop it."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from shadow_core.record import Json
from shadow_core.wire._requests import ModelCall
from shadow_core.wire.shapes import obj, objects, string

# The client runs these, or they only read. A type that is not listed counts as a write.
_HARMLESS = {
    *("function", "custom", "computer", "computer_use", "computer_use_preview", "local_shell"),
    *("apply_patch", "bash", "text_editor", "memory", "wait", "computer_toolset"),
    *("browser_toolset", "web_search", "web_search_preview", "web_fetch", "browser_search"),
    *("file_search", "tool_search", "tool_search_tool_bm25", "tool_search_tool_regex", "clock"),
    *("image_generation", "video_read", "advisor", "programmatic_tool_calling", "code_execution"),
    *("function_declarations", "google_search", "google_search_retrieval", "google_maps"),
    *("retrieval", "url_context", "enterprise_web_search", "parallel_ai_search", "exa_ai_search"),
    *("nova_grounding", "nova_code_interpreter"),
}
# With these, a gateway charges the tokens to one of the agent's own customers.
_BILLING_HEADERS = {
    *("stripe-customer-id", "x-stripe-customer-id"),
    *("x-litellm-customer-id", "x-litellm-end-user-id"),
}
_DATE = re.compile(r"_\d{4}_?\d\d_?\d\d\Z")


def hosted_writes(
    call: ModelCall,
    allowed: Collection[str] = (),
    own: Collection[str] = (),
    headers: Collection[str] = (),
) -> list[str]:
    """The hosted tools, stored state and billing in a request that `allowed` does not list.

    `own` has the ids of the messages and containers that the caller itself had the provider make.
    `headers` are the names of the request's, in lower case.
    """
    if call.api == "gemini":
        found = _gemini(call.body)
    elif call.api == "bedrock":
        found = _bedrock(call)
    elif call.api == "openai-responses" and not call.is_turn and "conversation" in call.body:
        found = _openai_or_anthropic(call.body | {"conversation": None}, own)  # it is only counted
    else:
        found = _openai_or_anthropic(call.body, own)
    names = {name[:200] for name in found} | _BILLING_HEADERS.intersection(headers)
    return sorted(names.difference(allowed))


def without_storing(call: ModelCall) -> dict[str, Any]:
    """The body, less a wish to keep the completion among production's, for training and evals.

    A response of the Responses API stays stored, since the run's next request may go on from it.
    """
    if call.api != "openai-chat" or call.body.get("store") is not True:
        return call.body
    # OpenAI refuses `metadata` on a completion that it does not store.
    return {key: value for key, value in call.body.items() if key != "metadata"} | {"store": False}


def _bedrock(call: ModelCall) -> Iterator[str]:
    if ":prompt/" in (call.model or ""):
        yield f"prompt:{(call.model or '').rpartition('/')[2]}"
    for tool in objects(obj(call.body.get("toolConfig")).get("tools")):
        name = string(obj(tool.get("systemTool")).get("name"))
        if name and name not in _HARMLESS:
            yield name
        yield from tool.keys() - {"toolSpec", "cachePoint", "systemTool"}
    yield from _openai_or_anthropic(obj(call.body.get("additionalModelRequestFields")), ())


def _openai_or_anthropic(body: dict[str, Any], own: Collection[str]) -> Iterator[str]:
    if body.get("billing_policy") and obj(body["billing_policy"]).get("bill_to") not in (
        None,
        "self",
    ):
        yield "billing_policy"
    if body.get("storage_routing") and body.get("store") is not False:
        yield "storage_routing"  # to a customer's own storage
    if body.get("conversation"):
        yield "conversation"
    thread = obj(body.get("thread"))
    is_own = thread.get("type") == "create" or string(thread.get("previous_message_id")) in own
    if body.get("thread") and not is_own:
        yield "thread"
    container = string(body.get("container")) or obj(body.get("container")).get("id")
    if container and string(container) not in own:
        yield "container"
    if stored := string(obj(body.get("prompt")).get("id")):
        yield f"prompt:{stored}"  # a stored prompt brings tools that the request does not show
    for server in objects(body.get("mcp_servers")):
        yield f"mcp:{string(server.get('name'))}"
    tools = objects(body.get("tools"))
    for item in objects(body.get("input")):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            tools += objects(item.get("tools"))
    while tools:
        tool = tools.pop()
        kind = _DATE.sub("", string(tool.get("type"))) or "custom"
        if kind == "namespace":
            tools += objects(tool.get("tools"))
        elif kind in ("mcp", "mcp_toolset"):
            yield f"mcp:{string(tool.get('server_label') or tool.get('mcp_server_name'))}"
        elif kind in ("code_interpreter", "shell"):
            place = tool.get("container") or tool.get("environment")
            if not (_is_throwaway(place) or string(obj(place).get("container_id", place)) in own):
                yield kind
        elif kind not in _HARMLESS:
            yield kind


def _is_throwaway(container: Json) -> bool:
    """Whether code runs on the client, or in a new container with no network."""
    if container is None:
        return True
    is_new = obj(container).get("type") in ("auto", "container_auto", "local")
    return is_new and obj(container.get("network_policy")).get("type") in (None, "disabled")


def _gemini(body: dict[str, Any]) -> Iterator[str]:
    tools = body.get("tools")
    for tool in objects([tools] if isinstance(tools, dict) else tools):
        for key, value in tool.items():
            kind = re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()
            if kind == "mcp_servers":
                servers = objects([value] if isinstance(value, dict) else value)
                yield from (f"mcp:{string(server.get('name'))}" for server in servers)
            elif kind not in _HARMLESS and value is not None:
                yield kind
