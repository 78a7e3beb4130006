"""Whether a tool's result says that the call failed."""

import re

from shadow_core.received import is_error_status
from shadow_core.record import Json
from shadow_core.run import Call
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._decoding import tool_value
from shadowlane.transcripts._forms import is_set

_FAILED = ("error", "failed", "failure", "rejected", "denied", "declined")
_ERROR_NAMES = ("error", "errors", "iserror", "errormessage", "errormsg", "exception")
_NO_ERROR = ("0", "ok", "success", "no_error", "noerror")
_WRAPPERS = ("result", "output", "response", "data", "body")
_FAILED_TEXT = re.compile(
    r"\[?ERROR\b|error:|[\w.]{1,80}(?:Error|Exception)[:(]|Traceback \(most recent|Failed to "
)
# What the Agents SDK and Pydantic AI tell the model in place of a result, with no other mark.
_SDK_FAILURE = re.compile(
    r"An error occurred while (running the tool|parsing tool arguments)|Unknown tool name: "
    r"|Tool execution was not approved|The tool call was denied|Multiple handoffs detected"
)
_SDK_RETRY = "Fix the errors and try again."


def says_it_failed(call: Call) -> bool:
    """A field that only repeats an argument, as of `set_status(status="failed")`, does not."""
    arguments, result = obj(call.arguments), tool_value(call.result)
    if isinstance(result, str):  # a write may give back the text that it saved
        text = result.strip()
        failed = _FAILED_TEXT.match(text) or _SDK_FAILURE.match(text) or text.endswith(_SDK_RETRY)
        return bool(failed) and result not in arguments.values()
    # A batch of which only a part failed has still written.
    parts = result if isinstance(result, list) else [result]
    return bool(parts) and all(_has_failure(obj(part), arguments) for part in parts)


def _has_failure(result: dict[str, Json], arguments: dict[str, Json]) -> bool:
    if texts := objects(result.get("content")):  # MCP wraps a tool's JSON in a text part
        result = obj(tool_value(texts[0].get("text"))) | result
    elif len(result) == 1 and (key := next(iter(result))) in _WRAPPERS:  # as Gemini and ADK do
        result = obj(tool_value(result[key])) | result
    for key, value in result.items():
        name = key.lower().replace("_", "")
        if name in ("success", "succeeded", "ok"):
            failed = value is False or string(value).lower() == "false"
        elif name in ("errorcode", "errcode"):
            failed = is_set(value) and str(value).lower() not in _NO_ERROR
        elif name in ("status", "responsestatus", "result") and string(value).lower() in _FAILED:
            failed = True
        else:
            failed = is_error_status(key, value) or (name in _ERROR_NAMES and is_set(value))
        is_echo = (
            value in arguments.values() if isinstance(value, str) else arguments.get(key) == value
        )
        if failed and not is_echo:
            return True
    return False
