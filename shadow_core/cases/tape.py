"""Between recorded calls and the entries that a file lists."""

from collections.abc import Callable, Iterable

from shadow_core.cases.format import TapeEntry
from shadow_core.record import Json
from shadow_core.run import Call, Raised, ToolKind

_ROOT = "$"  # the whole result's place is empty, which YAML writes unreadably
_KINDS: dict[str, ToolKind] = {"read": "read", "write": "write", "load": "state", "save": "state"}


def entry_of(call: Call) -> dict[str, Json]:
    """An TapeEntry's keys, without those at their defaults."""
    kind = ("save" if call.saves else "load") if call.kind == "state" else call.kind
    entry: dict[str, Json] = {"tool": call.tool} | ({"kind": kind} if kind else {})
    if not call.saves:  # saves are matched by order
        given = isinstance(call.arguments, dict | str)
        entry["arguments"] = call.arguments if given else {}
    optional = {
        "result": call.result,
        "raises": call.raised and {k: v for k, v in call.raised.to_dict().items() if v},
        "rejected": call.outcome == "rejected" or None,
        "types": {_ROOT + place: name for place, name in (call.types or {}).items()} or None,
        "delegated": (call.delegated and call.kind != "write") or None,
        "only_reads": call.only_reads or None,
    }
    return entry | {key: value for key, value in optional.items() if value is not None}


def can_answer(call: Call) -> bool:
    has_no_result = call.handoff or call.omitted or call.proposed
    return not (has_no_result or call.outcome in ("unfinished", "invalid"))


def entries_of(calls: list[Call]) -> list[dict[str, Json]]:
    """A run's calls as a tape."""
    top: list[dict[str, Json]] = []
    entries: dict[int, dict[str, Json]] = {}
    kept = [index for index, call in enumerate(calls) if can_answer(call)]
    for index in kept:
        call = calls[index]
        entry = entries[index] = entry_of(call)
        if overlaps := sum(index < other < (call.ended or 0) for other in kept):
            entry["overlaps"] = overlaps
        outer = None if call.parent is None else entries.get(call.parent)
        (top if outer is None else outer.setdefault("inside", [])).append(entry)
    return top


def call_of(entry: TapeEntry, kind: ToolKind | None = None) -> Call:
    """`kind` is for an entry that names none."""
    raised = Raised(**entry.raises.model_dump()) if entry.raises else None
    return Call(
        entry.tool,
        entry.arguments,
        _KINDS[entry.kind] if entry.kind else kind,
        "raised" if raised else "rejected" if entry.rejected else "ok",
        entry.result,
        raised,
        saves=entry.kind == "save",
        delegated=entry.delegated,
        only_reads=entry.only_reads,
        types={k.removeprefix(_ROOT): name for k, name in (entry.types or {}).items()} or None,
    )


def calls_of(
    entries: Iterable[TapeEntry], kind_of: Callable[[str], ToolKind], reads: bool = True
) -> list[Call]:
    """A tape as an envelope carries it. Without `reads`, those are left to run for real."""
    calls: list[Call] = []

    def add(entry: TapeEntry, parent: int | None) -> None:
        call, index = call_of(entry, kind_of(entry.tool)), len(calls)
        if reads or not (call.kind == "read" or call.only_reads):
            call.parent, parent = parent, index
            call.ended = index + 1 + entry.overlaps if entry.overlaps else None
            calls.append(call)
        for inner in entry.inside:
            add(inner, parent)

    for entry in entries:
        add(entry, None)
    return calls
