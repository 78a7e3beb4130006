"""A test's model traffic and tool calls, in a file that replays them."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from dryrun.runtime._recorder import Invocation
from dryrun.runtime._tool import Answer
from dryrun.safety.tripwire import permitted
from dryrun.testing._isolation import PLACEHOLDER_KEY
from dryrun.tools._shadow import recorded_answer, simulated_answer
from shadow_core.arguments import ArgumentRules, unwrapped
from shadow_core.cases.files import MAX_FILE_BYTES, to_yaml
from shadow_core.cases.format import FORMAT, TapeEntry, Versioned
from shadow_core.cases.matching import SECRET, changes, quoted
from shadow_core.cases.tape import call_of, can_answer, entry_of
from shadow_core.config.load import parse_yaml
from shadow_core.config.values import Section
from shadow_core.record import Json
from shadow_core.redact import Redactor, find_secrets
from shadow_core.run import Call
from shadow_core.text import read_text, write_text
from shadow_core.traffic import Request, Response, header
from shadow_core.wire import ModelCall, read_turn

RECORD_AGAIN = "if that is intended, record it again with --dryrun-record"
_SHORTEST_SECRET = 8  # a shorter value would also be found in innocent text
_MAX_CHANGES = 10
_is_secret_name = Redactor().is_secret_field


class _Exchange(Section):
    path: str
    request: dict[str, Any]
    status: int = 200
    content_type: str = "application/json"
    response: str


class _File(Versioned):
    model: list[_Exchange] = Field(default_factory=list)
    tools: list[TapeEntry] = Field(default_factory=list)


def refusal(problem: str) -> Response:
    """No SDK retries a 400."""
    body = json.dumps({"error": {"type": "invalid_request_error", "message": problem}})
    return Response(400, [("content-type", "application/json")], body.encode())


class CassettePlayer:
    """Each entry answers once, in any order, since parallel calls have none."""

    def __init__(self, path: Path, ignore: Sequence[str], report: Callable[[str], None]) -> None:
        if not path.exists():
            raise AssertionError(f"there is no cassette {path}: record it with --dryrun-record")
        file = parse_yaml(read_text(path, MAX_FILE_BYTES), str(path), _File, expand=False)
        self._exchanges, self._entries = [*file.model], [*file.tools]
        self._path, self._report = path, report
        self._rules = ArgumentRules(ignore=[*ignore])
        self._lock = threading.Lock()

    def _take(self, unused: list[Any], lines: dict[int, list[str]], what: str) -> Any:
        """The entry that fits. With none, the problem, as a diff against the nearest."""
        nearest = min(lines, key=lambda index: len(lines[index]), default=None)
        if nearest is not None and not lines[nearest]:
            return unused.pop(nearest)
        if nearest is None:
            problem = f"{what} is not on the cassette {self._path}; {RECORD_AGAIN}"
        else:
            diff = "".join(f"\n  {line}" for line in lines[nearest][:_MAX_CHANGES])
            problem = f"{what} differs from the cassette {self._path}; {RECORD_AGAIN}:{diff}"
        self._report(problem)
        return problem

    def respond(self, request: Request, call: ModelCall) -> Response:
        with self._lock:
            lines = {}
            for index, each in enumerate(self._exchanges):
                lines[index] = changes(each.path, request.target) + changes(
                    each.request, call.body, self._rules
                )
                if not lines[index]:
                    break
            found = self._take(self._exchanges, lines, "a request to the model")
        if isinstance(found, str):
            return refusal(found)
        headers = [("content-type", found.content_type), ("retry-after-ms", "1")]
        return Response(found.status, headers, found.response.encode())

    def answer(self, invocation: Invocation) -> Answer:
        call = invocation.call
        with self._lock:
            lines = {
                index: changes(entry.arguments, call.arguments, self._rules)
                for index, entry in enumerate(self._entries)
                if entry.tool == call.tool
            }
            found = self._take(self._entries, lines, f"{call.tool} {quoted(call.arguments)}")
        if isinstance(found, str):
            return Answer("simulated", error=AssertionError(found))
        if found.delegated and not invocation.writes:  # its turns and calls are on the cassette
            return Answer("live")
        if answer := recorded_answer(invocation.tool, call_of(found)):
            return answer
        self._report(
            problem := f"{call.tool}'s result in {self._path} has another type; {RECORD_AGAIN}"
        )
        return Answer("simulated", error=AssertionError(problem))

    def unplayed(self) -> list[str]:
        left = ["a request to the model"] * len(self._exchanges)
        left += [f"{entry.tool} {quoted(entry.arguments)}" for entry in self._entries]
        return left and [
            f"{self._path} holds calls that were not made: {', '.join(left)}; {RECORD_AGAIN}"
        ]


class CassetteRecorder:
    """Reads and model calls are real. Writes are simulated even now."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._exchanges: list[tuple[ModelCall, _Exchange]] = []
        self._calls: list[Call] = []
        self._environment = dict(os.environ)

    def observe(self, request: Request, call: ModelCall, response: Response) -> None:
        exchange = _Exchange(
            path=request.target,
            request=call.body,
            status=response.status,
            content_type=header(response.headers, "content-type") or "application/json",
            response=response.body.decode(errors="replace"),
        )
        self._exchanges.append((call, exchange))

    def answer(self, invocation: Invocation) -> Answer:
        self._calls.append(invocation.call)
        return simulated_answer(invocation) if invocation.writes else Answer("live")

    def save(self, run: list[Call]) -> None:
        # What happens inside a plain read does not happen again once the read is replayed.
        calls = [c for c in self._calls if c.parent is None or run[c.parent].delegated]
        if large := next((call for call in calls if call.omitted), None):
            raise AssertionError(f"{large.tool}'s result is too large for a cassette: stub it")
        document = {
            "format": FORMAT,
            "model": [each.model_dump(exclude_defaults=True) for _, each in self._exchanges],
            "tools": [entry_of(call) for call in calls if can_answer(call) or call.raised],
        }
        secrets = sorted({*self._secrets(document)}, key=len, reverse=True)
        for call, exchange in self._exchanges:
            body = _without(exchange.response, secrets).encode()
            said = read_turn(call.api, exchange.status, body).to_json().decode()
            if find_secrets(said) or _without(said, secrets) != said:
                raise AssertionError(
                    f"{self._path} was not written: a streamed response holds a key in pieces, "
                    "which cannot be taken out"
                )
        with permitted():
            write_text(self._path, to_yaml(_without(document, secrets)))

    def _secrets(self, document: Json) -> Iterator[str]:
        for name, value in (*self._environment.items(), *os.environ.items()):
            named = _is_secret_name(name) or name.upper().endswith("_KEY")
            if named and len(value) >= _SHORTEST_SECRET and value != PLACEHOLDER_KEY:
                yield value
        yield from _secrets_in(document)


def _secrets_in(value: Json, name: str = "") -> Iterator[str]:
    if isinstance(value, str):
        yield from find_secrets(value)
        # A response's `token` fields are the model's words, with their probabilities.
        if name != "response" and (inner := unwrapped(value)) is not value:
            yield from _secrets_in(inner)
        elif _is_secret_name(name) and len(value) >= _SHORTEST_SECRET:
            yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, name)


def _without(value: Json, secrets: list[str]) -> Json:
    if isinstance(value, dict):
        return {_without(key, secrets): _without(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, secrets) for item in value]
    for secret in secrets if isinstance(value, str) else ():
        # JSON text escapes it, and twice over in the arguments inside a response.
        once = json.dumps(secret)[1:-1]
        for form in (json.dumps(once)[1:-1], once, secret):
            value = value.replace(form, SECRET)
    return value
