import json

import pytest

from shadow_core.wire import hosted_writes, model_call

SAID = [{"role": "user", "content": "hi"}]
CHAT = {"model": "m", "messages": SAID}
GEMINI = {"contents": [{"parts": [{"text": "hi"}]}]}
VERTEX = "/v1/projects/p/locations/l/publishers"
BODIES = {
    "/v1/chat/completions": CHAT,
    "/v1/responses": {"model": "m", "input": "hi"},
    "/v1/messages": CHAT | {"max_tokens": 5},
    "/v1beta/models/m:generateContent": GEMINI,
}
CHAT_PATH, RESPONSES, MESSAGES, GENERATE = BODIES


def call(target, body, method="POST"):
    return model_call(method, target, json.dumps(body).encode())


@pytest.mark.parametrize(
    ("target", "body", "api"),
    [
        ("/api/v1/chat/completions", CHAT, "openai-chat"),
        ("/openai/deployments/m/chat/completions?api-version=1", {"messages": SAID}, "openai-chat"),
        ("/v1/completions", {"model": "m", "prompt": "hi"}, "openai-chat"),
        ("/openai/v1/responses", BODIES[RESPONSES], "openai-responses"),
        ("/v1/messages?beta=true", BODIES[MESSAGES], "anthropic"),
        (
            f"{VERTEX}/anthropic/models/m:rawPredict",
            {"messages": SAID, "max_tokens": 5},
            "anthropic",
        ),
        (f"{VERTEX}/google/models/m:streamGenerateContent?alt=sse", GEMINI, "gemini"),
        ("/v1beta/models/m%3AgenerateContent", GEMINI, "gemini"),
    ],
)
def test_model_calls_are_recognised_on_any_providers_path(target, body, api):
    found = call(target, body)
    assert (found.api, found.model, found.is_turn) == (api, "m", True)


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/v1/embeddings", {"model": "m", "input": "hi"}),
        ("/v1/messages/count_tokens", CHAT),
        ("/v1/responses/input_tokens", BODIES[RESPONSES]),
        ("/v1beta/models/m:countTokens", GEMINI),
        ("/v1beta/models/m:batchEmbedContents", {"requests": []}),
    ],
)
def test_embeddings_and_token_counts_are_model_calls_but_not_turns(target, body):
    assert call(target, body).is_turn is False


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/v1/messages", {"to": "+15550100", "body": "Your refund is on its way"}),
        ("/v1/messages", {"messages": [{"to": "a"}], "model": "sms", "max_tokens": 1}),
        ("/v1/messages", {"messages": SAID}),
        ("/v1/messages", CHAT),
        ("/v1/threads/t/messages", {"role": "user", "content": "hi"}),
        ("/surveys/1/responses", {"input": "five stars"}),
        ("/surveys/1/responses", {"model": "Corolla", "rating": 5}),
        ("/surveys/1/responses", {"model": "Corolla", "prompt": "How was it?"}),
        ("/tasks/1/completions", {"prompt": "done?"}),
        ("/v1/embeddings", {"id": 1, "vector": [0.1]}),
        ("/v1/messages/batches", {"requests": [CHAT]}),
        ("/v1/responses/resp_1/cancel", BODIES[RESPONSES]),
        ("/v1/chat/completions/chatcmpl-1", CHAT),
        ("/v1/files?next=/v1/chat/completions", CHAT),
        ("/v1/files#/v1/chat/completions", CHAT),
        ("/v1beta/models/m:batchGenerateContent", GEMINI),
        ("/v1/chat/completions", [CHAT]),
    ],
)
def test_a_route_that_only_looks_like_a_models_is_no_model_call(target, body):
    assert call(target, body) is None


def test_only_a_post_is_a_model_call():
    assert call(CHAT_PATH, CHAT, "DELETE") is None


MCP = {"type": "mcp", "server_label": "crm"}
NETWORK = {"type": "container_auto", "network_policy": {"type": "allowlist"}}


@pytest.mark.parametrize(
    ("target", "extra", "name"),
    [
        (RESPONSES, {"tools": [MCP]}, "mcp:crm"),
        (RESPONSES, {"tools": [{"type": "namespace", "tools": [MCP]}]}, "mcp:crm"),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [MCP]}]}, "mcp:crm"),
        (RESPONSES, {"conversation": "conv_1"}, "conversation"),
        (RESPONSES, {"prompt": {"id": "pmpt_1"}}, "prompt:pmpt_1"),
        (RESPONSES, {"tools": [{"type": "shell", "environment": NETWORK}]}, "shell"),
        (
            RESPONSES,
            {"tools": [{"type": "code_interpreter", "container": "c"}]},
            "code_interpreter",
        ),
        (RESPONSES, {"tools": [{"type": "send_email"}]}, "send_email"),
        (CHAT_PATH, {"tools": [MCP]}, "mcp:crm"),
        (MESSAGES, {"mcp_servers": [{"name": "crm"}]}, "mcp:crm"),
        (MESSAGES, {"container": "container_1"}, "container"),
        (MESSAGES, {"thread": {"type": "continue"}}, "thread"),
        (GENERATE, {"tools": [{"mcpServers": [{"name": "crm"}]}]}, "mcp:crm"),
        (GENERATE, {"tools": [{"sendEmail": {}}]}, "send_email"),
    ],
)
def test_what_could_write_at_the_provider_is_named_until_allowed(target, extra, name):
    found = call(target, BODIES[target] | extra)
    assert hosted_writes(found, ["mcp:other"]) == [name]
    assert hosted_writes(found, [name]) == []


@pytest.mark.parametrize(
    ("target", "extra"),
    [
        (RESPONSES, {"tools": [{"type": "web_search_2025_08_26"}], "previous_response_id": "r"}),
        (RESPONSES, {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}),
        (MESSAGES, {"tools": [{"name": "refund"}, {"type": "bash_20250124"}]}),
        (GENERATE, {"tools": [{"googleSearch": {}}, {"functionDeclarations": []}]}),
    ],
)
def test_searches_and_tools_that_the_client_runs_are_not_hosted_writes(target, extra):
    assert hosted_writes(call(target, BODIES[target] | extra)) == []
