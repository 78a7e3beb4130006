"""One refund, as each tool would export it."""

import json

ASK, DONE = "Refund order 7", "Done."
USER = {"role": "user", "content": ASK}


def spread(prefix, value):
    """As attributes hold a nested value: one key for each leaf."""
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, each in items for k, v in spread(f"{prefix}.{key}", each).items()}


def otlp(*spans, trace="ab" * 16):
    def typed(value):
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}

    listed = [
        {
            "traceId": trace,
            "spanId": f"{number:016x}",
            "name": "step",
            "startTimeUnixNano": str(number * 10**9),
            "endTimeUnixNano": str(number * 10**9 + 5),
            "attributes": [{"key": key, "value": typed(each)} for key, each in attributes.items()],
        }
        for number, attributes in enumerate(spans, 1)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed[::-1]}]}]}


def forms(arguments, result="refunded"):
    text = json.dumps(arguments)
    function = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": text}}
    answered = {"role": "tool", "tool_call_id": "c", "content": result}
    done = {"role": "assistant", "content": DONE}
    chat = [USER, {"role": "assistant", "tool_calls": [function]}, answered, done]
    gemini = [
        {"role": "user", "parts": [{"text": ASK}]},
        {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "refund", "response": result}}]},
        {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": DONE}]},
    ]
    langchain = [
        {"type": "human", "content": ASK},
        {
            "type": "ai",
            "content": "",
            "tool_calls": [{"id": "c", "name": "refund", "args": arguments}],
        },
        {"type": "tool", "content": result, "tool_call_id": "c", "id": "other"},
        {"type": "ai", "content": DONE, "tool_calls": [], "additional_kwargs": {"refusal": None}},
    ]
    call = {"type": "tool_call", "id": "c", "name": "refund", "arguments": arguments}
    gen_ai = [
        {"role": "user", "parts": [{"type": "text", "content": ASK}]},
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": result}]},
        {"role": "assistant", "parts": [{"type": "text", "content": DONE}]},
    ]
    pydantic = {"tool_name": "refund", "tool_call_id": "c"}
    vercel = {"toolCallId": "c", "toolName": "refund"}
    ui = {"type": "tool-refund", "toolCallId": "c", "state": "output-available"}
    use = {"toolUse": {"toolUseId": "c", "name": "refund", "input": arguments}}
    got = {"toolResult": {"toolUseId": "c", "content": [{"text": result}]}}
    asks = {"role": "assistant", "tool_calls": [{"tool_call": function}]}
    inference = [{"message": each} for each in (USER, asks, answered, done)]
    return {
        "chat": chat,
        "camel case": [USER, {"role": "assistant", "toolCalls": [function]}, answered, done],
        "additional_kwargs": [
            USER,
            {"role": "assistant", "additional_kwargs": {"tool_calls": [function]}},
            *chat[2:],
        ],
        "parameters": [
            USER,
            {"role": "assistant", "tool_calls": [{"name": "refund", "parameters": arguments}]},
            *chat[2:],
        ],
        "responses": {
            "input": [
                USER,
                {"type": "reasoning", "summary": []},
                {"type": "function_call", "call_id": "c", "name": "refund", "arguments": text},
                {"type": "function_call_output", "call_id": "c", "output": result},
            ],
            "output": [{"type": "message", "role": "assistant", "content": [{"text": DONE}]}],
        },
        "gemini": {"contents": gemini},
        "bedrock": {
            "messages": [
                USER,
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [got]},
                done,
            ]
        },
        "langchain": langchain,
        "langchain dicts": [{"type": each["type"], "data": each} for each in langchain],
        "langchain dumps": [
            {"lc": 1, "type": "constructor", "id": [f"{each['type']}Message"], "kwargs": each}
            for each in langchain
        ],
        "pydantic ai": [
            {"kind": kind, "parts": [part]}
            for kind, part in (
                ("request", {"part_kind": "user-prompt", "content": ASK}),
                ("response", {"part_kind": "tool-call", "args": text} | pydantic),
                ("request", {"part_kind": "tool-return", "content": result} | pydantic),
                ("response", {"part_kind": "text", "content": DONE}),
            )
        ],
        "vercel": [
            USER,
            {"role": "assistant", "content": [{"type": "tool-call", "input": arguments} | vercel]},
            {
                "role": "tool",
                "content": [
                    {"type": "tool-result", "output": {"type": "text", "value": result}} | vercel
                ],
            },
            done,
        ],
        "vercel ui": [
            USER,
            {
                "role": "assistant",
                "parts": [
                    {"type": "step-start"},
                    ui | {"input": arguments, "output": result},
                    {"type": "step-start"},
                    {"type": "text", "text": DONE},
                ],
            },
        ],
        "gen_ai messages": gen_ai,
        "gen_ai spans": otlp(
            *(
                {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.input.messages": json.dumps(gen_ai[:at]),
                    "gen_ai.output.messages": json.dumps([gen_ai[at]]),
                }
                for at in (1, 3)
            )
        ),
        "indexed spans": otlp(
            *(
                spread("gen_ai.prompt", chat[:at]) | spread("gen_ai.completion", [chat[at]])
                for at in (1, 3)
            )
        ),
        "openinference": otlp(
            *(
                {"openinference.span.kind": "LLM"}
                | spread("llm.input_messages", inference[:at])
                | spread("llm.output_messages", [inference[at]])
                for at in (1, 3)
            )
        ),
        "langfuse": {
            "id": "t",
            "observations": [
                {
                    "id": str(at),
                    "type": "GENERATION",
                    "startTime": f"2026-01-01T00:00:0{at}Z",
                    "input": json.dumps({"messages": chat[:at]}),
                    "output": chat[at],
                }
                for at in (3, 1)
            ],
        },
        "adk session": {"id": "s", "events": [{"author": "a", "content": c} for c in gemini]},
        "adk eval set": {
            "evalCases": [
                {
                    "evalId": "e",
                    "conversation": [
                        {
                            "userContent": gemini[0],
                            "intermediateData": {
                                "invocationEvents": [{"content": each} for each in gemini[1:3]]
                            },
                            "finalResponse": gemini[3],
                        }
                    ],
                }
            ]
        },
        "tau2": {"simulations": [{"task_id": "0", "messages": chat}]},
    }
