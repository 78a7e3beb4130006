"""The findings that an alignment shows: missing, extra, changed and reordered calls."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator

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
from shadow_core.arguments import Difference, Mark, Near, Path, Unordered, unwrapped

_MAX_FIELDS = 12  # of one call; past that, the call as a whole differs
_MAX_QUOTED = 200
_MAX_AMOUNTS = 4
_NUMBER = re.compile(r"-?\d{1,18}(?:\.\d{1,18})?")
_NAMES_AN_ID = re.compile(r"(?:^|[._-])(?i:ids?|number|ref|key)$|[a-z]Ids?$")
_PROSE = re.compile(r"[^\W\d] [^\W\d]{1,30} [^\W\d]|[\u3040-\u9fff]{8}")  # CJK has no spaces
_GENERATED = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d.*|(?:\w+[_-])?[0-9a-fA-F-]{16,}")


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
        if theirs and row.moved:
            yield _finding_about(theirs, "moved", "{} comes at another point", "tools")
        if theirs and theirs.tool.name not in used and not theirs.call.handoff:
            yield _finding_about(
                theirs, "new_tool", "{} is a tool that the primary never used", None
            )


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
        if (number := _number(value)) and not _NAMES_AN_ID.search(name := field_path(path)):
            size = min(abs(number), UNBOUNDED**2)
            amounts[f"amount:{name}"] = max(size, amounts.get(f"amount:{name}", 0))
    return dict(sorted(amounts.items())[:_MAX_AMOUNTS])


def _number(value: Hashable) -> float | None:
    """A Decimal is recorded as text."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value) else None
    if isinstance(value, int | float):
        return max(-1e200, min(value, 1e200))
    return value.number if isinstance(value, Near) else None


def _sizes(ours: DiffedCall, theirs: DiffedCall, changes: list[Difference]) -> dict[str, float]:
    sizes: dict[str, float] = {}
    for path, how in changes:
        a, b = (_number(_value_at(call.arguments, path)) for call in (ours, theirs))
        if a is None or b is None or a == b or _NAMES_AN_ID.search(field_path(path)):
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
        remedy = "unordered" if change.how == "order" else _remedy(a, b)
        detail = f"{theirs.place}: {_quoted(a)} became {_quoted(b)}"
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


def _remedy(a: Hashable, b: Hashable) -> str | None:
    if not isinstance(a, str) or not isinstance(b, str):
        return None
    if a.casefold() == b.casefold():
        return "case_insensitive"
    if _GENERATED.fullmatch(a) and _GENERATED.fullmatch(b):
        return "ignore"
    return "free_text" if _PROSE.search(a) or _PROSE.search(b) else None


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
