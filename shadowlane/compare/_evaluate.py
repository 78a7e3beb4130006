"""What the worker, the store and the hub do for live traffic, done in memory."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace

from diffing import (
    SKIPPED,
    CaptureEvidence,
    Comparison,
    Diff,
    EvidenceTally,
    Opinions,
    RunTooLargeError,
    TrafficStatus,
    Verdict,
    diffed_calls,
    evidence_of,
    rank,
    read_accepts,
    suggestions,
    tools_of,
)
from shadow_core import RecordError
from shadow_core.config.policy import Policy
from shadow_core.record import Json
from shadow_core.redact import REDACTED
from shadow_core.run import Run, RunError
from shadowlane.compare._config import CompareConfig
from shadowlane.compare._review import FileReview
from shadowlane.review.labels.records import JudgeReason
from shadowlane.transcripts import RunFile
from shadowlane.verdict.reports import Report

_REASONS = 3
_NAMED = 5  # ids or tools in one note


def compare_files(
    primary: RunFile, candidate: RunFile, control: RunFile | None, policy: Policy
) -> list[CaptureEvidence]:
    evidence = []
    for run_id, ours in primary.runs.items():
        if theirs := candidate.runs.get(run_id):
            usual = _control_run(control, ours.run)
            conversation = ours.conversation or None
            try:
                evidence.append(evidence_of(ours.run, theirs.run, usual, policy, conversation))
            except RunTooLargeError as error:
                files = [file for file in (primary, candidate, control) if file]
                raise RecordError(f"{_place_too_large(run_id, files, policy)}: {error}") from None
    return evidence


def _control_run(control: RunFile | None, primary: Run) -> Run | None:
    if control is None or primary.id not in control.runs:
        return None
    run = control.runs[primary.id].run
    if run.version and primary.version and run.version != primary.version:
        return replace(
            run, error=RunError("unusable", f"it is {run.version}, not {primary.version}")
        )
    return run


def _place_too_large(run_id: str, files: list[RunFile], policy: Policy) -> str:
    for file in files:
        if filed := file.runs.get(run_id):
            try:
                diffed_calls(filed.run, tools_of([filed.run], policy), policy)
            except RunTooLargeError:
                return filed.place
    return f"id {run_id!r}"


def report_on(
    evidence: list[CaptureEvidence],
    primary: RunFile,
    candidate: RunFile,
    control: RunFile | None,
    policy: CompareConfig,
    accepted: Set[str] = frozenset(),
    review: FileReview | None = None,
) -> Report:
    comparisons = [each.comparison for each in evidence]
    compared = [comparison for comparison in comparisons if not comparison.blank]
    called_writes = {name for comparison in compared for name in comparison.writes}
    declared_writes = {
        name for name, tool in policy.tools.items() if tool.kind == "write" or tool.critical
    }
    status = TrafficStatus(
        primary.version,
        candidate.version,
        has_control=control is not None,
        write_tools=sorted(called_writes | declared_writes),
        sampled=len(primary.runs),
        problems=[] if comparisons else ["the primary and the candidate have no id in common"],
    )
    versions = sorted({filed.run.version for filed in candidate.runs.values()} - {""})
    if len(versions) > 1:
        status.problems.append(
            f"the candidate's file holds {len(versions):,} versions ({_some(versions)}), "
            "and a pass is for one: compare each by itself"
        )
    # A run that the candidate's file lacks may be one that went wrong.
    if missing := len(_only_in(primary, candidate)):
        status.skipped = status.unknown = {"unpaired": missing}
        status.skip_causes = {"unpaired": "the candidate's file lacks their ids"}
    tally = EvidenceTally(policy, status)
    for each in evidence:
        tally.add(each)
    tally.close_conversations()

    def decide(opinions: Opinions) -> Verdict:
        status.opinions = opinions
        return tally.verdict(accepted)

    if review:
        status.opinions = review.hear(evidence, decide)
    reasons = review.reasons() if review else {}
    totals, counts = tally.totals, tally.counts
    findings = list(totals.values())
    keys = read_accepts(accepted).keys()
    known = {*totals, *(SKIPPED + reason for reason in status.skipped)}
    known |= {item.key for item in tally.verdict().review} if keys - known else set()
    redactor = policy.redactor()
    for total in findings:
        finding = total.finding
        secret = any(map(redactor.is_secret_field, (finding.path or "").split(".")))
        total.finding = replace(
            finding, detail=REDACTED if secret else redactor.text(finding.detail)
        )
    unpaired = {
        "primary": _only_in(primary, candidate),
        "candidate": _only_in(candidate, primary),
        "control": _only_in(control, primary) if control else [],
        "without_control": [c.id for c in comparisons if control and c.control is None],
    }
    notes = [
        *(note for file in (primary, candidate, control) if file for note in file.notes),
        *_notes_on_ids(unpaired, [c.id for c in comparisons if c.blank]),
        *_notes_on_tools(compared, policy),
        *_notes_on_the_control(compared),
        *_notes_on_the_judge(reasons),
        *(_note_on_unseen(key, known) for key in sorted(keys - known)),
    ]
    verdict = tally.verdict({each for each in accepted if read_accepts([each]).keys() <= known})
    if review and review.themes:
        verdict.themes = review.themes
    return Report(
        verdict,
        rank(findings, keys, counts),
        suggestions(findings, policy, counts),
        notes,
        {
            "unpaired": {side: len(ids) for side, ids in unpaired.items()},
            "unpaired_ids": unpaired,
            "comparisons": [_summary(each, reasons.get(each.id)) for each in comparisons],
        },
    )


def _only_in(file: RunFile, other: RunFile) -> list[str]:
    return [run_id for run_id in file.runs if run_id not in other.runs]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(name[:80] for name in names[:_NAMED]) + more


def _notes_on_ids(unpaired: dict[str, list[str]], blank: list[str]) -> Iterator[str]:
    for ids, what in (
        (unpaired["primary"], "unpaired, with no run by the candidate"),
        (unpaired["candidate"], "unpaired, only in the candidate's file"),
        (unpaired["control"], "unpaired, only in the control's file"),
        (unpaired["without_control"], "compared with no run by the control"),
        (blank, "not compared, since neither run recorded anything"),
    ):
        if ids:
            yield f"{len(ids):,} {'id is' if len(ids) == 1 else 'ids are'} {what}: {_some(ids)}."


def _notes_on_tools(comparisons: list[Comparison], policy: Policy) -> Iterator[str]:
    undeclared = {
        call.tool
        for comparison in comparisons
        for call in (*comparison.primary.calls, *comparison.candidate.calls)
        if call.kind is None and not call.handoff and call.tool in comparison.writes
    }
    kinds = {name: tool.kind for name, tool in policy.tools.items()}
    if names := sorted(name for name in undeclared if kinds.get(policy.tool_name(name)) is None):
        yield f"Counted as writes, since no kind is given under `tools`: {_some(names)}."


def _notes_on_the_control(comparisons: list[Comparison]) -> Iterator[str]:
    unusable = defaultdict(list)
    for comparison in comparisons:
        if (error := comparison.control and comparison.control.error) and error.kind == "unusable":
            unusable[error.message].append(comparison.id)
    for cause, ids in list(unusable.items())[:_NAMED]:
        yield f"The control's run is unusable, since {cause[:200]}: {_some(ids)}."


def _notes_on_the_judge(reasons: dict[str, JudgeReason]) -> Iterator[str]:
    worse = [(id, each.reason) for id, each in reasons.items() if each.judged == "worse"]
    for id, reason in worse[:_REASONS]:
        yield f"The judge finds the candidate (B) worse in {id[:80]}: {reason}"


def _note_on_unseen(key: str, known: Set[str]) -> str:
    close = difflib.get_close_matches(key, sorted(known), n=1)
    hint = f"; the nearest is {close[0]}" if close else ""
    return f"No finding has the accepted key {key}{hint}."


def _summary(comparison: Comparison, judge: JudgeReason | None) -> dict[str, Json]:
    def side(diff: Diff) -> dict[str, Json]:
        first = None if diff.first_divergence is None else diff.steps[diff.first_divergence]
        return {
            "effects_match": diff.effects_match,
            "tools_match": diff.tools_match,
            "distance": round(diff.distance, 4),
            "first_divergence": first and first.to_dict(),
            "findings": [finding.key for finding in diff.findings],
        }

    control = comparison.control_diff and side(comparison.control_diff)
    summary = {"id": comparison.id, **side(comparison.candidate_diff), "control": control}
    return summary | ({"judge": judge.to_dict()} if judge else {})
