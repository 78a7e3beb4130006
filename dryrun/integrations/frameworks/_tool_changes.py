"""What a tool changed in its framework's own state, which its result does not show.

A tool that is answered from the tape does not run. Its changes are on the tape too, so the next
prompt is the one that the primary built.
"""

from typing import Any

from dryrun.codec._annotations import decode
from dryrun.codec._values import to_json
from dryrun.runtime._recorder import current
from dryrun.runtime._tool import Tool
from dryrun.tools._dispatch import call_tool
from shadow_core.arguments import same_arguments

_CHANGES = Tool("tool.state_changes", "state")


class ToolChanges:
    """Made just before one call of a tool."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self._name, self._arguments = name, arguments
        self._recorder = current()
        self._start = len(self._recorder.run.calls) if self._recorder else 0

    def record(self, changes: dict[str, Any]) -> None:
        if changes and self._recorder and not self._recorder.tape:
            key = {"tool": self._name, "arguments": self._arguments}
            call_tool(_CHANGES, key, lambda: changes)

    def from_tape(self) -> dict[str, Any]:
        """What the primary's call changed, if this one was answered with its result."""
        if not (self._recorder and (tape := self._recorder.tape)):
            return {}
        calls = self._recorder.run.calls[self._start :]
        if not any(call.tool == self._name and call.source == "tape" for call in calls):
            return {}
        rules, arguments = tape.policy(self._name).rules, to_json(self._arguments)
        alike = [
            index
            for index in tape.entries(_CHANGES.name)
            if tape.group(tape.calls[index].arguments.get("tool")) == tape.group(self._name)
            and same_arguments(tape.calls[index].arguments.get("arguments"), arguments, rules)
        ]
        if not alike:
            return {}
        used = self._recorder.memory.used_tool_changes
        index = next((index for index in alike if index not in used), alike[-1])
        used.add(index)
        entry = tape.calls[index]
        try:
            changes: dict[str, Any] = dict(decode(entry.result, entry.types, Any))
        except Exception:  # too large, or an object that cannot be rebuilt
            self._recorder.run.tainted = True
            return {}
        return changes


def changed(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """`before` is a copy as JSON, since a tool may change a value in place."""
    return {
        key: value
        for key, value in after.items()
        if key not in before or before[key] != to_json(value)
    }
