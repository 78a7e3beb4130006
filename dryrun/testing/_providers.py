"""A scripted reply in each provider's own form."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dryrun.testing._script import Prompt, Reply

Document = dict[str, Any]
_CREATED = 1_700_000_000  # fixed, so that recordings of a scripted model do not change


@dataclass
class ScriptedAnswer:
    """A reply with its blanks filled in."""

    prompt: Prompt
    reply: Reply
    number: int

    def __post_init__(self) -> None:
        reply = self.reply
        self.cut = reply.truncate == "output"
        self.text = self._truncated(reply.text)
        self.calls = [
            (f"call_{self.number}_{index}", tool, self._truncated(_as_text(arguments)))
            for index, (tool, arguments) in enumerate(reply.calls)
        ]
        written = len(self.text) + sum(len(tool + arguments) for _, tool, arguments in self.calls)
        self.input = reply.input_tokens
        if self.input is None:
            self.input = len(json.dumps(self.prompt.body)) // 4 + reply.cached_tokens
        self.output = reply.output_tokens
        if self.output is None:
            self.output = (written + 3) // 4 + reply.reasoning_tokens
        self.counts = self.input, self.output, reply.cached_tokens, reply.reasoning_tokens

    def _truncated(self, text: str) -> str:
        return text[: len(text) // 2] if self.cut else text


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(dict(arguments))


def _as_object(arguments: str) -> Any:
    """For APIs that send arguments parsed, and so drop those that were cut off."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


def _pieces(text: str) -> list[str]:
    return [text[start : start + 12] for start in range(0, len(text), 12)]


def _chat(answer: ScriptedAnswer) -> Document:
    message: Document = {"role": "assistant", "content": answer.text}
    if answer.calls:
        message["content"] = answer.text or None
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}
            for call_id, tool, arguments in answer.calls
        ]
    reason = "length" if answer.cut else "tool_calls" if answer.calls else "stop"
    document: Document = {
        "id": f"chatcmpl-{answer.number}",
        "object": "chat.completion",
        "created": _CREATED,
        "model": answer.prompt.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
    }
    if answer.reply.usage:
        sent, written, cached, reasoning = answer.counts
        document["usage"] = {
            "prompt_tokens": sent,
            "completion_tokens": written,
            "total_tokens": sent + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }
    return document


def _chat_events(answer: ScriptedAnswer) -> Iterator[Document]:
    whole: Document = {**_chat(answer), "object": "chat.completion.chunk"}
    usage = whole.pop("usage", None)

    def chunk(delta: Document, reason: str | None = None) -> Document:
        return whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    yield chunk({"role": "assistant", "content": ""})
    for word in _words(answer.text):
        yield chunk({"content": word})
    for index, (call_id, tool, arguments) in enumerate(answer.calls):
        opening = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": ""}}
        yield chunk({"tool_calls": [{"index": index} | opening]})
        for piece in _pieces(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, whole["choices"][0]["finish_reason"])
    # As at OpenAI, a stream carries usage only for a client that asks.
    if usage and (answer.prompt.body.get("stream_options") or {}).get("include_usage"):
        yield whole | {"choices": [], "usage": usage}


def _responses(answer: ScriptedAnswer) -> Document:
    status = "incomplete" if answer.cut else "completed"
    output: list[Document] = []
    if answer.text or not answer.calls:
        part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
        message = {"type": "message", "id": f"msg_{answer.number}", "role": "assistant"}
        output.append({**message, "status": status, "content": [part]})
    for call_id, tool, arguments in answer.calls:
        call = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": tool}
        output.append(call | {"arguments": arguments, "status": status})
    document: Document = {
        "id": f"resp_{answer.number}",
        "object": "response",
        "created_at": _CREATED,
        "model": answer.prompt.model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.cut else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }
    if answer.reply.usage:
        sent, written, cached, reasoning = answer.counts
        document["usage"] = {
            "input_tokens": sent,
            "output_tokens": written,
            "total_tokens": sent + written,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": reasoning},
        }
    return document


def _responses_events(answer: ScriptedAnswer) -> Iterator[Document]:
    for number, (name, fields) in enumerate(_responses_steps(_responses(answer))):
        yield {"type": f"response.{name}", "sequence_number": number} | fields


def _responses_steps(whole: Document) -> Iterator[tuple[str, Document]]:
    begun: Document = {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    yield "created", begun
    yield "in_progress", begun
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        blank: Document = {"content": []} if item["type"] == "message" else {"arguments": ""}
        opened = item | blank | {"status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": opened}
        if item["type"] == "message":
            part = item["content"][0]
            place |= {"content_index": 0}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for word in _words(part["text"]):
                yield "output_text.delta", place | {"delta": word, "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        else:
            for piece in _pieces(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": piece}
            done = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", place | done
        yield "output_item.done", {"output_index": index, "item": item}
    yield whole["status"], {"response": whole}


def _anthropic(answer: ScriptedAnswer) -> Document:
    content: list[Document] = [{"type": "text", "text": answer.text}] if answer.text else []
    content += [
        {"type": "tool_use", "id": call_id, "name": tool, "input": _as_object(arguments)}
        for call_id, tool, arguments in answer.calls
    ]
    sent, written, cached, reasoning = answer.counts
    usage: Document = {
        "input_tokens": sent - cached,
        "output_tokens": written,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens_details": {"thinking_tokens": reasoning},
    }
    return {
        "id": f"msg_{answer.number}",
        "type": "message",
        "role": "assistant",
        "model": answer.prompt.model,
        "content": content,
        "stop_reason": "max_tokens" if answer.cut else "tool_use" if answer.calls else "end_turn",
        "stop_sequence": None,
        "usage": usage if answer.reply.usage else {},
    }


def _anthropic_events(answer: ScriptedAnswer) -> Iterator[Document]:
    whole = _anthropic(answer)
    so_far = whole["usage"] and whole["usage"] | {"output_tokens": 1}
    begun: Document = whole | {"content": [], "stop_reason": None, "usage": so_far}
    yield {"type": "message_start", "message": begun}
    arguments = {call_id: text for call_id, _, text in answer.calls}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            opened = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in _words(block["text"])]
        else:
            opened = block | {"input": {}}
            pieces = _pieces(arguments[block["id"]])
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": opened}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def _gemini_chunk(answer: ScriptedAnswer, parts: list[Document], last: bool) -> Document:
    candidate: Document = {"index": 0, "content": {"role": "model", "parts": parts}}
    document = {
        "candidates": [candidate],
        "modelVersion": answer.prompt.model,
        "responseId": f"response-{answer.number}",
    }
    if not last:
        return document
    candidate["finishReason"] = "MAX_TOKENS" if answer.cut else "STOP"
    sent, written, cached, reasoning = answer.counts
    usage = {
        "promptTokenCount": sent,
        "candidatesTokenCount": written - reasoning,
        "thoughtsTokenCount": reasoning,
        "cachedContentTokenCount": cached,
        "totalTokenCount": sent + written,
    }
    return {**document, "usageMetadata": usage} if answer.reply.usage else document


def _gemini_calls(answer: ScriptedAnswer) -> list[Document]:
    return [
        {"functionCall": {"id": call_id, "name": tool, "args": _as_object(arguments)}}
        for call_id, tool, arguments in answer.calls
    ]


def _gemini(answer: ScriptedAnswer) -> Document:
    text = [{"text": answer.text}] if answer.text or not answer.calls else []
    return _gemini_chunk(answer, [*text, *_gemini_calls(answer)], last=True)


def _gemini_events(answer: ScriptedAnswer) -> Iterator[Document]:
    for word in _words(answer.text):
        yield _gemini_chunk(answer, [{"text": word}], last=False)
    yield _gemini_chunk(answer, _gemini_calls(answer) or [{"text": ""}], last=True)


_FORMS: dict[
    str, tuple[Callable[[ScriptedAnswer], Document], Callable[[ScriptedAnswer], Iterator[Document]]]
] = {
    "openai-chat": (_chat, _chat_events),
    "openai-responses": (_responses, _responses_events),
    "anthropic": (_anthropic, _anthropic_events),
    "gemini": (_gemini, _gemini_events),
}


def plain_body(answer: ScriptedAnswer) -> bytes:
    return json.dumps(_FORMS[answer.prompt.api][0](answer)).encode()


def streamed_events(answer: ScriptedAnswer) -> list[bytes]:
    events = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in _FORMS[answer.prompt.api][1](answer)
    ]
    if answer.prompt.api == "openai-chat":
        events.append("data: [DONE]\n\n")
    return [event.encode() for event in events]


def error_body(api: str | None, status: int, message: str) -> bytes:
    kind, gemini_kind = "invalid_request_error", "INVALID_ARGUMENT"
    if status == 429:
        kind, gemini_kind = "rate_limit_error", "RESOURCE_EXHAUSTED"
    elif status >= 500:
        kind, gemini_kind = "api_error", "INTERNAL"
    document: Document = {"error": {"type": kind, "message": message}}
    if api == "anthropic":
        document["type"] = "error"
    elif api == "gemini":
        document = {"error": {"code": status, "status": gemini_kind, "message": message}}
    return json.dumps(document).encode()
