"""One way to ask each provider's real SDK, and to read its answer."""

import json
from dataclasses import dataclass

import anthropic
import openai
from google import genai

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini"]
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}


@dataclass
class Heard:
    text: str
    calls: list
    input_tokens: int | None
    output_tokens: int | None


class Sdks:
    def __init__(self, url, retries=0, key="key"):
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=retries)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key=key, max_retries=retries)
        self.gemini = genai.Client(api_key=key, http_options={"base_url": url})

    def ask(self, api, stream=False, text="hello", model="some-model", **extra):
        return getattr(self, "_" + api.replace("-", "_"))(stream, text, model, extra)

    def _openai_chat(self, stream, text, model, extra):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
        tools = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]
        request = {"model": model, "messages": messages, "tools": tools} | extra
        if stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            request |= {"stream": True, "stream_options": {"include_usage": True}}
            for chunk in self.openai.chat.completions.create(**request):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = self.openai.chat.completions.create(**request)
        message, usage = reply.choices[0].message, reply.usage
        calls = [(c.function.name, loose(c.function.arguments)) for c in message.tool_calls or ()]
        counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        return Heard(message.content or "", calls, *counts)

    def _openai_responses(self, stream, text, model, extra):
        tools = [{"type": "function", "name": "refund", "parameters": SCHEMA}]
        request = {"model": model, "instructions": "Be brief.", "input": text, "tools": tools}
        if stream:
            with self.openai.responses.stream(**request | extra) as events:
                reply = list(events)[-1].response
        else:
            reply = self.openai.responses.create(**request | extra)
        calls = [(c.name, loose(c.arguments)) for c in reply.output if c.type == "function_call"]
        usage = reply.usage
        counts = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
        return Heard(reply.output_text, calls, *counts)

    def _anthropic(self, stream, text, model, extra):
        request = {
            "model": model,
            "max_tokens": 100,
            "system": "Be brief.",
            "messages": [{"role": "user", "content": text}],
            "tools": [{"name": "refund", "input_schema": SCHEMA}],
        } | extra
        if stream:
            with self.anthropic.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.anthropic.messages.create(**request)
        usage = reply.usage
        return Heard(
            "".join(block.text for block in reply.content if block.type == "text"),
            [(block.name, block.input) for block in reply.content if block.type == "tool_use"],
            usage.input_tokens and usage.input_tokens + usage.cache_read_input_tokens,
            usage.output_tokens,
        )

    def _gemini(self, stream, text, model, extra):
        tools = [{"function_declarations": [{"name": "refund", "parameters": SCHEMA}]}]
        config = {"system_instruction": "Be brief.", "tools": tools} | extra
        request = {"model": model, "contents": text, "config": config}
        if stream:
            chunks = list(self.gemini.models.generate_content_stream(**request))
        else:
            chunks = [self.gemini.models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.parts]
        usage = chunks[-1].usage_metadata
        return Heard(
            "".join(part.text or "" for part in parts),
            [(p.function_call.name, p.function_call.args) for p in parts if p.function_call],
            usage and usage.prompt_token_count,
            usage and usage.candidates_token_count + usage.thoughts_token_count,
        )


def loose(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
