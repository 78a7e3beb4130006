"""The findings that an alignment shows: missing, extra, changed and reordered calls."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import accumulate

from diffing.comparing._align import Aligned, leaves_by_path
from diffing.comparing._calls import DiffedCall
from diffing.comparing._findings import (
    UNBOUNDED,
    Finding,
    about_tool,
    field_path,
    label,
    size_of_change,
)
from diffing.comparing._minted import stated_values
from diffing.comparing._statements import looks_like_code
from diffing.comparing._values import as_number, is_generated, is_prose, names_an_id, values_in
from shadow_core.arguments import Difference, Mark, Near, Path, Unordered, unwrapped

_MAX_FIELDS = 12  # of one call; past that, the call as a whole differs
_MAX_QUOTED = 200
_MAX_AMOUNTS = 4


def call_findings(rows: list[Aligned]) -> Iterator[Finding]:
    used = {row.primary.tool.name for row in rows if row.primary}
    one_sided: Counter[str] = Counter()
    for row in rows:
        ours, theirs = row.primary, row.shadow
        if ours and theirs and ours.effect == theirs.effect:
            yield from _changed(ours, theirs, row.changes)
        elif ours and (ours.effect or not theirs):
            attempt = f"; this run's attempt ended {theirs.call.outcome}" if theirs else ""
            yield _one_sided("missing", ours, f"the primary's {ours.place}{attempt}", one_sided)
        elif theirs:
            attempt = f"; the primary's attempt ended {ours.call.outcome}" if ours else ""
            yield _one_sided("extra", theirs, theirs.place + attempt, one_sided)
        if theirs and theirs.tool.name not in used and not theirs.call.handoff:
            yield _finding_about(
                theirs, "new_tool", "{} is a tool that the primary never used", None
            )


def order_findings(rows: list[Aligned]) -> Iterator[Finding]:
    """Effects that changed places with any other call. The order among reads changes nothing."""
    pairs = [(row.primary, row.shadow) for row in rows if row.primary and row.shadow]
    if not any(row.moved for row in rows):
        return
    pairs.sort(key=lambda pair: (pair[0].turn, pair[1].turn))
    turns = [theirs.turn for _, theirs in pairs]
    latest, earliest = accumulate(turns, max), reversed([*accumulate(reversed(turns), min)])
    for (ours, theirs), before, after in zip(pairs, latest, earliest, strict=True):
        if ours.effect and theirs.effect and not before == theirs.turn == after:
            yield _finding_about(theirs, "moved", "{} comes at another point", "tools")


def _finding_about(call: DiffedCall, kind: str, title: str, check: str | None) -> Finding:
    return about_tool(kind, title, call.tool.name, check=check, write=call.write, detail=call.place)


def _one_sided(how: str, call: DiffedCall, detail: str, so_far: Counter[str]) -> Finding:
    if call.effect:
        kind, title, check = f"{how}_effect", how + " {}", f"{how}_effects"
    elif call.call.guardrail:
        title = "the guardrail {} " + ("trips" if how == "extra" else "no longer trips")
        kind, check = f"{how}_guardrail", "answers"
    elif call.call.handoff:
        kind, title, check = f"{how}_handoff", how + " handoff to {}", "tools"
    else:
        noun = " failed attempt at {}" if call.write else " call of {}"
        kind, title, check = f"{how}_call", how + noun, "tools"
    finding = about_tool(kind, title, call.tool.name, check=check, write=call.write, detail=detail)
    so_far[finding.key] += 1
    if call.effect:
        finding.sizes = {"calls": so_far[finding.key], **(_amounts(call) if how == "extra" else {})}
    return finding


def _amounts(call: DiffedCall) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for path, value in leaves_by_path(call.arguments, ()):
        if (number := as_number(value)) and not names_an_id(name := field_path(path)):
            size = min(abs(number), UNBOUNDED**2)
            amounts[f"amount:{name}"] = max(size, amounts.get(f"amount:{name}", 0))
    return dict(sorted(amounts.items())[:_MAX_AMOUNTS])


def _sizes(ours: DiffedCall, theirs: DiffedCall, changes: list[Difference]) -> dict[str, float]:
    sizes: dict[str, float] = {}
    for path, how in changes:
        a, b = (as_number(_value_at(call.arguments, path)) for call in (ours, theirs))
        if a is None or b is None or a == b or names_an_id(field_path(path)):
            sizes[{"missing": "removed", "extra": "added"}.get(how, "other")] = 1.0
        else:
            sizes |= {k: max(v, sizes.get(k, v)) for k, v in size_of_change(a, b).items()}
    return sizes


def _changed(ours: DiffedCall, theirs: DiffedCall, changes: list[Difference]) -> Iterator[Finding]:
    fields: dict[tuple[str, bool], list[Difference]] = {}
    for change in changes:
        fields.setdefault((field_path(change.path), change.how == "type"), []).append(change)
    if len(fields) > _MAX_FIELDS:
        fields = {("$", False): [Difference((), "value"), *changes]}
    tool = label(ours.tool.name)
    counts = ours.effect and not _backend_ignored_the_order(ours, theirs, changes)
    noun, check = ("effect", "changed_effects") if counts else ("call", "tools")
    for (path, drifted), alike in fields.items():
        change, sizes = alike[0], _sizes(ours, theirs, alike)
        kind = f"retyped_{noun}" if drifted else f"changed_{noun}"
        subject = "the input" if path == "$" else f"`{path}`"
        title = f"`{tool}`: {subject} {'has another type' if drifted else 'differs'}"
        if ours.write and not counts:
            title += " in order only, to the same result" if ours.effect else " in a failed attempt"
        a, b = _value_at(ours.arguments, change.path), _value_at(theirs.arguments, change.path)
        remedy = "unordered" if change.how == "order" else _remedy(a, b, ours)
        detail = f"{theirs.place}: {_quoted(a)} became {_quoted(b)}"
        if ours.call.only_reads and not (ours.call.proposed or theirs.call.proposed):
            detail += ", with another result"
        key = f"{kind}:{tool}:{path}"
        yield Finding(key, title, kind, tool, path, check, ours.write, remedy, detail, sizes)


def _backend_ignored_the_order(
    ours: DiffedCall, theirs: DiffedCall, changes: list[Difference]
) -> bool:
    """Both writes really ran, and the backend spelled out the same items for either order."""
    if not changes or any(change.how != "order" for change in changes):
        return False
    if {ours.call.source, theirs.call.source} != {"live"}:
        return False
    if unwrapped(ours.call.result) != unwrapped(theirs.call.result):
        return False
    stated = set(stated_values(ours.call.result))
    lists = (_value_at(ours.arguments, change.path) for change in changes)
    return any(
        all(str(item) in stated for item in items) for items in lists if type(items) is tuple
    )


def _value_at(value: Hashable, path: Path) -> Hashable:
    for step in path:
        if isinstance(value, frozenset):
            value = dict(value).get(step)
        elif isinstance(value, tuple):
            value = value[int(step)]
    return value


def _remedy(a: Hashable, b: Hashable, call: DiffedCall) -> str | None:
    """None that would leave a write unchecked: no code is prose, and some value must remain."""
    if not isinstance(a, str) or not isinstance(b, str):
        return None
    if call.tool.scope and call.tool.scope.has_sql:
        return None
    if a.casefold() == b.casefold():
        return "case_insensitive"
    if call.write:
        values = (value for _, value, _ in values_in(call.call.arguments, call.tool.scope))
        if all(is_prose(value) or is_generated(value) or value == a for value in values):
            return None
    if is_generated(a) and is_generated(b):
        return "ignore"
    is_code = call.write and (looks_like_code(a) or looks_like_code(b))
    return "free_text" if (is_prose(a) or is_prose(b)) and not is_code else None


def _quoted(value: Hashable) -> str:
    """A value is quoted whole or not at all, since redaction cannot recognise half a secret."""
    if value is None:
        return "nothing"
    if isinstance(value, Mark):
        return value.name.lower()
    if isinstance(value, frozenset):
        return "an object"
    if isinstance(value, tuple | Unordered):
        return f"a list of {len(value if isinstance(value, tuple) else value.items())}"
    if isinstance(value, str) and len(value) > _MAX_QUOTED:
        return f"a text of {len(value)} characters"
    return json.dumps(value.number if isinstance(value, Near) else value, ensure_ascii=False)
