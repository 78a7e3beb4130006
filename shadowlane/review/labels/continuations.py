"""The two sides of a comparison, with nothing in them that tells which is whose."""

import json
from dataclasses import dataclass, field

from diffing import Comparison, told
from shadow_core.config.policy import Policy
from shadow_core.follow_ups import follow_up_of
from shadow_core.record import Json, Record
from shadow_core.run import Call, Run
from shadow_core.text import unescaped


@dataclass(slots=True)
class ShownCall(Record):
    tool: str
    kind: str  # read, write, proposal, handoff or guardrail
    arguments: Json = None
    result: Json = None
    failed: bool = False

    def __str__(self) -> str:
        if self.kind in ("handoff", "guardrail"):
            tripped = self.kind == "guardrail"
            return (
                f"the guardrail {self.tool} tripped" if tripped else f"handed over to {self.tool}"
            )
        call = f"{self.tool}({_text(self.arguments)})"
        if self.kind == "proposal":
            return f"{call} was proposed, and waits for approval"
        if self.result is None:
            return f"{call} {'failed' if self.failed else 'succeeded'}"
        return f"{call} {'failed with' if self.failed else 'returned'} {_text(self.result)}"


@dataclass(slots=True)
class Continuation(Record):
    answer: str
    calls: list[ShownCall] = field(default_factory=list)


def continuations(comparison: Comparison, policy: Policy) -> tuple[Continuation, Continuation]:
    """The primary's and the candidate's.

    They hold only the calls that the diff compares: the primary alone records its login, and what
    happens inside a write. Only a shadow's write is simulated, so a write's result is shown only
    where both sides got the same. A follow-up is left out, since no user saw it.
    """
    primary, candidate = comparison.primary, comparison.candidate
    steps = comparison.candidate_diff.steps
    ours = [primary.calls[i] for i in sorted(s.primary for s in steps if s.primary is not None)]
    made = sorted(s.shadow for s in steps if s.shadow is not None)
    theirs = [candidate.calls[i] for i in made if not follow_up_of(candidate, i)]

    def side(run: Run, calls: list[Call], others: list[Call]) -> Continuation:
        shown = [_shown(call, comparison.is_write(call), others, policy) for call in calls]
        return Continuation(unescaped(told(run, primary)), shown)

    return side(primary, ours, theirs), side(candidate, theirs, ours)


def _shown(call: Call, is_write: bool, others: list[Call], policy: Policy) -> ShownCall:
    if call.handoff:
        return ShownCall(call.tool, "guardrail" if call.guardrail else "handoff")
    if call.proposed:
        return ShownCall(policy.tool_name(call.tool), "proposal", call.arguments)
    result = _result(call)
    if is_write and not any(each.tool == call.tool and _result(each) == result for each in others):
        result = None
    kind = "write" if is_write else "read"
    return ShownCall(
        policy.tool_name(call.tool), kind, call.arguments, result, call.outcome != "ok"
    )


def _result(call: Call) -> Json:
    return call.raised.message if call.raised else call.result


def _text(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
