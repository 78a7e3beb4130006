"""What the words in a tool's name, arguments and result suggest, where the calls do not tell."""

import re
from collections.abc import Iterator
from typing import Any

from dryrun.tools._verbs import kind_of_name
from shadow_core.run import AskedCall

MAX_NAME = 200
_SAMPLED_LETTERS = 40
_JSON_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
OUTPUT_TOOL = re.compile(r"final_(result(_\w+)?|answer|output|response)|set_model_response")
HANDOFF = re.compile(
    r"(transfer|hand_?off|switch|route|delegate)((_back)?_to_\w+|_agent)|hand_?off", re.IGNORECASE
)
# What a loop or a framework tells the model in place of running a tool.
NEVER_RAN = re.compile(
    r"validation error|fix (the errors?|your mistakes?)|invalid (json|arguments?)"
    r"|missing \d+ required|unexpected keyword argument|final result processed"
    r"|tool not (executed|used)|returning structured response",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"error|exception|unknown|invalid|no such|not (a valid|found|allowed|approved|available)"
    r"|denied|declined|rejected|cancel|limit exceeded|does not exist",
    re.IGNORECASE,
)
# These are common in a success too, so they count only in the first sentence.
_REFUSED_IN_PROSE = re.compile(
    r"\b(no|not|cannot|unable|must|needs?|require[sd]?|please|sorry|only|too|already|missing"
    r"|failed|refused|blocked|a?waiting|pending (approval|confirmation)|user cancell?ed"
    r"|cancell?ed by)\b|n['\u2019]t\b|\b(ok|success)\W+false",
    re.IGNORECASE,
)
_NO_ERROR = re.compile(
    r"""(error|exception|failed)\w*["']?:? ?(null|none|false|0\b|\[\]|""|'')""", re.IGNORECASE
)
# These match one word of a name, or of a result.
_HELPER = re.compile(r"audit|log|track|metrics?|telemetry|notify|notification|e?mail|receipt")
_MESSAGE = re.compile(r"send|message|contact|alert")
OUTPUT = re.compile(
    r"answer|respond|response|reply|final|finish|done|output|result|ask|clarify|extract|think"
)
_READ_NOUN = re.compile(
    r"status|policy|info|details?|history|lookup|search|list|quote|estimate|options|eligibility"
)
_WRITE_VERB = re.compile(r"change|(re)?schedule|mark|(un)?block|escalate|redeem|renew|archive")
_ACTION_KEY = re.compile(r"action|operation|op|command|method|tool|tool_name|function")
WRAPPING = re.compile(r"result|output|response|content|type|text")
ACKNOWLEDGED = re.compile(r"ok|true|done|success")


def reads_as_a_refusal(told: str, tool: str) -> bool:
    text = _NO_ERROR.sub("", told[:200])
    if _REFUSED_IN_PROSE.search(re.split(r"[.!] ", text)[0]):
        return True
    # "Cancelled" is what a tool named cancel_order says when it has run.
    own = tuple(word[:5] for word in words_of(tool) if len(word) >= 5)
    return any(not found[0].lower().startswith(own) for found in _REFUSED.finditer(text))


def is_helper(ours: list[str], theirs: list[str]) -> bool:
    """Whether the second name is that of a log or a notice, and the first is not."""
    is_one_too = any(_HELPER.fullmatch(word) or _MESSAGE.fullmatch(word) for word in ours)
    return any(map(_HELPER.fullmatch, theirs)) and not is_one_too


def are_namesakes(ours: list[str], theirs: list[str]) -> bool:
    return bool(ours) and ours[0] in theirs and not is_helper(ours, theirs)


def actions_of(asked: AskedCall) -> list[str]:
    given = asked.arguments.items() if isinstance(asked.arguments, dict) else ()
    return [each for key, each in given if isinstance(each, str) and _ACTION_KEY.fullmatch(key)]


def sounds_like_a_write(asked: AskedCall) -> bool:
    for name in (asked.tool, *actions_of(asked)):
        words = words_of(name[:MAX_NAME])
        if not words or _READ_NOUN.fullmatch(words[-1]):
            continue
        if kind_of_name(name[:MAX_NAME]) == "write" or _WRITE_VERB.fullmatch(words[0]):
            return True
    return False


def words_of(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:MAX_NAME])
    return re.findall(r"[^\W_]+", spaced.lower())


def values_of(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if not key.startswith("$")]
    if isinstance(value, list):
        for item in value:
            yield from values_of(item)
    elif value is not None and (letters := letters_of(value)):
        yield letters


def letters_of(value: Any, most: int | None = _SAMPLED_LETTERS) -> str:
    """What stays the same whether a value is written by `json.dumps`, `str` or a template."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value)[: most and most * 4]
    return re.sub(r"\\[nrt]|[\W_]", "", text).lower()[:most]


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return _JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)), content)
    if isinstance(content, dict):
        return " ".join(f"{key} {text_of(item)}" for key, item in content.items())
    return " ".join(map(text_of, content)) if isinstance(content, list) else str(content)
