"""The runs of one request, and their differences."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from diffing.comparing._align import Aligned
from diffing.comparing._answers import content_findings, form_findings
from diffing.comparing._calls import (
    DiffedCall,
    RunTooLargeError,
    diffed_calls,
    inside_effects,
    is_effect,
    is_write,
    tools_of,
    with_queries_marked,
)
from diffing.comparing._changed_code import changed_reads
from diffing.comparing._changes import call_findings, order_findings
from diffing.comparing._check_list import CHECKS, is_about_effects
from diffing.comparing._conduct import conduct_findings, error_findings
from diffing.comparing._findings import Finding, distinct
from diffing.comparing._free_text import free_text_findings
from diffing.comparing._further import Partners, Reference, further_findings
from diffing.comparing._headers import header_findings
from diffing.comparing._history import history_finding, skipped_writes
from diffing.comparing._message_headers import with_steady_headers
from diffing.comparing._minted import align_with_minted_ids
from diffing.comparing._model_output import model_findings
from diffing.comparing._proposals import all_with_proposals, proposal_findings
from diffing.comparing._reshaped import reshaped
from diffing.comparing._rules import rule_findings
from diffing.comparing._stand_in_calls import stand_in_findings
from diffing.comparing._state import RunState, further_state_findings, state_findings
from diffing.comparing._timing import (
    UNREACHED,
    after_follow_ups,
    earlier_finding,
    earlier_writes,
    later_findings,
)
from shadow_core.config.policy import Policy
from shadow_core.model_requests import RequestDifference, first_difference
from shadow_core.record import Record
from shadow_core.run import Call, Run, RunError

RUNAWAY = 3  # times the primary's
# Findings for a figure that the primary has and this run lacks. They never count toward a fail.
UNMEASURED = {
    "unmeasured:tokens": "no token usage is reported",
    "unmeasured:turns": "no model call is recorded",
}
_MAX_CHANGED_PATHS = 50  # marked on one step


@dataclass(slots=True)
class Step(Record):
    """One row of a side-by-side view, by index into each run's `calls`."""

    primary: int | None
    shadow: int | None
    # `outcome`: both made the call, and it was an effect for only one of them.
    status: Literal["same", "changed", "outcome", "moved", "missing", "extra"]
    changed: list[str] = field(default_factory=list)  # paths such as `flights.0.date`; `$` is all
    moved: bool = False


@dataclass(slots=True)
class Diff(Record):
    """How one shadow run differs from the primary's."""

    effects_match: bool
    tools_match: bool  # the same calls and arguments, and no two turns in the other order
    distance: float  # from 0, the same path, to 1, nothing in common
    first_divergence: int | None = None  # index into `steps`
    steps: list[Step] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(slots=True)
class Comparison(Record):
    id: str
    primary: Run
    candidate: Run
    control: Run | None
    candidate_diff: Diff
    control_diff: Diff | None
    tainted: bool = False
    writes: list[str] = field(default_factory=list)  # the called tools whose agreed kind is write
    # Neither the primary nor the candidate recorded anything, nor did the candidate fail:
    # no match, and no evidence.
    blank: bool = False
    control_erred: bool = False  # so its differences say nothing about noise
    # The candidate's first model request that is not the primary's. Stored as an excerpt.
    first_request: RequestDifference | None = None

    @property
    def control_outdated(self) -> bool:
        """It is another version than the primary, as between the redeploys of the two."""
        control = self.control
        return bool(control and control.error == RunError.of_other_version(control, self.primary))

    def is_write(self, call: Call) -> bool:
        return is_write(call, self.writes)

    def effects(self, run: Run) -> list[int]:
        """The indices of the calls that are effects, in one of this comparison's runs."""
        inner = inside_effects(run, self.writes)
        made = (i for i, call in enumerate(run.calls) if is_effect(call, self.writes))
        return [index for index in made if index not in inner]


def compare(primary: Run, candidate: Run, control: Run | None, policy: Policy) -> Comparison:
    """Raises RunTooLargeError for a run past `diff.max_calls`, `diff.max_values` or 64 levels."""
    try:
        return _compare(primary, candidate, control, policy)
    except RecursionError:
        raise RunTooLargeError("a tool's result is nested too deeply to compare") from None


def _compare(primary: Run, candidate: Run, control: Run | None, policy: Policy) -> Comparison:
    # A control that never asked the model did not run the agent, so do not count that as noise.
    if (
        control
        and control.recorded_nothing
        and primary.turns
        and not (control.error or control.blocked)
    ):
        control = replace(control, error=RunError("unusable", "it recorded no turn and no call"))
    runs = all_with_proposals([primary, candidate, *([control] if control else [])], policy)
    runs = with_steady_headers([with_queries_marked(run, policy) for run in runs])
    primary, candidate, control = runs[0], runs[1], control and runs[2]
    tools = tools_of(runs, policy)
    calls = [diffed_calls(run, tools, policy) for run in runs]
    usual = {finding.key for finding in conduct_findings(primary, calls[0], policy)}
    candidate_diff = _diff(primary, calls[0], candidate, calls[1], usual, policy)
    control_diff = _diff(primary, calls[0], control, calls[2], usual, policy) if control else None
    control_errors = failures_in(control_diff) if control_diff else []
    diffs = [candidate_diff, *([control_diff] if control_diff else [])]
    states = [RunState(run, tools, policy) for run in runs]
    for diff, state in zip(diffs, states[1:], strict=True):
        diff.findings += state_findings(states[0], state)
    reads = changed_reads(primary, candidate, control, policy)
    for diff, found in zip(diffs, (reads.candidate, reads.control), strict=False):
        diff.findings += found
    if not control_errors:
        for diff, found in zip(diffs, stand_in_findings(primary, candidate, control), strict=False):
            diff.findings += found
    if control and not control_errors:
        _add_further(diffs, calls, states)
    if control_diff and control_errors and _both_turned_away(candidate, control):
        control_diff.findings = distinct([*control_errors, *candidate_diff.findings])
    elif control_diff and control and control.error and control.error.kind == "unusable":
        control_diff.findings = control_errors  # it did not run, so it differs in nothing else
    # A reused turn was asked as the primary asked it, and ends too soon to overlap another.
    began_alike = control and control.turns and control.turns[0].reused
    skipped = skipped_writes(calls[0], calls[-1])
    if control_diff and not began_alike and (lost := history_finding(primary, control, skipped)):
        # It is no fault of the candidate's, so both sides show it.
        candidate_diff.findings.append(lost)
        control_diff.findings.append(lost)
    nothing = primary.recorded_nothing and candidate.recorded_nothing
    return Comparison(
        primary.id,
        _without_user_data(primary),
        _without_user_data(candidate),
        control and _without_user_data(control),
        candidate_diff,
        control_diff,
        tainted=any(run.tainted for run in runs),
        writes=sorted(name for name, tool in tools.items() if tool.kind == "write"),
        blank=nothing and not failures_in(candidate_diff),
        control_erred=bool(control_errors),
        first_request=first_difference(primary.requests, candidate.requests)
        if primary.requests and candidate.requests
        else None,
    )


def _add_further(diffs: list[Diff], calls: list[list[DiffedCall]], states: list[RunState]) -> None:
    """`calls` and `states` begin with the primary's, and then follow `diffs`."""
    reference = Reference(states[0].run)
    partners = [_partners(diff, own) for diff, own in zip(diffs, calls[1:], strict=True)]
    for side, other in ((0, 1), (1, 0)):
        diffs[side].findings += [
            *further_findings(reference, calls[0], partners[side], partners[other]),
            *further_state_findings(reference, states[0], states[1 + side], states[1 + other]),
            *header_findings(states[0].run, states[1 + side].run, states[1 + other].run),
        ]


def _partners(diff: Diff, calls: list[DiffedCall]) -> Partners:
    effects = {call.index: call for call in calls if call.effect}
    paired = ((step.primary, step.shadow) for step in diff.steps)
    return {i: effects[j] for i, j in paired if i is not None and j is not None and j in effects}


def _without_user_data(run: Run) -> Run:
    """Comparisons are stored, and these are a user's data that no page shows."""
    private = run.caller, run.opening, run.requests, run.code, run.memory, run.response
    if not (any(private) or run.stand_in_calls):
        return run
    bare = replace(run, caller=None, opening=None, requests=None, code=None)
    return replace(bare, memory=None, response=None, stand_in_calls=None)


def _both_turned_away(candidate: Run, control: Run | None) -> bool:
    """Both were turned away in one way before the agent ran."""
    if control is None or control.received is None or not control.recorded_nothing:
        return False
    return candidate.recorded_nothing and candidate.received == control.received


def failures_in(diff: Diff) -> list[Finding]:
    return [finding for finding in diff.findings if finding.kind in ("error", "blocked")]


def _diff(
    primary: Run,
    ours: list[DiffedCall],
    shadow: Run,
    theirs: list[DiffedCall],
    usual: set[str],
    policy: Policy,
) -> Diff:
    if primary.recorded_nothing and shadow.recorded_nothing:
        return Diff(False, False, 1.0, findings=distinct(list(error_findings(shadow, primary))))
    guessed = reshaped(primary, ours, shadow, theirs, policy)
    rows = align_with_minted_ids(guessed.primary, guessed.shadow)
    early = earlier_writes(rows, primary, shadow, policy)
    findings = distinct(
        [
            *error_findings(shadow, primary),
            *guessed.findings,
            *call_findings([row for place, row in enumerate(rows) if place not in early]),
            *(earlier_finding(rows[place]) for place in sorted(early)),
            *later_findings(rows, shadow),
            *proposal_findings(rows, primary),
            *order_findings(rows),
            *model_findings(shadow, primary),
            *(f for f in conduct_findings(shadow, theirs, policy) if f.key not in usual),
            *rule_findings(shadow, theirs, policy),
            *(rule_findings(shadow, guessed.shadow, policy) if guessed.findings else ()),
            *form_findings(shadow, primary, policy),
            *content_findings(shadow, primary, policy),
            *runaway_findings(shadow, primary),
            *_unmeasured_findings(shadow, primary),
            *free_text_findings(rows),
        ]
    )
    findings = [after_follow_ups(finding, shadow) for finding in findings]
    steps = [_step(row) for row in rows]
    return Diff(
        effects_match=not any(is_about_effects(f) or f.kind == UNREACHED for f in findings),
        tools_match=all(row.same for row in rows),
        distance=sum(row.cost for row in rows) / len(rows) if rows else 0.0,
        first_divergence=next((i for i, step in enumerate(steps) if step.status != "same"), None),
        steps=steps,
        findings=findings,
    )


def _step(row: Aligned) -> Step:
    if row.primary is None or row.shadow is None:
        ours, theirs = (call.index if call else None for call in (row.primary, row.shadow))
        return Step(ours, theirs, "extra" if ours is None else "missing")
    changed = [".".join(map(str, path)) or "$" for path, _ in row.changes[:_MAX_CHANGED_PATHS]]
    step = Step(row.primary.index, row.shadow.index, "same", changed, row.moved)
    if row.primary.effect != row.shadow.effect:
        step.status = "outcome"
    elif not row.same:
        step.status = "changed" if changed else "moved"
    return step


def runaway_findings(run: Run, primary: Run) -> Iterator[Finding]:
    for check in CHECKS:
        measured = check.runaways_of
        if measured and (times := measured.ratio(run, primary)) and times > RUNAWAY:
            cost = measured.gives_way_to.ratio(run, primary) if measured.gives_way_to else None
            if cost is not None and cost <= RUNAWAY:  # many tokens, but cheap ones
                continue
            title = f"over {RUNAWAY} times the primary's {measured.name}"
            key, detail = f"runaway:{measured.name}", f"{times:.1f} times"
            yield Finding(key, title, "runaway", check=check.name, detail=detail)


def _unmeasured_findings(run: Run, primary: Run) -> Iterator[Finding]:
    if run.error or (run.turns and run.turns[-1].error):
        return
    for check in CHECKS:
        measured = check.runaways_of
        if measured and measured.ratio(run, primary) is None and measured.ratio(primary, primary):
            key = f"unmeasured:{measured.name}"
            yield Finding(key, UNMEASURED[key], "unmeasured", check=check.name)
