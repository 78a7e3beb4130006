"""Writes a stored comparison as a case: the primary's tape, and its effects as the expectation."""

import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote_plus

from diffing import RUNAWAY, Comparison, Finding, FindingTotal, is_about_effects, run_findings
from diffing.cases.grading import grade
from shadow_core.cases.files import to_yaml
from shadow_core.cases.format import FORMAT, Case
from shadow_core.cases.matching import EMAIL_LABEL
from shadow_core.cases.tape import can_answer, entries_of, entry_of
from shadow_core.config.load import parse_yaml
from shadow_core.errors import RecordError
from shadow_core.received import Received
from shadow_core.record import Json, Record
from shadow_core.redact import REDACTED
from shadow_core.run import Call, Run
from shadow_core.traffic import header
from shadow_store.stored import StoredComparison, StoredRequest
from shadowlane.config import Config

_STEADY_AFTER = 3  # conversations in which a read gave one result
_MAX_STEADY = 10
_ENCODED_LABEL = re.compile(r"%5Bemail-([0-9a-f]{4})%5D")
# They describe one connection or one client, and some identify a person.
_INCIDENTAL = re.compile(
    r"host|user-agent|accept-encoding|connection|keep-alive|referer|forwarded|via|baggage"
    r"|trace(parent|state)|x-(forwarded-.*|real-ip|request-id|amzn-trace-id)|(sec|cf)-.*"
)


@dataclass(slots=True)
class CaseFile(Record):
    name: str
    text: str
    notes: list[str] = field(default_factory=list)  # what a person should look at


def export(
    stored: StoredComparison,
    config: Config,
    key: str | None = None,
    steady: Sequence[Call] = (),
    noisy: Sequence[str] = (),
) -> CaseFile:
    """`key` names the finding that the case is to catch. `steady` and `noisy` come from
    `steady_reads` and `noisy_writes`. Raises a ShadowlaneError."""
    stored = _with_stand_ins(stored)
    comparison = stored.comparison
    findings = [each for each in comparison.candidate_diff.findings if key in (None, each.key)]
    name = _slug(f"{key}-{stored.id[-12:]}" if key else stored.id) + ".yaml"
    others = map(entry_of, _other_reads(comparison, steady))
    request = _request(stored.request) | {
        "tape": [*others, *entries_of(comparison.primary.calls)],
        "responses": _responses(comparison.primary),
        "expect": _expect(comparison, findings, config) | _without_empty({"unchecked": [*noisy]}),
    }
    source = {
        "comparison": stored.id,
        "conversation": stored.conversation,  # a digest, by which `archive erase` finds the file
        "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(stored.at)),
        "primary": stored.pair.primary,
        "candidate": stored.pair.candidate,
        "finding": key,
    }
    document = {
        "format": FORMAT,
        "category": key or "exported",
        "description": "; ".join(finding.title for finding in findings[:3]),
        "source": _without_empty(source),
        **config.model_dump(mode="json", include={"tools", "diff", "rules"}, exclude_defaults=True),
        "answer": config.worker.answer,
        "requests": [{k: v for k, v in request.items() if v or k == "json"}],
    }
    document = _without_empty(document)
    case = parse_yaml(to_yaml(document), name, Case, expand=False)
    notes = [*_notes(stored, case, config, bool(findings))]
    return CaseFile(name, to_yaml(document, notes), notes)


def _without_empty(fields: dict[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if value}


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[-100:] or "case"


def _with_stand_ins(stored: StoredComparison) -> StoredComparison:
    """An address that the agent was told becomes a well-formed one, the same in every place.

    One that it knew by itself keeps its label, which only the real address fits.
    """
    runs = filter(None, (stored.comparison.primary, stored.comparison.control))
    results = [call.result for run in runs for call in run.calls if call.kind != "write"]
    told = json.dumps([stored.request.to_dict(), results])
    digests = {*EMAIL_LABEL.findall(told), *_ENCODED_LABEL.findall(told)}

    def address(found: re.Match[str]) -> str:
        return f"user-{found[1]}@example.com" if found[1] in digests else found[0]

    text = EMAIL_LABEL.sub(address, stored.to_json().decode())
    return StoredComparison.from_json(_ENCODED_LABEL.sub(lambda f: quote_plus(address(f)), text))


def _request(request: StoredRequest) -> dict[str, Json]:
    if request.body is None:
        raise RecordError("its request's body is not text, so it was not kept")
    headers: dict[str, str] = {}
    for name, value in request.headers:
        if not (_INCIDENTAL.fullmatch(name) or _is_credential(value) or value == "*/*"):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    body: dict[str, Json] = {"body": request.body}
    if "json" in (header(request.headers, "content-type") or ""):
        try:
            parsed = json.loads(request.body)
        except ValueError:
            parsed = None
        body = body if parsed is None else {"json": parsed}
    return {"method": request.method, "path": request.target, "headers": headers, **body}


def _is_credential(value: str) -> bool:
    return value == REDACTED or "[secret]" in value


def _identity(call: Call) -> str:
    return json.dumps([call.tool, call.arguments], sort_keys=True)


def _early_reads(comparison: Comparison, run: Run) -> list[Call]:
    """The reads that a run made before it changed anything."""
    calls = run.calls[: min(comparison.effects(run), default=len(run.calls))]
    return [
        call
        for call in calls
        if can_answer(call) and call.source != "simulated" and not call.delegated
        if call.kind != "state" and not comparison.is_write(call)
    ]


def steady_reads(recent: Sequence[StoredComparison]) -> list[Call]:
    """Reads that give everyone the same result, such as a policy, the most common first.

    An agent makes those in some runs and not in others, so one request's tape often lacks them.
    """
    calls: dict[str, list[Call]] = defaultdict(list)
    askers: dict[str, set[str]] = defaultdict(set)
    for stored in recent:
        for call in _early_reads(stored.comparison, stored.comparison.primary):
            calls[_identity(call)].append(call)
            askers[_identity(call)].add(stored.conversation or stored.id)
    # A read with arguments, or redacted ones, would put other people's data into the case.
    steady = [
        identity
        for identity, (first, *others) in calls.items()
        if len(askers[identity]) >= _STEADY_AFTER and not first.arguments and first.outcome == "ok"
        if all(other.outcome == "ok" and other.result == first.result for other in others)
    ]
    steady.sort(key=lambda identity: -len(askers[identity]))
    return [calls[identity][0] for identity in steady[:_MAX_STEADY]]


def noisy_writes(findings: Sequence[FindingTotal], key: str, config: Config) -> list[str]:
    """The other tools in whose effects the primary's version differs from itself.

    A case that held a version to those would fail a good one by chance.
    """
    own = {total.finding.tool for total in findings if total.finding.key == key}
    critical = {name for name, tool in config.tools.items() if tool.critical}
    noisy = {t.finding.tool for t in findings if t.control and is_about_effects(t.finding)}
    return sorted(filter(None, noisy - own - critical))


def _other_reads(comparison: Comparison, steady: Sequence[Call]) -> list[Call]:
    """Reads that the primary did not make here, so that a version may take another path."""
    shadows = [run for run in (comparison.candidate, comparison.control) if run]
    # A tainted read saw the world after the primary's write.
    own = [call for run in shadows if not run.tainted for call in _early_reads(comparison, run)]
    seen = {_identity(call) for call in _early_reads(comparison, comparison.primary)}
    added: dict[str, Call] = {}
    for call in (*own, *steady):
        if _identity(call) not in seen:
            added.setdefault(_identity(call), call)
    return [*added.values()]


def _responses(run: Run) -> list[dict[str, Json]]:
    """All or none: with a gap, every later response would answer the wrong request."""
    answered = [turn for turn in run.turns if turn.error is None]
    return [{"body": turn.raw} for turn in answered] if all(t.raw for t in answered) else []


def _expected(call: Call) -> dict[str, Json]:
    return {"tool": call.tool, "arguments": entry_of(call).get("arguments")}


def _expect(comparison: Comparison, findings: list[Finding], config: Config) -> dict[str, Json]:
    primary = comparison.primary
    expect: dict[str, Json] = {
        "effects": [_expected(primary.calls[index]) for index in comparison.effects(primary)]
    }
    if primary.error is None and (primary.status or 200) != 200:
        expect["status"] = primary.status
    if primary.received and primary.received.status < 400:
        expect["response"] = _response(primary.received, comparison)
    if tripped := sorted({call.tool for call in primary.calls if call.guardrail}):
        expect["guardrails"] = tripped
    if usual := [finding.key for finding in run_findings(primary, config)]:
        expect["allow"] = usual
    # Paths differ between good runs, so one is pinned only where it is the point of the case.
    for finding in findings if len(findings) == 1 else ():
        expect |= _to_catch(finding, primary, config)
    return expect


def _response(received: Received, comparison: Comparison) -> dict[str, Json]:
    """What the control's response lacks too is noise, and would fail a good version by chance."""
    if received.error:
        return {"error": "allow"}
    control = None if comparison.control_erred else comparison.control
    other = control.received if control and control.received else received
    if other.type != received.type or other.failed:
        other = received
    expected: dict[str, Json] = {
        "type": received.type,
        "events": [kind for kind in received.events if kind in other.events],
        "fields": {
            path: kind for path, kind in received.shape.items() if other.shape.get(path) == kind
        },
    }
    return {key: value for key, value in expected.items() if value}


def _to_catch(finding: Finding, primary: Run, config: Config) -> dict[str, Json]:
    same = [call for call in primary.calls if config.tool_name(call.tool) == finding.tool]
    match finding.kind:
        case "missing_call" | "changed_call" | "retyped_call":
            return {"tools": [*map(_expected, same)]}
        case "extra_call" | "new_tool" if not same:
            return {"never": [finding.tool]}
        case "extra_call":
            return {"max_calls": sum(c.kind != "state" and not c.handoff for c in primary.calls)}
        case "missing_handoff" | "extra_handoff":
            return {"handoffs": [c.tool for c in primary.calls if c.handoff and not c.guardrail]}
        case "empty_answer":
            return {"answer": {"matches": r"\S"}}
        case "format" if finding.key == "format:json":
            return {"answer": {"matches": r"^\s*[\[{]"}}
        case "runaway" if finding.key == "runaway:turns":
            return {"max_turns": RUNAWAY * len(primary.turns)}
        case "runaway" if primary.tokens:
            return {"max_tokens": math.ceil(RUNAWAY * primary.tokens)}
    return {}


def _notes(stored: StoredComparison, case: Case, config: Config, differs: bool) -> Iterator[str]:
    comparison = stored.comparison
    if problems := grade(case, [comparison.primary], config).problems:
        yield f"The primary's own run fails this case, so check `expect`: {problems[0]}"
    if differs and grade(case, [comparison.candidate], config).passed:
        yield "The candidate's run passes this case: add to `expect` what it should catch."
    if unchecked := case.requests[0].expect.unchecked:
        yield f"Effects of {', '.join(unchecked)} are unchecked: the control differs in those too."
    if dropped := sorted({name for name, value in stored.request.headers if _is_credential(value)}):
        yield f"Left out: {', '.join(dropped)}. Pass headers that the agent needs when you run it."
    if stored.cut:
        yield "Some text was cut at retention.max_text: look for `[cut]`."
    if any(call.omitted for call in comparison.primary.calls):
        yield "A result was too large to record, and is missing from the tape."
