"""AWS's distribution of OpenTelemetry moves a span's content to a log. This puts it back."""

from shadow_core.record import Json
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._decoding import decoded
from shadowlane.transcripts._forms import Fields, first
from shadowlane.transcripts._requests import is_request, is_response

_KIND = "openinference.span.kind"
_ASKED = "llm.input_messages."


def with_content(attributes: Fields, events: list[Fields]) -> Fields:
    asked, said = _messages(events, "input"), _messages(events, "output")
    if not asked and not said:
        return attributes
    operation = attributes.get("gen_ai.operation.name")
    if operation == "execute_tool":
        given = {"gen_ai.tool.call.arguments": _last(asked), "gen_ai.tool.call.result": _last(said)}
        return given | attributes
    if operation or "gen_ai.request.model" in attributes:
        return {"gen_ai.input.messages": asked, "gen_ai.output.messages": said} | attributes
    output = obj(decoded(_last(said)))
    # Some exports keep no attributes, but LangChain's values tell, even if they were cut short.
    if "generations" in output or string(_last(said)).startswith('{"generations"'):
        attributes = {_KIND: "LLM"} | attributes
    elif output.get("type") == "tool":
        name = (obj(output.get("data")) or output).get("name")
        attributes = {_KIND: "TOOL", "tool.name": name} | attributes
    if attributes.get(_KIND) == "LLM":
        return _answered(_asked(attributes, asked), said)
    return {"input.value": _last(asked), "output.value": _last(said)} | attributes


def _messages(events: list[Fields], side: str) -> list[Fields]:
    messages = [each for event in events for each in objects(obj(event.get(side)).get("messages"))]
    for number, message in enumerate(messages):
        if inner := obj(message.get("content")):  # the attributes of one of Strands' events
            content = first(inner, "content", "message")
            messages[number] = message | {"content": inner if content is None else content}
    return messages


def _last(messages: list[Fields]) -> Json:
    return messages[-1].get("content") if messages else None


def _asked(attributes: Fields, asked: list[Fields]) -> Fields:
    """The log holds the whole request as one message, or else only each message's text."""
    if whole := next(filter(is_request, (obj(decoded(m.get("content"))) for m in asked)), None):
        kept = {key: each for key, each in attributes.items() if not key.startswith(_ASKED)}
        return kept | {"input.value": whole}
    restored, texts = {"input.value": asked} | attributes, list(asked)
    for number in range(len(attributes)):
        at = f"{_ASKED}{number}.message"
        if (role := attributes.get(f"{at}.role")) is None:
            break
        if texts and texts[0].get("role") == role:
            restored.setdefault(f"{at}.content", texts.pop(0).get("content"))
    return restored


def _answered(attributes: Fields, said: list[Fields]) -> Fields:
    bodies = [obj(decoded(message.get("content"))) for message in said]
    if whole := next((each for each in bodies if is_response(each) or "generations" in each), None):
        kept = {k: v for k, v in attributes.items() if not k.startswith("llm.output_messages.")}
        return kept | {"output.value": whole}
    if "llm.output_messages.0.message.role" in attributes:
        return {"llm.output_messages.0.message.content": string(_last(said))} | attributes
    return {"output.value": _last(said)} | attributes
