"""An example in the form in which it is kept: redacted and bounded."""

import gzip
import time
from dataclasses import fields, replace
from typing import NamedTuple, Protocol, TypeVar

from shadow_core.errors import RecordError
from shadow_core.redact import Redactor
from shadow_core.run import Run
from shadow_core.traffic import Request
from shadow_store.config import RedactConfig, RetentionConfig
from shadow_store.stored import Scrubber, StoredRequest
from shadowlane.examples.records import MAX_EXCHANGES, Example, ExampleHead, Exchange, source_of

MAX_BYTES = 2**20  # of one example's JSON

_SHORTER_TEXTS = (2000, 200)
_MAX_BODY = 32 * 2**20
_MAX_CALLS = 300  # and turns, of a run that is shown alone
_MAX_TAGS, _MAX_NOTES, _MAX_LINE = 50, 20, 500

Part = TypeVar("Part", Exchange, Run)


class Rules(Protocol):
    @property
    def redact(self) -> RedactConfig: ...

    @property
    def retention(self) -> RetentionConfig: ...


class Packed(NamedTuple):
    head: ExampleHead
    blob: bytes  # a line of JSON as a gzip member, so that blobs can be joined


def stored_request(request: Request, rules: Rules) -> StoredRequest:
    return Scrubber(_redactor(rules, rules.retention.max_text), _MAX_BODY).request(request)


def packed(example: Example, rules: Rules) -> Packed:
    """Raises RecordError for what is no example."""
    from shadowlane.console import user_message

    if not source_of(example.id) or not (example.exchanges or example.left_out):
        raise RecordError("an example has an id such as case-3fa2c1d09e7b, and a request")
    kept = redacted(example, rules)
    messages = (e.said or (user_message(e.request) if e.request else "") for e in kept.exchanges)
    at = example.exchanges[0].at if example.exchanges else time.time()
    said = next(filter(None, messages), "")
    head = ExampleHead(
        kept.id,
        at,
        kept.title,
        said[:200],
        [each.id for each in kept.exchanges],
        kept.group,
        kept.tags,
        kept.notes[:3],
        kept.conversation,
        kept.side,
        kept.case,
    )
    return Packed(head, gzip.compress(kept.to_json() + b"\n", 3))


def unpacked(blob: bytes) -> Example:
    first, *later = map(Example.from_json, gzip.decompress(blob).splitlines())
    exchanges: dict[str, Exchange] = {}
    for each in (each for part in (first, *later) for each in part.exchanges):
        exchanges[each.id] = _joined(exchanges[each.id], each) if each.id in exchanges else each
    for part in later:
        first.tags = [*dict.fromkeys(first.tags + part.tags)]
        first.notes = [*dict.fromkeys(first.notes + part.notes)]
        first.left_out += part.left_out
    first.exchanges = sorted(exchanges.values(), key=lambda each: each.at)
    return first


def _joined(earlier: Exchange, later: Exchange) -> Exchange:
    """A gateway knows a request and its answer, and the hub its run. Either may come first."""
    joined = _filled(later, earlier)
    if earlier.run and later.run:
        joined.run = _filled(later.run, earlier.run)
    return replace(joined, at=min(earlier.at, later.at))


def _filled(record: Part, other: Part) -> Part:
    lacking = (each.name for each in fields(record) if not getattr(record, each.name))
    return replace(record, **{name: getattr(other, name) for name in lacking})


def redacted(example: Example, rules: Rules, max_bytes: int = MAX_BYTES) -> Example:
    """One that is too large has its texts cut shorter, and then loses its earliest requests."""
    longest = rules.retention.max_text
    for max_text in (longest, *(each for each in _SHORTER_TEXTS if each < longest)):
        redactor = _redactor(rules, max_text)
        exchanges = [_exchange(each, redactor) for each in example.exchanges[-MAX_EXCHANGES:]]
        sizes = [len(each.to_json()) for each in exchanges]
        if sum(sizes) <= max_bytes:
            break
    while sum(sizes) > max_bytes:
        del sizes[0], exchanges[0]
    line = _redactor(rules, _MAX_LINE).text
    return replace(
        example,
        title=line(example.title),
        exchanges=exchanges,
        tags=[*dict.fromkeys(tag[:_MAX_LINE] for tag in example.tags)][:_MAX_TAGS],
        notes=[*dict.fromkeys(map(line, example.notes))][:_MAX_NOTES],
        left_out=example.left_out + len(example.exchanges) - len(exchanges),
    )


def _redactor(rules: Rules, max_text: int) -> Redactor:
    return Redactor(rules.redact.patterns, rules.redact.fields, max_text)


def _exchange(exchange: Exchange, redactor: Redactor) -> Exchange:
    scrubber, cuts = Scrubber(redactor, _MAX_BODY), redactor.cuts
    run, comparison, request = exchange.run, exchange.comparison, exchange.request
    if request:
        body = (request.body or "").encode(errors="replace")
        again = scrubber.request(Request(request.method, request.target, request.headers, body))
        request = replace(again, body=None) if request.body is None else again
    if comparison:
        primary, candidate = _bare(comparison.primary), _bare(comparison.candidate)
        control = comparison.control and _bare(comparison.control)
        comparison = replace(comparison, primary=primary, candidate=candidate, control=control)
        comparison = scrubber.comparison(comparison)
    is_long = bool(run and max(len(run.calls), len(run.turns)) > _MAX_CALLS)
    if run:
        short = replace(run, calls=run.calls[:_MAX_CALLS], turns=run.turns[:_MAX_CALLS])
        run = scrubber.run(_bare(short))
    said = redactor.text(exchange.said)
    cut = exchange.cut or is_long or redactor.cuts > cuts
    return replace(exchange, request=request, said=said, run=run, comparison=comparison, cut=cut)


def _bare(run: Run) -> Run:
    """Without the user's data that no view shows."""
    turns = [replace(turn, raw=None) if turn.raw else turn for turn in run.turns]
    return replace(run, turns=turns, caller=None, opening=None, requests=None, code=None)
