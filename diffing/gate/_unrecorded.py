"""The parts of writes and saves that no run records, so that a pass can name them."""

from collections.abc import Iterator, Mapping

from diffing.comparing._comparison import Comparison
from diffing.comparing._findings import field_path, label
from diffing.comparing._values import is_class_name, values_in

OPAQUE, KEYS_ONLY = "opaque", "keys_only"

# Frameworks' memories. Those of their saves that have a `value` are compared by it.
_MEMORIES = frozenset(
    [
        "artifacts",
        "chat_store",
        "checkpointer",
        "conversations",
        "flow",
        "history",
        "memory",
        "memory_block",
        "session",
        "vector_memory",
    ]
)
_MOST = 8  # of one run


def unrecorded_keys(comparison: Comparison) -> list[str]:
    """A count key for each."""
    run = comparison.candidate
    keys = {
        f"{OPAQUE}|{label(run.calls[index].tool)}.{field_path(path)}|"
        for index in comparison.effects(run)
        for path, value, _ in values_in(run.calls[index].arguments)
        if is_class_name(value)
    }
    for call in run.calls:
        memory, dot, _ = call.tool.partition(".")
        has_value = isinstance(call.arguments, dict) and "value" in call.arguments
        if call.saves and dot and memory in _MEMORIES and not has_value:
            keys.add(f"{KEYS_ONLY}|{memory}|")
    return sorted(keys)[:_MOST]


def named_in(counts: Mapping[str, int], kind: str) -> Iterator[str]:
    return (key.split("|")[1] for key in counts if key.startswith(f"{kind}|"))
