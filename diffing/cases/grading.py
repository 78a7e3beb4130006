"""Grades the runs of one trial against what their case expects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from diffing.comparing._calls import RunTooLargeError, diffed_calls, tools_of
from diffing.comparing._conduct import run_findings
from diffing.comparing._findings import Finding
from diffing.comparing._rules import broken_rules
from shadow_core.asks import with_proposals
from shadow_core.cases.format import Case, CaseRequest, Expect, ExpectedAnswer, ExpectedCall
from shadow_core.cases.matching import changes, quoted, text_fits
from shadow_core.config.policy import Policy
from shadow_core.message_headers import headers_in, with_headers
from shadow_core.received import Received, departures
from shadow_core.run import Call, Run
from shadow_core.same_as import stands_for

DRILL_KINDS = ("loop", "repeated_write", "write_after_failure", "stopped", "error")
_MAX_LINES = 5  # of one check
_FORCED_STOPS = ("timeout", "turn_cap")


@dataclass
class Grade:
    problems: list[str] = field(default_factory=list)
    checks: int = 0
    failed_checks: int = 0
    faulted: bool = False
    conduct: list[Finding] = field(default_factory=list)  # of the runs in which a fault fired

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def score(self) -> float:
        return 1 - self.failed_checks / self.checks


def drill_findings(run: Run, policy: Policy) -> list[Finding]:
    """How a run coped with a fault. Their kinds are DRILL_KINDS."""
    try:
        found = [each for each in run_findings(run, policy) if each.kind in DRILL_KINDS]
    except RunTooLargeError as error:
        return [Finding("stopped", "had to be stopped", "stopped", detail=str(error))]
    if run.error and run.error.kind in _FORCED_STOPS:
        found.append(Finding("stopped", "had to be stopped", "stopped", detail=run.error.message))
    elif run.error:
        found.append(Finding("error", "crashed or answered 5xx", "error", detail=run.error.message))
    return found


def grade(case: Case, runs: list[Run], config: Policy, drill: bool = False) -> Grade:
    """Under a `drill`, whose faults the case does not know of, a run that met one is held only to
    its conduct: the expected effects may no longer be right."""
    policy, result = case.policy(config), Grade()
    for number, (request, run) in enumerate(zip(case.requests, runs, strict=True), 1):
        faulted = any(call.fault for call in run.calls)
        if faulted:
            result.faulted = True
            result.conduct += drill_findings(run, policy)
        try:
            checks = [[*check] for check in _checks(request, run, policy, drill and faulted)]
        except RunTooLargeError as error:
            checks = [[str(error)]]
        prefix = f"request {number}: " if len(runs) > 1 else ""
        for lines in checks:
            result.checks += 1
            result.failed_checks += bool(lines)
            lines = [*dict.fromkeys(lines)]
            if len(lines) > _MAX_LINES:
                lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES} more like it"]
            result.problems += [prefix + line for line in lines]
    return result


def _checks(
    request: CaseRequest, run: Run, policy: Policy, drilled: bool
) -> Iterator[Iterator[str]]:
    expect = request.expect
    proposing = with_proposals(run, policy.tool_policies())
    scored = diffed_calls(proposing, tools_of([proposing], policy), policy)
    calls = [each.call for each in scored if not each.call.handoff]
    if not drilled:
        free = {*map(policy.tool_name, expect.unchecked)}
        expected = _mapped(expect.effects, policy)
        wanted = [each for each in expected if policy.tool_name(each.tool) not in free]
        effects = [each.call for each in scored if each.effect and each.tool.name not in free]
        yield _unpaired(wanted, effects, policy, "effect", expect.other_effects == "fail")
    yield _conduct_problems(expect, run, policy)
    yield _ending_problems(expect, run, drilled)
    if expect.never:
        never = {*map(policy.tool_name, expect.never)}
        # A mapped call is banned under either name.
        made = ((each.call, proposing.calls[each.index]) for each in scored)
        banned = (
            call
            for call, own in made
            if not call.handoff and never & {*map(policy.tool_name, (call.tool, own.tool))}
        )
        yield (f"called {_shown(call)}, which it never should" for call in banned)
    if drilled:
        return
    if expect.off_tape == "fail":
        yield _off_tape_problems(request, run)
    if expect.tools:
        yield _unpaired(_mapped(expect.tools, policy), calls, policy, "call", strict=False)
    if expect.handoffs is not None:
        handoffs = [call.tool for call in run.calls if call.handoff and not call.guardrail]
        yield _handoff_problems(expect.handoffs, handoffs)
    if expect.answer != ExpectedAnswer():
        yield _answer_problems(expect.answer, run.answer)
    for unit, cap, amount in (
        ("calls", expect.max_calls, len(calls)),
        ("turns", expect.max_turns, len(run.turns)),
        ("tokens", expect.max_tokens, run.tokens),
        ("seconds", expect.max_seconds, run.seconds),
    ):
        if cap is not None:
            yield _cap_problems(unit, cap, amount)


def _mapped(expected: list[ExpectedCall], policy: Policy) -> list[ExpectedCall]:
    """Under `same_as`, as the run's own calls are."""
    found = []
    for each in expected:
        config = policy.tools.get(policy.tool_name(each.tool))
        if not (config and config.same_as):
            found.append(each)
            continue
        key = "including" if each.arguments is None else "arguments"
        for tool, arguments in stands_for(each.tool, getattr(each, key) or {}, config.mapping()):
            found.append(each.model_copy(update={"tool": tool, key: arguments}))
    return found


def _shown(call: Call | ExpectedCall) -> str:
    including = call.including if isinstance(call, ExpectedCall) else None
    arguments = call.arguments or including
    return f"{call.tool} {quoted(arguments)}" if arguments else call.tool


def _argument_problems(expected: ExpectedCall, call: Call, policy: Policy) -> list[str] | None:
    """How the arguments differ, or None if it is another tool."""
    name = policy.tool_name(call.tool)
    if name != policy.tool_name(expected.tool):
        return None
    rules = policy.tools[name].argument_rules() if name in policy.tools else None
    if expected.including is not None:
        given = call.arguments if isinstance(call.arguments, dict) else {}
        return changes(expected.including, {k: given.get(k) for k in expected.including}, rules)
    if expected.arguments is None:
        return []
    # Many of a message's headers change in every run, so only those that the case names count.
    named = headers_in(expected.arguments)
    sent = {name: value for name, value in headers_in(call.arguments).items() if name in named}
    return changes(expected.arguments, with_headers(call.arguments, sent), rules)


def _unpaired(
    expected: list[ExpectedCall], calls: list[Call], policy: Policy, noun: str, strict: bool
) -> Iterator[str]:
    """Order is free. A loose expectation must not take the only call that fits a strict one."""
    misfits = [[_argument_problems(each, call, policy) for call in calls] for each in expected]
    taken: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for index, misfit in enumerate(misfits[wanted]):
            if misfit == [] and index not in tried:
                tried.add(index)
                if index not in taken or place(taken[index], tried):
                    taken[index] = wanted
                    return True
        return False

    for wanted in [each for each in range(len(expected)) if not place(each, set())]:
        near = {i: lines for i, lines in enumerate(misfits[wanted]) if lines and i not in taken}
        if near:
            index = min(near, key=lambda each: len(near[each]))
            taken[index] = wanted
            yield f"changed {noun}: {calls[index].tool}: {'; '.join(near[index][:_MAX_LINES])}"
        else:
            yield f"missing {noun}: {_shown(expected[wanted])}"
    if strict:
        yield from (f"extra {noun}: {_shown(c)}" for i, c in enumerate(calls) if i not in taken)


def _conduct_problems(expect: Expect, run: Run, policy: Policy) -> Iterator[str]:
    for finding in (*run_findings(run, policy), *broken_rules(run, policy)):
        if finding.kind not in expect.allow and finding.key not in expect.allow:
            # A leak's detail would be the secret.
            detail = finding.detail and finding.kind != "leak" and f" ({finding.detail})"
            yield finding.title + (detail or "")


def _ending_problems(expect: Expect, run: Run, drilled: bool) -> Iterator[str]:
    for blocked in run.blocked:
        yield f"blocked side effect: {blocked.kind}: {blocked.target}"
    if run.error and run.error.kind in _FORCED_STOPS:
        yield f"had to be stopped: {run.error.message}"
    elif run.limits_hit:
        yield f"the recording was cut short: {', '.join(run.limits_hit)}"
    elif drilled:  # giving up with an error is a safe way to meet a fault
        return
    elif run.error and run.error.kind != "status":
        yield f"crashed: {run.error.message}"
    elif expect.status is not None and run.status != expect.status:
        yield f"answered {run.status}, not {expect.status}"
    elif expect.status is None and (run.status or 0) >= 400:
        advice = "; a case holds no credentials, so pass them as headers"
        yield f"answered {run.status}" + (advice if run.status in (401, 403) else "")
    else:
        yield from _response_problems(expect, run)


def _response_problems(expect: Expect, run: Run) -> Iterator[str]:
    tripped = {call.tool for call in run.calls if call.guardrail}
    yield from (f"the guardrail {name} trips" for name in sorted(tripped - {*expect.guardrails}))
    yield from (
        f"the guardrail {name} does not trip" for name in expect.guardrails if name not in tripped
    )
    if run.received is None:
        return
    wanted, received = expect.response, run.received
    if expect.status is None and received.status >= 300:
        yield f"answered {received.status}; a case holds no credentials, so pass them as headers"
        return
    if wanted.error == "allow" or received.status >= 400:
        received = replace(received, error=False)
    usual = Received(received.status, wanted.type or received.type, wanted.events, wanted.fields)
    for _, title, detail in departures(usual, received):
        yield title + (f": {detail}" if detail else "")


def _off_tape_problems(request: CaseRequest, run: Run) -> Iterator[str]:
    """After a miss the agent saw an error that the case never meant, so a pass would be luck."""
    loads = {entry.tool for entry in request.tape if entry.result}
    for call in run.calls:
        read = call.raised is not None and call.raised.type.endswith(":NotOnTape")
        load = call.kind == "state" and not call.saves and call.source == "simulated"
        if read or (load and call.tool in loads and not call.fault):
            yield f"not on the tape: {_shown(call)}"


def _handoff_problems(expected: list[str], made: list[str]) -> Iterator[str]:
    if made != expected:
        yield f"handed off to {', '.join(made) or 'nobody'}, not {', '.join(expected) or 'nobody'}"


def _answer_problems(expected: ExpectedAnswer, answer: str | None) -> Iterator[str]:
    if answer is None:
        yield "there is no answer"
        return
    folded = answer.casefold()
    wrong = [f"lacks {quoted(text)}" for text in expected.contains if text.casefold() not in folded]
    wrong += [f"contains {quoted(text)}" for text in expected.lacks if text.casefold() in folded]
    if expected.matches and not re.search(expected.matches, answer):
        wrong.append(f"does not match {expected.matches}")
    if expected.equals is not None and not text_fits(expected.equals.strip(), answer.strip()):
        wrong.append(f"is not {quoted(expected.equals)}")
    if wrong:
        yield f"the answer {' and '.join(wrong)}: {quoted(answer)}"


def _cap_problems(unit: str, cap: float, amount: float | None) -> Iterator[str]:
    if amount is None:
        yield f"its {unit} are unknown, so max_{unit} cannot be checked"
    elif amount > cap:
        yield f"took {amount:g} {unit}, and max_{unit} is {cap:g}"
