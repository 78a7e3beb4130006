"""Recorded responses, read by our parsers and by the providers' own SDKs."""

import json
import random

import anthropic
import httpx2
import openai
import pytest
from google import genai

from shadow_core.wire import TurnReader, read_turn
from tests.dryrun.models.sdks import loose

APIS = {"anthropic-messages": "anthropic", "openai-compatible": "openai-chat"}


@pytest.fixture(scope="module")
def bodies(shared_data):
    folder = shared_data / "wire"
    entries = json.loads((folder / "manifest.json").read_text())
    assert len(entries) == 120
    for entry in entries:
        entry["api"] = APIS.get(entry["api"], entry["api"])
        entry["body"] = (folder / entry["file"]).read_bytes()
        entry["stream"] = entry["file"].endswith(".sse")
    return entries


class Providers:
    """Each SDK's reading of a body: (model, text, calls, input, output, cached, reasoning)."""

    def __init__(self):
        self.entry = None
        client = httpx2.Client(transport=httpx2.MockTransport(self._respond))
        options = {"api_key": "key", "http_client": client, "base_url": "http://127.0.0.1"}
        self.openai = openai.OpenAI(**options)
        self.anthropic = anthropic.Anthropic(**options)
        self.gemini = genai.Client(
            api_key="key", http_options={"httpx_client": client, "base_url": "http://127.0.0.1"}
        )

    def _respond(self, _request):
        headers = {"content-type": self.entry["content_type"]}
        return httpx2.Response(self.entry["status"], headers=headers, content=self.entry["body"])

    def read(self, entry):
        self.entry = entry
        return getattr(self, "_" + entry["api"].replace("-", "_"))(entry["stream"])

    def _openai_chat(self, stream):
        reply = self.openai.chat.completions.create(model="m", messages=[], stream=stream)
        if stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            for chunk in reply:
                for choice in chunk.choices:
                    if isinstance(choice.delta.content, list):  # Mistral's thinking parts
                        choice.delta.content = ""
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        message, usage = reply.choices[0].message, reply.usage
        calls = [(c.function.name, loose(c.function.arguments)) for c in message.tool_calls or ()]
        if usage is None:
            return reply.model, message.content or "", calls, None, None, None, None
        unlisted = usage.total_tokens - usage.prompt_tokens - usage.completion_tokens
        return (
            *(reply.model, message.content or "", calls),
            *(usage.prompt_tokens, usage.total_tokens - usage.prompt_tokens),
            getattr(usage.prompt_tokens_details, "cached_tokens", None),
            unlisted or getattr(usage.completion_tokens_details, "reasoning_tokens", None),
        )

    def _openai_responses(self, stream):
        reply = self.openai.responses.create(model="m", input="", stream=stream)
        if stream:
            reply = list(reply)[-1].response
        calls = [(c.name, loose(c.arguments)) for c in reply.output if c.type == "function_call"]
        if (usage := reply.usage) is None:
            return reply.model, reply.output_text, calls, None, None, None, None
        return (
            *(reply.model, reply.output_text, calls, usage.input_tokens, usage.output_tokens),
            usage.input_tokens_details.cached_tokens,
            usage.output_tokens_details.reasoning_tokens,
        )

    def _anthropic(self, stream):
        request = {"model": "m", "messages": [], "max_tokens": 1}
        if stream:
            with self.anthropic.beta.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.anthropic.beta.messages.create(**request)
        usage = reply.usage
        parts = usage.iterations or [usage]
        read = sum(part.cache_read_input_tokens or 0 for part in parts)
        sent = read + sum(p.input_tokens + (p.cache_creation_input_tokens or 0) for p in parts)
        return (
            reply.model,
            "".join(block.text for block in reply.content if block.type == "text"),
            [(block.name, block.input) for block in reply.content if block.type == "tool_use"],
            *(sent, sum(part.output_tokens for part in parts)),
            None if usage.cache_read_input_tokens is None else read,
            getattr(usage.output_tokens_details, "thinking_tokens", None),
        )

    def _gemini(self, stream):
        models, request = self.gemini.models, {"model": "m", "contents": "hi"}
        if stream:
            chunks = list(models.generate_content_stream(**request))
        else:
            chunks = [models.generate_content(**request)]
        usage = chunks[-1].usage_metadata
        sent = usage.prompt_token_count + (usage.tool_use_prompt_token_count or 0)
        return (
            chunks[-1].model_version,
            "".join(chunk.text or "" for chunk in chunks),
            [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or ()],
            *(sent, usage.total_token_count - sent),
            *(usage.cached_content_token_count or 0, usage.thoughts_token_count or 0),
        )


def test_every_recorded_body_reads_as_the_providers_sdk_reads_it(bodies):
    providers, errors = Providers(), 0
    for entry in bodies:
        turn = read_turn(entry["api"], entry["status"], entry["body"])
        try:
            expected = providers.read(entry)
        except (openai.APIError, anthropic.APIError) as error:
            errors += 1
            assert error.body.get("error", error.body)["message"] in turn.error, entry["file"]
            continue
        assert (
            *(turn.model, turn.text, [(call.tool, call.arguments) for call in turn.asked]),
            *(turn.input_tokens, turn.output_tokens, turn.cached_tokens, turn.reasoning_tokens),
        ) == expected, entry["file"]
        assert turn.error is None
        assert turn.cut_short == (b'"status": "queued"' in entry["body"]), entry["file"]
        assert bool(turn.cache_write_tokens) == ("cache_write" in entry["features"]), entry["file"]
    assert errors == 7  # five error statuses, and two streams that end in an error


@pytest.mark.parametrize("longest", [1, 7, 300, 5000])
def test_a_recorded_body_reads_the_same_however_it_is_split(bodies, longest):
    sizes = random.Random(longest)
    for entry in bodies:
        body, start = entry["body"], 0
        reader = TurnReader(entry["api"], entry["status"])
        while start < len(body):
            end = start + (1 if longest == 1 else sizes.randint(1, longest))
            reader.feed(body[start:end])
            start = end
        assert reader.finish() == read_turn(entry["api"], entry["status"], body), entry["file"]


def test_half_a_recorded_response_never_passes_for_a_whole_one(bodies):
    for entry in bodies:
        turn = read_turn(entry["api"], entry["status"], entry["body"][: len(entry["body"]) // 2])
        assert turn.tokens is None, entry["file"]
        assert turn.cut_short or turn.error, entry["file"]
