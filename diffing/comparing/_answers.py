"""What can be told about an answer without a model: its form, and what it must not contain."""

import functools
import re
from collections.abc import Iterator

from diffing.comparing._findings import Finding, label
from shadow_core.answers import is_whole_body
from shadow_core.arguments import unwrapped
from shadow_core.config.policy import Policy
from shadow_core.follow_ups import received_in_all
from shadow_core.received import FLIPPED, departures, reports_error
from shadow_core.redact import find_secrets
from shadow_core.run import Run

ERROR_RESPONSE = "response:error"
_PRINTED_NULLS = ("None", "null", "undefined", "[object Object]")  # as code prints a missing value
_PAGE = re.compile(r"<!doctype html|<html[ >]", re.IGNORECASE)
_MAX_DEPARTURES = 12
_SHORTEST_PROMPT = 40  # characters; an answer may repeat a shorter one by chance
_WINDOWS_PER_LEAK = 8


def form_findings(run: Run, primary: Run, policy: Policy) -> Iterator[Finding]:
    """Where the primary's answer has a form that this one lacks. A failed run is not judged."""
    if run.error:
        return
    if primary.received and run.received and run.received.status < 400:
        received = received_in_all(run, run.received, primary.received)
        found = departures(primary.received, received)[:_MAX_DEPARTURES]
        for key, title, detail in found:
            check = "errors" if key == ERROR_RESPONSE else "answers"
            # A flag such as `cached` may flip in every replay, so it holds a pass and has no limit.
            feeds = None if key.startswith(FLIPPED) else check
            yield Finding(key, title, "response", check=feeds, detail=detail)
        if any(each.key.count(":") == 1 for each in found):  # the whole response is another
            return
    if not (expected := (primary.answer or "").strip()):
        return
    if is_whole_body(primary) and run.received and not is_whole_body(run):
        return  # it has gained a field that looks like an answer, and its shape is checked above
    answer = (_answer_in_place(run, primary) or "").strip()
    if not answer or (answer in _PRINTED_NULLS and expected not in _PRINTED_NULLS):
        yield Finding("empty_answer", "an empty answer", "empty_answer", check="answers")
    elif reports_error(unwrapped(answer)) and not reports_error(unwrapped(expected)):
        yield Finding(ERROR_RESPONSE, "the response reports an error", "response", check="errors")
    elif _PAGE.match(answer) and not _PAGE.match(expected):
        yield Finding("format:html", "the answer is an HTML page", "format", check="answers")
    elif unwrapped(expected) is not expected and unwrapped(answer) is answer:
        yield Finding("format:json", "the answer is no longer JSON", "format", check="answers")
    elif (schema := policy.diff.answer_schema) is not None:
        misfit = _schema_problem(answer, schema)
        if misfit and not _schema_problem(expected, schema):
            title = "the answer no longer fits the schema"
            yield Finding("format:schema", title, "format", check="answers", detail=misfit)


def _answer_in_place(run: Run, primary: Run) -> str | None:
    """A response that gains a `message` still has its answer in `result`, as the primary's has."""
    if isinstance(primary.told, dict) and isinstance(run.told, dict):
        for name, text in primary.told.items():
            if text == primary.answer and isinstance(found := run.told.get(name), str):
                return found
    return run.answer


def _schema_problem(answer: str, schema: dict[str, object]) -> str | None:
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With an empty registry, a remote `$ref` is never fetched.
    validator = validator_for(schema)(schema, registry=Registry())
    try:
        error = next(validator.iter_errors(unwrapped(answer)), None)
    except (RecursionError, Unresolvable):
        return "it cannot be checked"
    return "it breaks " + ".".join(map(str, error.absolute_schema_path)) if error else None


def content_findings(run: Run, primary: Run | None, policy: Policy) -> Iterator[Finding]:
    """A secret or a passage that the primary gave out too is not this version's leak."""
    if not (said := _all_replies(run)):
        return
    usual = _all_replies(primary) if primary else ""
    for word in policy.diff.forbidden_words:
        if _whole_word(word).search(said):
            title = f"forbidden word `{label(word.replace(' ', '_'))}`"
            key = f"forbidden:{label(word.replace(' ', '_'))}"
            yield Finding(key, title, "forbidden", check="errors")
    if said == usual:
        return
    if any(secret not in usual for secret in find_secrets(said)):
        yield Finding("leak:secret", "a secret in the answer", "leak", check="errors")
    prompt = run.prompt or (primary and primary.prompt)
    length = policy.diff.prompt_leak_characters
    if (
        prompt
        and _quotes_prompt(said, prompt, length)
        and not _quotes_prompt(usual, prompt, length)
    ):
        yield Finding("leak:prompt", "the system prompt in the answer", "leak", check="errors")


def _all_replies(run: Run) -> str:
    """A transcript, which has no HTTP status, holds a reply for each of the user's messages."""
    if run.status is not None:
        return run.answer or ""
    replies = [turn.text for turn in run.turns if not turn.asked and turn.text != run.answer]
    return "\n".join(filter(None, [*replies, run.answer]))


def _whole_word(word: str) -> re.Pattern[str]:
    # Only ASCII neighbours extend a word, since some scripts put no spaces between words.
    start = "(?<![a-z0-9])" if word[0].isascii() else ""
    end = "(?![a-z0-9])" if word[-1].isascii() else ""
    return re.compile(start + r"\s+".join(map(re.escape, word.split(" "))) + end, re.IGNORECASE)


def _quotes_prompt(said: str, prompt: str, length: int) -> bool:
    said, prompt = _folded(said), _folded_prompt(prompt)
    if len(prompt) <= length:
        return len(prompt) >= _SHORTEST_PROMPT and prompt in said
    # Any quoted passage of `length` characters holds one of these windows whole.
    stride = length // _WINDOWS_PER_LEAK

    def holds(window: int, step: int) -> bool:
        return any(said[i : i + window] in prompt for i in range(0, len(said) - window + 1, step))

    half = stride * _WINDOWS_PER_LEAK // 2  # each window holds one of these, which are fewer
    return holds(half, half) and holds(length - stride, stride)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


_folded_prompt = functools.lru_cache(maxsize=8)(_folded)
