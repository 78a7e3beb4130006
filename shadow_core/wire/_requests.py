"""Which requests are model calls, and what they ask."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

from shadow_core.wire.shapes import is_instruction, loads, obj, objects, string, text_of

Api = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "ollama"]

_IN_PATH = r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+)"
_DEPLOYMENT = r"(?:/deployments/(?P<model>[^/]+))?"  # Azure
# An ARN has a slash, which not every client encodes.
_BEDROCK = r"/model/(?P<model>arn:aws[^/]*/[^/]+|[^/]+)"
_BEDROCK_ID = re.compile(r"arn:aws[\w-]*:(?:bedrock|sagemaker):.+|(?:[a-z][a-z0-9-]*\.)+[a-z].*")
_INVOKE = ("messages", "prompt", "inputText", "texts", "images", "inputImage", "documents")
_STREAMED = re.compile(r"(?::stream\w+|-stream)/?\Z")
# `/api/chat` is a common name for an agent's own route, whose body has fields of its own.
_OLLAMA_FIELDS = {
    *("model", "messages", "prompt", "input", "suffix", "system", "template", "context", "raw"),
    *("tools", "tool_choice", "format", "options", "stream", "keep_alive", "think", "images"),
    *("truncate", "shift", "dimensions", "logprobs", "top_logprobs", "width", "height", "steps"),
    *("name", "verbose"),
}

# The end of the path, the API, whether it is a turn, and the keys of which its body must have one.
_ENDPOINTS: list[tuple[re.Pattern[str], Api, bool, tuple[str, ...]]] = [
    (re.compile(ending + r"/?\Z"), api, is_turn, keys)
    for ending, api, is_turn, keys in list[tuple[str, Api, bool, tuple[str, ...]]](
        [
            (_DEPLOYMENT + "/chat/completions", "openai-chat", True, ("messages",)),
            (_DEPLOYMENT + "/completions", "openai-chat", True, ("prompt",)),
            ("/responses", "openai-responses", True, ("input", "prompt", "previous_response_id")),
            ("/messages", "anthropic", True, ("messages",)),
            (_IN_PATH + ":(?:rawPredict|streamRawPredict)", "anthropic", True, ("messages",)),
            (_BEDROCK + "/invoke(?:-with-response-stream)?", "bedrock", True, _INVOKE),
            (_BEDROCK + "/converse(?:-stream)?", "bedrock", True, ("messages", "promptVariables")),
            (_BEDROCK + "/count-tokens", "bedrock", False, ("input",)),
            ("/api/chat", "ollama", True, ("messages",)),
            ("/api/generate", "ollama", True, ("prompt",)),
            ("/api/embed(?:dings)?", "ollama", False, ("input", "prompt")),
            ("/api/show", "ollama", False, ("model", "name")),
            (
                _IN_PATH + ":(?:generateContent|streamGenerateContent)",
                "gemini",
                True,
                ("contents",),
            ),
            (_DEPLOYMENT + "/embeddings", "openai-chat", False, ("input",)),
            ("/v1/moderations", "openai-chat", False, ("input",)),
            (
                "/responses/(?:input_tokens|compact)",
                "openai-responses",
                False,
                ("input", "previous_response_id", "conversation"),
            ),
            ("/messages/count_tokens", "anthropic", False, ("messages",)),
            (
                _IN_PATH + ":(?:countTokens|computeTokens|embedContent|batchEmbedContents)",
                "gemini",
                False,
                ("contents", "content", "requests", "generateContentRequest"),
            ),
            (r"/models/(?P<model>[^/:]*embedding[^/:]*):predict", "gemini", False, ("instances",)),
        ]
    )
]


@dataclass(frozen=True, slots=True)
class ModelCall:
    api: Api
    is_turn: bool  # False for embeddings, token counts and the like
    model: str | None
    stream: bool
    body: dict[str, Any]
    model_in_path: bool = False
    # Bedrock streams in Amazon's binary form, in which InvokeModel wraps the model's own events.
    event_stream: Literal["converse", "invoke"] | None = None
    # Where the body is known to be an earlier one with more messages: that one, and those.
    earlier: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    added: list[Any] = field(default_factory=list, compare=False, repr=False)


@functools.lru_cache(maxsize=128)
def is_model_path(target: str) -> bool:
    """A cheap first test, which spares reading the body of any other request."""
    path = _path(target)
    return any(pattern.search(path) for pattern, *_ in _ENDPOINTS)


def model_call(method: str, target: str, body: bytes) -> ModelCall | None:
    """The call that a request makes, or None if it is anything else.

    Any host may serve a model, and anyone's API may have a `/messages` or `/responses` route, so
    the body has to fit as well as the path.
    """
    if method != "POST":
        return None
    path = _path(target)
    for pattern, api, is_turn, keys in _ENDPOINTS:
        if not (found := pattern.search(path)):
            continue
        fields = obj(loads(body))
        if all(fields.get(key) is None for key in keys):
            continue
        in_path = found.groupdict().get("model")
        model = unquote(in_path) if in_path else string(fields.get("model"))
        if not _has_shape_of(api, is_turn, path, model, fields):
            continue
        stream = fields.get("stream") is True or bool(_STREAMED.search(path))
        if api == "bedrock":
            return _bedrock_call(path.rstrip("/").rpartition("/")[2], is_turn, model, fields)
        if api == "ollama":
            stream = is_turn and fields.get("stream") is not False
        is_turn = is_turn and model != "count-tokens"  # Anthropic's token count on Vertex AI
        return ModelCall(api, is_turn, model or None, stream, fields, bool(in_path))
    return None


def _bedrock_call(action: str, is_turn: bool, model: str, fields: dict[str, Any]) -> ModelCall:
    api: Api = "bedrock"
    is_invoke, stream = action.startswith("invoke"), action.endswith("-stream")
    if is_invoke and "messages" in fields:
        if "anthropic_version" in fields or "anthropic." in model:
            api = "anthropic"
        elif not ("amazon." in model or {"inferenceConfig", "schemaVersion"} & fields.keys()):
            api = "openai-chat"
    elif is_invoke:
        generates = "prompt" in fields or "textGenerationConfig" in fields or "titan-text" in model
        is_turn = generates and "stability." not in model
    form: Literal["converse", "invoke"] = "invoke" if is_invoke else "converse"
    return ModelCall(api, is_turn, model, stream, fields, True, form if stream else None)


def _path(target: str) -> str:
    # Only the colon of Gemini's methods is decoded: an encoded slash is no separator.
    return re.sub("%3[aA]", ":", target.partition("?")[0].partition("#")[0])


def _has_shape_of(api: Api, is_turn: bool, path: str, model: str, fields: dict[str, Any]) -> bool:
    if api == "gemini" or path.endswith("/moderations"):
        return True
    if "messages" in fields:
        messages = fields["messages"]
        if not isinstance(messages, list) or not all(obj(item).get("role") for item in messages):
            return False
        if api == "openai-chat" and "/chat/completions" in path:
            return True  # servers of one model need no name for it
    if api == "bedrock":
        return "/converse" in path or bool(_BEDROCK_ID.fullmatch(model))
    if api == "ollama":
        return bool(model or fields.get("name")) and fields.keys() <= _OLLAMA_FIELDS
    if api == "openai-responses" and not is_turn:
        return bool(model) or path.rstrip("/").endswith("/input_tokens")
    if api == "anthropic" and is_turn and model != "count-tokens":
        return bool(model) and isinstance(fields.get("max_tokens"), int)
    if api == "openai-responses" and string(obj(fields.get("prompt")).get("id"))[:5] == "pmpt_":
        return True  # a stored prompt names the model
    if api == "openai-responses" and "input" not in fields and "previous_response_id" not in fields:
        return False
    return bool(model)


def system_prompt(api: Api, body: dict[str, Any]) -> str | None:
    if api in ("anthropic", "bedrock") or (api == "ollama" and "messages" not in body):
        parts = [body.get("system")]
    elif api == "gemini":
        parts = [body.get("systemInstruction") or body.get("system_instruction")]
    else:
        messages = objects(body.get("input" if api == "openai-responses" else "messages"))
        parts = [body.get("instructions")]
        parts += [message.get("content") for message in messages if is_instruction(message)]
    return "\n\n".join(filter(None, map(text_of, parts))) or None


def offered_tools(body: dict[str, Any]) -> list[str]:
    """The names of the functions that a request lets the model ask for."""
    functions = objects(body.get("functions"))
    for tool in objects(obj(body.get("toolConfig")).get("tools")):
        functions.append(obj(tool.get("toolSpec")))
    for tool in objects(body.get("tools")):
        declared = tool.get("functionDeclarations") or tool.get("function_declarations")
        functions += objects(declared or tool.get("tools")) or [obj(tool.get("function")) or tool]
    return [name for function in functions if (name := string(function.get("name")))]
