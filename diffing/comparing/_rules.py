"""The config's `rules`, which hold for one run whatever the primary did."""

import math
from collections.abc import Hashable, Iterator

from diffing.comparing._answers import content_findings
from diffing.comparing._calls import DiffedCall, diffed_calls, tools_of
from diffing.comparing._findings import Finding, distinct, label
from shadow_core.arguments import normalise, split_path, unwrapped
from shadow_core.config.policy import BoundRule, OrderRule, Policy
from shadow_core.record import Json
from shadow_core.run import Run


def broken_rules(run: Run, policy: Policy) -> list[Finding]:
    """The `rules` that a run breaks, and the forbidden words and leaks in its answer."""
    calls = diffed_calls(run, tools_of([run], policy), policy)
    return distinct([*rule_findings(run, calls, policy), *content_findings(run, None, policy)])


def rule_findings(run: Run, calls: list[DiffedCall], policy: Policy) -> Iterator[Finding]:
    rules = policy.rules

    def calls_of(tool: str) -> list[DiffedCall]:
        name = policy.tool_name(tool)
        return [call for call in calls if call.tool.name == name]

    for order in rules.order:
        if early := _too_early(order, calls_of(order.first), calls_of(order.then)):
            first, then = label(order.first), label(order.then)
            yield _broken(f"order:{first}:{then}", f"`{then}` without `{first}` before it", early)
    for tool in rules.never:
        if made := calls_of(tool):
            yield _broken(f"never:{label(tool)}", f"`{label(tool)}` is called", made[0])
    for bound in rules.bounds:
        if outside := next((c for c in calls_of(bound.tool) if not _keeps_bound(bound, c)), None):
            tool, path = label(bound.tool), label(bound.argument)
            yield _broken(f"bound:{tool}:{path}", f"`{tool}`: `{path}` is out of bounds", outside)
    for tool, cap in rules.max_calls_of.items():
        if len(made := calls_of(tool)) > cap:
            title = f"more than {cap} calls of `{label(tool)}`"
            yield _broken(f"max_calls_of:{label(tool)}", title, made[cap])
    for unit, limit, amount in (
        ("calls", rules.max_calls, len(calls)),
        ("turns", rules.max_turns, len(run.turns)),
        ("seconds", rules.max_seconds, run.seconds),
    ):
        if limit is not None and amount is not None and amount > limit:
            title, detail = f"broken rule: more than {limit:g} {unit}", f"{amount:g} {unit}"
            yield Finding(f"rule:max_{unit}", title, "rule", check="errors", detail=detail)


def _broken(key: str, title: str, call: DiffedCall) -> Finding:
    return Finding(
        f"rule:{key}",
        f"broken rule: {title}",
        "rule",
        label(call.tool.name),
        check="errors",
        write=call.write,
        detail=call.place,
    )


def _too_early(
    rule: OrderRule, firsts: list[DiffedCall], thens: list[DiffedCall]
) -> DiffedCall | None:
    """`first` must have succeeded in an earlier turn: within a turn, its result is not yet seen."""

    def subject(call: DiffedCall) -> Hashable:
        return normalise([_values(call.call.arguments, split_path(path)) for path in rule.same])

    done: dict[Hashable, int] = {}
    for call in firsts:
        if call.call.outcome == "ok":
            done.setdefault(subject(call), call.turn)
    return next((call for call in thens if done.get(subject(call), math.inf) >= call.turn), None)


def _keeps_bound(bound: BoundRule, call: DiffedCall) -> bool:
    allowed = None if bound.one_of is None else {normalise([v]) for v in bound.one_of}
    for value in _values(call.call.arguments, split_path(bound.argument)):
        if allowed is not None and normalise([value]) not in allowed:
            return False
        if bound.min is None and bound.max is None:
            continue
        try:
            # A tool that takes "5000" for a number will act on it as one.
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            return False
        lowest = -math.inf if bound.min is None else bound.min
        if not lowest <= number <= (math.inf if bound.max is None else bound.max):
            return False
    return True


def _values(arguments: Json, steps: tuple[str, ...]) -> list[Json]:
    """Every value at a path. Lists are entered whether or not the path mentions them."""
    found = []
    pending = [(arguments, steps)]
    while pending:
        value, rest = pending.pop()
        value = unwrapped(value)
        step = rest[0] if rest else None
        if isinstance(value, list):
            if step is not None and step.isdecimal():
                value = value[int(step) : int(step) + 1]
            indexed = step is not None and (step == "*" or step.isdecimal())
            pending += [(item, rest[1:] if indexed else rest) for item in value]
        elif step is None:
            found += [] if value is None else [value]
        elif step == "**":
            pending.append((value, rest[1:]))
            pending += [(item, rest) for item in value.values()] if isinstance(value, dict) else []
        elif isinstance(value, dict):
            pending += [(item, rest[1:]) for key, item in value.items() if step in ("*", key)]
    return found
