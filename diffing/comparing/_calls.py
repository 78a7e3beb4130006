"""A run's calls, made ready to compare: renamed, normalised, classified and within limits."""

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shadow_core.arguments import Scope, normalise, scope_of
from shadow_core.config.policy import Policy
from shadow_core.errors import RecordError
from shadow_core.run import Call, Run, ToolKind, agreed_kind
from shadow_core.same_as import SameAs, stands_for

_CHARACTERS_PER_VALUE = 8  # of JSON inside a string, which is parsed only after it is counted


class RunTooLargeError(RecordError):
    """A run is past a limit of the diff."""


class DiffedTool(NamedTuple):
    name: str  # the config's, where the run used an alias
    kind: ToolKind
    scope: Scope | None
    tolerant: bool


@dataclass(slots=True)
class DiffedCall:
    """A call that the diff looks at, so not one of a `state` tool, nor one inside an effect."""

    call: Call
    index: int  # in Run.calls
    turn: int  # counts up; calls that were asked for together, or that overlapped, share it
    tool: DiffedTool
    arguments: Hashable
    write: bool
    effect: bool

    @property
    def failed(self) -> bool:
        return self.call.outcome in ("rejected", "raised", "invalid")

    @property
    def place(self) -> str:
        return f"call {self.index + 1}"


def tools_of(runs: Iterable[Run], policy: Policy) -> dict[str, DiffedTool]:
    """Each called name's tool, with the kind on which the config and all the runs agree."""
    said: dict[str, set[ToolKind | None]] = {}
    names: dict[str, str] = {}
    for run in runs:
        if len(run.calls) > policy.diff.max_calls:
            raise RunTooLargeError(
                f"a run has {len(run.calls)} calls, and diff.max_calls is {policy.diff.max_calls}"
            )
        for call in run.calls:
            if not call.handoff:
                if call.tool not in names:
                    names[call.tool] = policy.tool_name(call.tool)
                said.setdefault(names[call.tool], set()).add(call.kind)
    tools = {}
    for called, name in names.items():
        config = policy.tools.get(name)
        kinds = {config.kind if config else None, *said[name]} - {None}
        # A mapped tool of which nothing is said has the kind of those that it stands for.
        for each in config.same_as if config and not kinds else ():
            other = policy.tools.get(target := policy.tool_name(each.tool))
            kinds.add(agreed_kind(other.kind if other else None, *said.get(target, ())))
        tools[called] = _tool(name, agreed_kind(*kinds), policy)
    return tools


def _tool(name: str, kind: ToolKind, policy: Policy) -> DiffedTool:
    if config := policy.tools.get(name):
        return DiffedTool(name, kind, scope_of(config.argument_rules()), bool(config.tolerance))
    return DiffedTool(name, kind, None, False)


def with_queries_marked(run: Run, policy: Policy) -> Run:
    """A live run has no config, so it could not tell its queries from its writes."""
    rules = {name: tool.argument_rules() for name, tool in policy.tools.items() if tool.sql}

    def marked(call: Call) -> Call:
        own = rules.get(policy.tool_name(call.tool))
        return replace(call, only_reads=own.is_query(call.arguments)) if own else call

    return replace(run, calls=[*map(marked, run.calls)]) if rules else run


def is_write(call: Call, writes: Container[str]) -> bool:
    return call.tool in writes and not (call.handoff or call.only_reads)


def is_effect(call: Call, writes: Container[str]) -> bool:
    return call.outcome == "ok" and is_write(call, writes)


def as_other_calls(call: DiffedCall, same_as: Sequence[SameAs], policy: Policy) -> list[DiffedCall]:
    """The calls that it stands for. They keep its place, its kind and its result."""
    parts = []
    for name, arguments in stands_for(call.call.tool, call.call.arguments, same_as):
        tool = _tool(policy.tool_name(name), call.tool.kind, policy)
        made = replace(call.call, tool=name, arguments=arguments)
        parts.append(
            replace(call, call=made, tool=tool, arguments=normalise(arguments, tool.scope))
        )
    return parts


def inside_effects(run: Run, writes: Container[str]) -> set[int]:
    """Calls that are only how a write did its work, which a simulated write does not make."""
    inner: set[int] = set()
    for index, call in enumerate(run.calls):
        if call.parent is None or not 0 <= call.parent < index:
            continue
        if call.parent in inner or is_effect(run.calls[call.parent], writes):
            inner.add(index)
    return inner


def diffed_calls(run: Run, tools: dict[str, DiffedTool], policy: Policy) -> list[DiffedCall]:
    run = with_queries_marked(run, policy)
    mappings = {name: tool.mapping() for name, tool in policy.tools.items() if tool.same_as}
    writes = {name for name, tool in tools.items() if tool.kind == "write"}
    inner = inside_effects(run, writes)
    calls = [
        (
            index,
            call,
            DiffedTool(call.tool, "read", None, False) if call.handoff else tools[call.tool],
        )
        for index, call in enumerate(run.calls)
        if index not in inner and (call.handoff or tools[call.tool].kind != "state")
    ]
    _refuse_too_many_values([call.arguments for _, call, _ in calls], policy.diff.max_values)
    scored = []
    turn, asked_by, begun = 0, None, 0
    for index, call, tool in calls:
        if call.turn is None or call.turn != asked_by:
            turn, asked_by, begun = turn + 1, call.turn, 0
        elif index >= begun and _runs_in_order(run, call.turn):
            turn += 1
        begun = max(begun, call.ended or 0)
        try:
            arguments = normalise(call.arguments, tool.scope)
        except RecordError as error:
            raise RunTooLargeError(f"call {index + 1}: {error}") from None
        write, effect = is_write(call, writes), is_effect(call, writes)
        own = DiffedCall(call, index, turn, tool, arguments, write, effect)
        same_as = None if call.handoff else mappings.get(tool.name)
        scored += as_other_calls(own, same_as, policy) if same_as else [own]
    return scored


def _runs_in_order(run: Run, turn: int) -> bool:
    """Unless the model asked for several calls at once, their order is the code's own doing."""
    if not 0 <= turn < len(run.turns):
        return False
    asked = run.turns[turn].asked
    return len(asked) == 1 or (not asked and bool(run.turns[turn].text))


def _refuse_too_many_values(pending: list[object], limit: int) -> None:
    count = 0
    while pending:
        value = pending.pop()
        inside: Iterable[object] = ()
        if isinstance(value, str):
            if value[:1] in "[{":
                count += len(value) // _CHARACTERS_PER_VALUE
        elif isinstance(value, dict | list):
            count += len(value)
            inside = value.values() if isinstance(value, dict) else value
        if count > limit:
            raise RunTooLargeError(
                f"a run's arguments hold more than diff.max_values ({limit}) values"
            )
        pending += inside
