"""Comparisons and effects in the form in which they are kept: redacted and bounded."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, urlencode

import pydantic_core

from diffing import Comparison, Diff
from shadow_core.errors import RecordError
from shadow_core.record import Json, Record
from shadow_core.redact import REDACTED, Redactor
from shadow_core.run import Blocked, Call, Outcome, Raised, Run, Source, Turn
from shadow_core.traffic import Headers, Mirrored, Request, decoded_body, header
from shadow_store.config import ServiceConfig
from shadow_store.request_excerpt import excerpt_of
from shadow_store.status import Pair

Swap = Callable[[Json], Json]  # gives the redacted form of a value, or the very same object

# They describe the body as it was sent, and it is stored decoded.
_BODY_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


@dataclass(slots=True)
class StoredRequest(Record):
    method: str
    target: str
    headers: Headers = field(default_factory=list)
    body: str | None = ""  # None if it is not text, which cannot be redacted and so is not kept


@dataclass(slots=True)
class StoredComparison(Record):
    id: str
    at: float
    pair: Pair
    request: StoredRequest
    comparison: Comparison
    conversation: str | None = None
    cut: bool = False  # some text was longer than retention.max_text


@dataclass(slots=True)
class Effect(Record):
    """A write that a shadow process attempted, and that was held back."""

    at: float
    comparison: str
    pair: str
    side: str
    version: str
    order: int  # among the run's writes, from 1
    tool: str
    arguments: Json
    result: Json
    source: Source
    impact: str | None = None
    outcome: Outcome = "ok"  # of the result that the run was given


def attempted_writes(comparison: Comparison, at: float, pair_id: str) -> Iterator[Effect]:
    """The effects of the candidate and the control, and their writes whose result was an error."""
    for side, run in (("candidate", comparison.candidate), ("control", comparison.control)):
        if run is None:
            continue
        effects = comparison.effects(run)
        writes = [
            call
            for index, call in enumerate(run.calls)
            if index in effects or (comparison.is_write(call) and call.outcome != "ok")
        ]
        for order, call in enumerate(writes, 1):
            result = f"{call.raised.type}: {call.raised.message}" if call.raised else call.result
            yield Effect(
                *(at, comparison.id, pair_id, side, run.version, order, call.tool),
                *(call.arguments, result, call.source, call.impact, call.outcome),
            )


def redactor_of(config: ServiceConfig) -> Redactor:
    return config.redactor()


class Scrubber:
    """Makes redacted copies for one comparison."""

    def __init__(self, redactor: Redactor, max_body: int) -> None:
        self._redactor = redactor
        self._text = redactor.text
        self._max_body = max_body

    def stored(self, comparison: Comparison, mirrored: Mirrored, pair: Pair) -> StoredComparison:
        cuts_before = self._redactor.cuts
        request, redacted = self.request(mirrored.request), self.comparison(comparison)
        cut = self._redactor.cuts > cuts_before
        return StoredComparison(
            mirrored.id, mirrored.at, pair, request, redacted, mirrored.conversation, cut
        )

    def comparison(self, comparison: Comparison) -> Comparison:
        runs = filter(None, (comparison.primary, comparison.candidate, comparison.control))
        swap = self._swap_for(runs)
        return replace(
            comparison,
            primary=self._run(comparison.primary, swap),
            candidate=self._run(comparison.candidate, swap),
            control=comparison.control and self._run(comparison.control, swap),
            candidate_diff=self._diff(comparison.candidate_diff),
            control_diff=comparison.control_diff and self._diff(comparison.control_diff),
            first_request=comparison.first_request
            and excerpt_of(comparison.first_request, self._redactor),
        )

    def run(self, run: Run) -> Run:
        return self._run(run, self._swap_for([run]))

    def _swap_for(self, runs: Iterable[Run]) -> Swap:
        # Runs repeat most of each other's values, and are most of the work.
        every = [value for run in runs for value in _values(run) if value]
        identities = {id(value): _identity(value) for value in every}
        values = {identities[id(value)]: value for value in every}
        bulk = self._redactor.narrowed(list(values.values()))
        changed = {
            identity: redacted
            for identity, value in values.items()
            if (redacted := bulk.value(value)) != value
        }
        self._redactor.cuts += bulk.cuts

        def swap(value: Json) -> Json:
            return changed.get(identities[id(value)], value) if value and changed else value

        return swap

    def _run(self, run: Run, swap: Swap) -> Run:
        return replace(
            run,
            turns=[self._turn(turn, swap) for turn in run.turns],
            calls=[self._call(call, swap) for call in run.calls],
            blocked=[
                Blocked(
                    each.kind,
                    self._text(each.target),
                    each.read,
                    each.allow and self._text(each.allow),
                )
                for each in run.blocked
            ],
            answer=swap(run.answer),
            told=swap(run.told),
            error=run.error and replace(run.error, message=self._text(run.error.message)),
            system_prompt=None,
            memory=None,
            response=None,
            follow_ups=[
                replace(each, said=swap(each.said), answer=swap(each.answer))
                for each in run.follow_ups
            ],
            continued=run.continued and self._run(run.continued, swap),
        )

    def _turn(self, turn: Turn, swap: Swap) -> Turn:
        text = swap(turn.text)
        clean = text is turn.text and all(swap(a.arguments) is a.arguments for a in turn.asked)
        if clean and not turn.error and not turn.raw:
            return turn
        asked = [replace(each, arguments=swap(each.arguments)) for each in turn.asked]
        # A stream splits a secret over events, where it cannot be found, so keep only clean ones.
        raw = turn.raw if clean and swap(turn.raw) is turn.raw else None
        error = turn.error and self._text(turn.error)
        return replace(turn, text=text, error=error, asked=asked, raw=raw)

    def _call(self, call: Call, swap: Swap) -> Call:
        arguments, result, impact = swap(call.arguments), swap(call.result), swap(call.impact)
        clean = arguments is call.arguments and result is call.result and impact is call.impact
        if clean and not call.raised:
            return call
        raised = call.raised and Raised(call.raised.type, self._text(call.raised.message))
        return replace(call, arguments=arguments, result=result, impact=impact, raised=raised)

    def _diff(self, diff: Diff) -> Diff:
        findings = [
            replace(finding, detail=self._detail(finding.path, finding.detail))
            for finding in diff.findings
        ]
        steps = [
            replace(step, changed=[*map(self._text, step.changed)]) if step.changed else step
            for step in diff.steps
        ]
        return replace(diff, findings=findings, steps=steps)

    def _detail(self, path: str | None, detail: str) -> str:
        """A detail quotes the values at its path, without the field's name beside them."""
        if path and any(map(self._redactor.is_secret_field, path.split("."))):
            return REDACTED
        return self._text(detail)

    def request(self, request: Request) -> StoredRequest:
        headers = [
            (name, REDACTED if self._redactor.is_secret_field(name) else self._text(value))
            for name, value in request.headers
            if name not in _BODY_HEADERS
        ]
        path, mark, query = request.target.partition("?")
        target = self._text(path) + mark + self._form(query)
        return StoredRequest(request.method, target, headers, self._body(request))

    def _body(self, request: Request) -> str | None:
        try:
            text = decoded_body(request.headers, request.body, self._max_body).decode()
        except (RecordError, UnicodeDecodeError):
            return None
        try:
            parsed = json.loads(text)
            redacted = self._redactor.value(parsed)
            return text if redacted == parsed else json.dumps(redacted, ensure_ascii=False)
        except RecursionError:
            return None
        except ValueError:
            is_form = "urlencoded" in (header(request.headers, "content-type") or "")
            return self._form(text) if is_form else self._text(text)

    def _form(self, query: str) -> str:
        """Percent-encoding would hide a card number or a key from the patterns."""
        fields = parse_qsl(query, keep_blank_values=True)
        redacted = [
            (
                self._text(name),
                REDACTED if self._redactor.is_secret_field(name) else self._text(value),
            )
            for name, value in fields
        ]
        return query if redacted == fields else urlencode(redacted)


def _values(run: Run) -> Iterator[Json]:
    """All that `Scrubber._run` swaps."""
    yield from (run.answer, run.told)
    for follow_up in run.follow_ups:
        yield from (follow_up.said, follow_up.answer)
    yield from _values(run.continued) if run.continued else ()
    for turn in run.turns:
        yield from (turn.text, turn.raw)
        yield from (asked.arguments for asked in turn.asked)
    for call in run.calls:
        yield from (call.arguments, call.result, call.impact)


def _identity(value: Json) -> str | bytes | int:
    """Equal only for values that are written alike."""
    try:
        return value if isinstance(value, str) else pydantic_core.to_json(value)
    except ValueError:  # half a surrogate pair, or not JSON
        return id(value)
