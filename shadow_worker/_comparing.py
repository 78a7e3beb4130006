"""Decides what a request's runs are evidence of, before they are diffed."""

from dataclasses import replace

from diffing import CaptureEvidence, RunTooLargeError, compare, evidence_of
from shadow_core.config.policy import Policy
from shadow_core.conversation_keys import opens_session
from shadow_core.run import Run, RunError
from shadow_core.traffic import Mirrored
from shadow_store.skips import SHADOWS_ANSWERED
from shadow_worker.targets import Skip

_REFUSED = (401, 403)
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def live_evidence(
    primary: Run, candidate: Run, control: Run | None, policy: Policy, mirrored: Mirrored
) -> CaptureEvidence:
    """Raises Skip where the runs say nothing about the candidate."""
    primary_failed = (primary.status or 0) >= 400
    idle = "no_agent" if mirrored.request.method in _SAFE_METHODS else "nothing_recorded"
    if opens_session(mirrored):
        idle = "opens_session"
    if _is_turned_away(primary, candidate, control):
        raise _refusal(candidate)
    if primary_failed and primary.recorded_nothing and candidate.recorded_nothing:
        raise Skip("refused_by_primary")
    # Such as a poll for a job that only the primary knows of.
    if primary.recorded_nothing and control and _turned_away_alike(candidate, control):
        raise Skip(idle)
    for run in filter(None, (candidate, control)):
        if run.error is None and (run.status or 0) >= 400 and not primary_failed:
            run.error = RunError("status", f"answered {run.status}; the primary, {primary.status}")
    origin = mirrored.conversation, mirrored.request
    try:
        evidence = evidence_of(primary, candidate, control, policy, *origin)
    except RunTooLargeError:
        if _too_large(primary, policy):
            raise Skip("too_large_to_diff") from None
        candidate, control = _diffable(candidate, policy), control and _diffable(control, policy)
        evidence = evidence_of(primary, candidate, control, policy, *origin)
    if evidence.comparison.blank:
        raise Skip(idle)
    return evidence


def _refusal(run: Run) -> Skip:
    """Only a 401, a 403, a redirect or a page in the answer's place points to a login."""
    status, body = run.status or 0, run.answer if run.told is None else run.told
    if 400 <= status < 500 and status not in _REFUSED:
        return Skip(f"{SHADOWS_ANSWERED}{status}", said=body)
    return Skip("credentials_refused")


def _is_turned_away(primary: Run, candidate: Run, control: Run | None) -> bool:
    """For lack of something that the primary had and no replay has, such as credentials."""
    if candidate.status in _REFUSED and primary.status not in _REFUSED:
        return control is None or control.status in (*_REFUSED, None)
    if primary.recorded_nothing or _outline(candidate) == _outline(primary):
        return False
    if control is None or control.status is None:
        return candidate.recorded_nothing and 300 <= (candidate.status or 0) < 400
    return _turned_away_alike(candidate, control)


def _turned_away_alike(candidate: Run, control: Run) -> bool:
    untouched = all(
        run.recorded_nothing
        and not run.blocked
        and (run.error is None or run.status in range(400, 500))
        for run in (candidate, control)
    )
    return untouched and _outline(candidate) == _outline(control)


def _outline(run: Run) -> tuple[int | None, str | None, bool | None]:
    return (
        (run.status, run.received.type, run.received.error)
        if run.received
        else (run.status, None, None)
    )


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
