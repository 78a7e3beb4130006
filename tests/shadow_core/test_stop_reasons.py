import json

import pytest

from shadow_core.wire import read_turn

# Each API's reasons for a whole answer, a limit and a filter; then its plain and streamed events.
APIS = {
    "openai-chat": (
        ("stop", "length", "content_filter"),
        lambda why: {"choices": [{"message": {"content": "Hi"}, "finish_reason": why}]},
        lambda why: {"choices": [{"delta": {}, "finish_reason": why}]},
    ),
    "openai-responses": (
        (None, "max_output_tokens", "content_filter"),
        lambda why: {"output": [], "incomplete_details": why and {"reason": why}},
        lambda why: {
            "type": "response.incomplete",
            "response": {"incomplete_details": {"reason": why}},
        },
    ),
    "anthropic": (
        ("end_turn", "max_tokens", "refusal"),
        lambda why: {"content": [], "stop_reason": why},
        lambda why: {"type": "message_delta", "delta": {"stop_reason": why}},
    ),
    "gemini": (
        ("STOP", "MAX_TOKENS", "SAFETY"),
        lambda why: {"candidates": [{"finishReason": why}]},
        lambda why: {"candidates": [{"finishReason": why}]},
    ),
    "bedrock": (
        ("tool_use", "max_tokens", "guardrail_intervened"),
        lambda why: {"output": {"message": {"content": []}}, "stopReason": why},
        lambda why: {"messageStop": {"stopReason": why}},
    ),
}


@pytest.mark.parametrize("api", APIS)
def test_an_early_stop_is_read_from_plain_and_streamed_responses(api):
    reasons, plain, event = APIS[api]
    for reason, stopped in zip(reasons, (None, "length", "filter"), strict=True):
        for body in (json.dumps(plain(reason)), f"data: {json.dumps(event(reason))}\n\n"):
            assert read_turn(api, 200, body.encode()).stopped == stopped


@pytest.mark.parametrize(
    ("api", "body", "stopped"),
    [
        ("ollama", {"done": True, "done_reason": "length"}, "length"),
        ("ollama", {"done": True, "done_reason": "stop"}, None),
        ("bedrock", {"results": [{"outputText": "Hi", "completionReason": "LENGTH"}]}, "length"),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}, "filter"),
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "bad_call"),
        ("openai-chat", {"choices": [{"message": {"refusal": "No."}}]}, "filter"),
        ("openai-chat", {"choices": [{"finish_reason": {"odd": 1}}]}, None),
    ],
)
def test_other_ways_to_stop(api, body, stopped):
    assert read_turn(api, 200, json.dumps(body).encode()).stopped == stopped
