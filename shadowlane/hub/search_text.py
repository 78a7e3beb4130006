"""What a search looks for, and the text of a stored comparison in which it looks."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qsl, unquote, unquote_plus

from pydantic_core import from_json

from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.traffic import conversation_digest
from shadow_core.wire.shapes import obj, objects
from shadow_store.stored import StoredComparison

# Models write curly quotes and dashes, and people type straight ones.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")
_TERM = re.compile(r'"([^"]*)"?|([^\s"]+)')
_BETWEEN_KEYS = re.compile(r'[/;=,:"\s]+')
_LONGEST_KEY = 1000


def terms_of(query: str) -> list[str]:
    """Each word, and each phrase in quotes. Stray punctuation counts only if that is all."""
    found = (phrase.strip() or word for phrase, word in _TERM.findall(folded(query)))
    terms = list(dict.fromkeys(filter(None, found)))
    return [term for term in terms if any(map(str.isalnum, term))] or terms or [query]


def folded(text: str) -> str:
    """Without Markdown's emphasis, so that words copied from a page are found."""
    plain = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).casefold()
    if not plain.isascii():
        plain = plain.translate(_AS_TYPED)
    return " ".join(plain.replace("*", "").replace("`", "").split())


def client_key(requests: Iterable[StoredComparison]) -> str | None:
    """The conversation's key as the client sent it, if one of its requests still holds it."""
    keys = (key_in(each.request.to_dict(), each.conversation) for each in requests)
    return next(filter(None, keys), None)


def key_in(request: dict[str, Json], digest: str | None) -> str | None:
    """Only a key's digest is stored, so this is the value in the redacted request that gives it."""
    if not digest:
        return None
    path, _, query = request["target"].partition("?")
    body = request.get("body") or ""
    places = [body, [value for _, value in parse_qsl(f"{query}&{body}")]]
    places += [[unquote(part) for part in path.split("/")], request.get("headers")]
    for value in _leaves(places):
        for each in (value, *_BETWEEN_KEYS.split(value)) if len(value) <= _LONGEST_KEY else ():
            if conversation_digest(each) == digest:
                return each
    return None


def texts_of(stored: dict[str, Json]) -> tuple[str, str, str]:
    """The tools that were called, the candidate's findings, and all that is searched."""
    comparison, request = obj(stored["comparison"]), obj(stored["request"])
    runs = objects([comparison.get(side) for side in ("primary", "candidate", "control")])

    def of_runs(name: str) -> list[dict[str, Json]]:
        return [each for run in runs for each in objects(run.get(name))]

    calls, turns = of_runs("calls"), of_runs("turns")
    findings = objects(obj(comparison.get("candidate_diff")).get("findings"))
    errors = objects([run.get("error") for run in runs] + [call.get("raised") for call in calls])
    asked = [each for turn in turns for each in objects(turn.get("asked"))]
    body = request.get("body") or ""
    values = [
        *(stored["id"], unquote_plus(request["target"])),
        unquote_plus(body) if "=" in body and " " not in body and '"' not in body else body,
        *(value for _, value in request.get("headers", ())),
        *_fields(runs, "answer", "told"),
        *_fields([*calls, *asked], "tool", "arguments", "result", "impact"),
        *_fields(turns, "text", "error"),
        *_fields(errors, "kind", "type", "message"),
        *_fields(of_runs("blocked"), "target"),
        *_fields(findings, "title", "detail"),
    ]
    return (
        "".join({f"\n{folded(call['tool'])}\n" for call in calls}),
        "".join(f"\n{finding['key']}\n" for finding in findings),
        "\n".join(map(folded, dict.fromkeys(_leaves(values)))),
    )


def _fields(records: Iterable[dict[str, Json]], *names: str) -> Iterator[Json]:
    return (record.get(name) for record in records for name in names)


def _leaves(value: Json) -> Iterator[str]:
    """Each string and number, as a person would type it, whatever JSON had made of it."""
    waiting = [value]
    while waiting:
        each = unwrapped(waiting.pop())
        if isinstance(each, dict):
            waiting += [*each, *each.values()]
        elif isinstance(each, list | tuple):
            waiting += each
        elif each is not None:
            yield each if isinstance(each, str) else json.dumps(each)
            if isinstance(each, str) and each[:1] in ("{", "[", '"'):  # perhaps JSON cut short
                with contextlib.suppress(ValueError):
                    waiting.append(from_json(each.encode(), allow_partial="trailing-strings"))
