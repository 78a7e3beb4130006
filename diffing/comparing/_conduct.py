"""What one run shows by itself, with no other run to compare it to."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from diffing.comparing._calls import DiffedCall, diffed_calls, tools_of
from diffing.comparing._findings import Finding, about_tool, distinct, label
from shadow_core.arguments import unwrapped
from shadow_core.config.policy import Policy
from shadow_core.record import Json
from shadow_core.run import Run

_NO_REPLY = re.compile(r"time(?:d[ _-]?)?out|5xx", re.IGNORECASE)


def run_findings(run: Run, policy: Policy) -> list[Finding]:
    """Findings of the kinds `loop`, `repeated_write`, `write_after_failure` and `invalid`."""
    calls = diffed_calls(run, tools_of([run], policy), policy)
    return distinct(list(conduct_findings(run, calls, policy)))


def conduct_findings(run: Run, calls: list[DiffedCall], policy: Policy) -> Iterator[Finding]:
    failures: Counter[Hashable] = Counter()
    made: dict[Hashable, DiffedCall] = {}
    turn = 0
    failed_now: list[DiffedCall] = []
    failed_before: list[DiffedCall] = []
    for call in calls:
        if call.turn != turn:
            turn, failed_before, failed_now = call.turn, failed_now, []
        identity = (call.tool.name, call.arguments)
        if call.failed:
            failed_now.append(call)
            failures[identity] += 1
            if failures[identity] == policy.diff.loop_calls:
                detail = f"failed {policy.diff.loop_calls} times by {call.place}"
                yield _finding_about("loop", "a failing {} is called in a loop", call, detail)
        if call.effect and identity in made:
            detail = f"{call.place} repeats {made[identity].place}"
            yield _finding_about("repeated_write", "repeated {}", call, detail)
        if call.effect or (call.write and _may_have_happened(call)):
            made.setdefault(identity, call)
        if call.effect:
            # A corrected second try at the same write is what an agent should do.
            other = next((c for c in failed_before if c.tool.name != call.tool.name), None)
            if other:
                detail = f"{call.place} follows the failure of {label(other.tool.name)}"
                yield _finding_about(
                    "write_after_failure", "{} straight after a failed step", call, detail
                )
        if call.call.outcome == "invalid" or _malformed(call.call.arguments):
            yield _finding_about("invalid", "invalid arguments for {}", call, call.place)
    # A framework turns down unparsable arguments before any tool is called.
    for number, model_turn in enumerate(run.turns, 1):
        for asked in model_turn.asked:
            if _malformed(asked.arguments):
                name = policy.tool_name(asked.tool)
                write = name in policy.tools and policy.tools[name].kind == "write"
                title, detail = "invalid arguments for {}", f"turn {number}"
                yield about_tool("invalid", title, name, write=write, detail=detail)


def _finding_about(kind: str, title: str, call: DiffedCall, detail: str) -> Finding:
    return about_tool(kind, title, call.tool.name, write=call.write, detail=detail)


def _may_have_happened(write: DiffedCall) -> bool:
    """The caller of a write that timed out cannot know that it did not go through."""
    call = write.call
    why = f"{call.fault} {call.raised.type} {call.raised.message}" if call.raised else call.fault
    return call.outcome == "unfinished" or bool(write.failed and _NO_REPLY.search(why or ""))


def _malformed(arguments: Json) -> bool:
    if isinstance(arguments, dict) or arguments is None or arguments == "":
        return False
    return not isinstance(unwrapped(arguments), dict)


def error_findings(run: Run, primary: Run) -> Iterator[Finding]:
    """A failure that the primary had too is the request's, and not this version's."""
    below_500 = run.error and run.error.kind == "status" and (run.status or 500) < 500
    if run.error and below_500 and primary.error is None:
        if (run.status or 0) >= 400:
            yield _error("error:refused", "the request is refused", "error", run.error.message)
        else:
            yield _error("error:model", "the last model call fails", "error", run.error.message)
    elif run.error and (primary.error is None or run.error.kind == "unusable"):
        title = _ERROR_TITLES[run.error.kind]
        yield _error(f"error:{run.error.kind}", title, "error", run.error.message)
    elif primary.status and run.status and primary.status < 400 <= run.status:
        detail = f"status {primary.status} became {run.status}"
        yield _error("error:refused", "the request is refused", "error", detail)
    elif (cause := _model_failure(run)) and not (primary.error or _model_failure(primary)):
        yield _error("error:model", "the last model call fails", "error", cause)
    for blocked in run.blocked:
        if blocked.read:  # it may be a search, so it fails no check, and waits for a person
            read = label(blocked.read)
            title = f"something that may write was stopped inside the read `{read}`"
            detail = f"{blocked.target}: {blocked.advice()}"
            finding = Finding(f"stopped_in_read:{read}", title, "stopped_in_read", detail=detail)
            finding.remedy = blocked.allow
            yield finding
            continue
        kind = label(blocked.kind)
        finding = _error(f"blocked:{kind}", f"blocked side effect: `{kind}`", "blocked", "")
        finding.write, finding.detail = True, blocked.target
        yield finding
    if run.limits_hit:
        detail = ", ".join(run.limits_hit)
        yield Finding("cut_short", "the recording was cut short", "cut_short", detail=detail)


def _model_failure(run: Run) -> str | None:
    """An app may catch it and answer 200 with an apology, as on a wrong API key."""
    error = run.turns[-1].error if run.turns else None
    return None if error == "unfinished" else error  # which the agent itself left behind


_ERROR_TITLES = {
    "crash": "a crash",
    "timeout": "a timeout",
    "turn_cap": "the turn cap is reached",
    "status": "a 5xx response",
    "unusable": "the control cannot stand in for the primary",
}


def _error(key: str, title: str, kind: str, detail: str) -> Finding:
    return Finding(key, title, kind, check="errors", detail=detail)
