"""Decides what a request's runs are evidence of, before they are diffed."""

from dataclasses import replace

from diffing import CaptureEvidence, RunTooLargeError, compare, evidence_of
from shadow_core.config.policy import Policy
from shadow_core.run import Run, RunError
from shadow_worker.targets import Skip

_REFUSED = (401, 403)


def live_evidence(
    primary: Run, candidate: Run, control: Run | None, policy: Policy, conversation: str | None
) -> CaptureEvidence:
    """Raises Skip where the runs say nothing about the candidate."""
    primary_failed = (primary.status or 0) >= 400
    refused = candidate.status in _REFUSED and primary.status not in _REFUSED
    if refused and (control is None or control.status in (*_REFUSED, None)):
        raise Skip("credentials_refused")
    if primary_failed and primary.recorded_nothing and candidate.recorded_nothing:
        raise Skip("refused_by_primary")
    for run in filter(None, (candidate, control)):
        if run.error is None and (run.status or 0) >= 400 and not primary_failed:
            run.error = RunError("status", f"answered {run.status}; the primary, {primary.status}")
    try:
        evidence = evidence_of(primary, candidate, control, policy, conversation)
    except RunTooLargeError:
        if _too_large(primary, policy):
            raise Skip("too_large_to_diff") from None
        candidate, control = _diffable(candidate, policy), control and _diffable(control, policy)
        evidence = evidence_of(primary, candidate, control, policy, conversation)
    if evidence.comparison.blank:
        raise Skip("nothing_recorded")
    return evidence


def _too_large(run: Run, policy: Policy) -> str | None:
    try:
        compare(run, Run(run.id), None, policy)
    except RunTooLargeError as error:
        return str(error)
    return None


def _diffable(run: Run, policy: Policy) -> Run:
    """A shadow run that outgrew the limits is an error; skipping it would hide a runaway."""
    cause = _too_large(run, policy)
    return replace(run, calls=[], error=RunError("crash", cause)) if cause else run
