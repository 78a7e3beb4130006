"""Which of the primary's recorded calls answers a call of this run."""

import dataclasses
import re
from collections.abc import Hashable
from typing import Any

from dryrun.replay._shapes import is_good_example
from shadow_core.arguments import ArgumentRules, normalise, same_arguments, scope_of
from shadow_core.errors import RecordError
from shadow_core.message_headers import without_headers
from shadow_core.record import Json
from shadow_core.replay import Envelope, ToolPolicy
from shadow_core.run import Call, Run
from shadow_core.same_as import stands_for
from shadow_core.stand_ins import as_on_tape

_NO_POLICY = ToolPolicy()
_RANDOM_ID = r"(?=.*\d)[\w:.-]{8,}|[\w-]{20,}"


def _key(arguments: Json, rules: ArgumentRules) -> Hashable:
    """Equal for the same arguments, or None where only a comparison can tell."""
    try:
        return None if rules.tolerance else normalise(arguments, scope_of(rules))
    except RecordError:
        return None


class Tape:
    """Entries are known by their index. The recorder's lock guards it."""

    def __init__(self, envelope: Envelope) -> None:
        self.held: list[tuple[str, Any]] = []  # this run's saves: name and arguments
        self.run_wrote = False
        self._request = envelope.request
        self._primary = Run("", calls=envelope.tape, stand_ins=envelope.stand_ins)
        self._minted: dict[str, str] = {}  # an id that this run made up: the primary's in its place
        self._live_reads = envelope.live_reads
        self._policies = {
            alias: policy for policy in envelope.tools.values() for alias in policy.aliases
        } | envelope.tools
        self._groups = {
            alias: min(name, *policy.aliases)
            for name, policy in envelope.tools.items()
            if policy.aliases
            for alias in (name, *policy.aliases)
        }
        self.calls = [self._with_its_kind(call) for call in envelope.tape]
        self._has_mappings = any(policy.same_as for policy in envelope.tools.values())
        # By tool: the calls that entries stand for, each with its entry and its place among them.
        self._parts: dict[str, list[tuple[int, int, Json]]] = {}
        self._used_parts: set[tuple[int, int]] = set()
        self._by_tool: dict[str, list[int]] = {}
        self._alike: dict[str, dict[Hashable, list[int]]] = {}
        self._inside: dict[int, list[int]] = {}
        self._effects: list[int] = []
        self._saves: list[int] = []
        self._declared_writes: set[str] = set()
        self._used: dict[int, int] = {}  # entry: how many effects this run had made by then
        self._made: set[int] = set()
        self._copied: set[int] = set()
        for index, call in enumerate(self.calls):
            if call.parent is not None and call.parent < index:
                self._inside.setdefault(call.parent, []).append(index)
            if not call.handoff:
                self._list(index, call)

    def progress(self) -> Json:
        """How far this run has come, for a follow-up to `resume` from."""
        used, parts = [*self._used.items()], [*self._used_parts]
        return {"used": used, "made": [*self._made], "parts": parts, "wrote": self.run_wrote}

    def resume(self, progress: Json) -> None:
        self._used, self._made = dict(progress["used"]), set(progress["made"])
        self._used_parts = {(index, place) for index, place in progress["parts"]}
        self.run_wrote = progress["wrote"]

    def _with_its_kind(self, call: Call) -> Call:
        """The primary has no config, so it could not tell its queries from its writes."""
        rules = self.policy(call.tool).rules
        if rules.sql is None:
            return call
        return dataclasses.replace(call, only_reads=rules.is_query(call.arguments))

    def _list(self, index: int, call: Call) -> None:
        self._by_tool.setdefault(self.group(call.tool), []).append(index)
        if self._has_mappings and call.outcome != "unfinished":
            for place, (tool, arguments) in enumerate(self._stands_for(call.tool, call.arguments)):
                self._parts.setdefault(self.group(tool), []).append((index, place, arguments))
        kind = call.agreed_kind(self.policy(call.tool).kind)
        if call.kind == "write":
            self._declared_writes.add(self.group(call.tool))
        if kind == "write" and call.outcome == "ok":
            self._effects.append(index)
        elif kind == "state" and call.saves:
            self._saves.append(index)

    def group(self, name: str) -> str:
        """One name for all of a tool's aliases."""
        return self._groups.get(name, name)

    def policy(self, name: str) -> ToolPolicy:
        return self._policies.get(name, _NO_POLICY)

    def shows_write(self, name: str) -> bool:
        names = (name, *(each.tool for each in self.policy(name).same_as))
        return any(self.group(each) in self._declared_writes for each in names)

    def shows_same_write(self, name: str, arguments: Json) -> bool:
        """Whether the primary's code took this very call for a write."""
        mapped = [index for part in self._counterparts(name, arguments) for index, _ in part]
        same = (self.calls[index] for index in (*self._matches(name, arguments), *mapped))
        return any(call.kind == "write" and not call.only_reads for call in same)

    def _as_taped(self, arguments: Json) -> Json:
        """A key from the agent's own settings is on the tape as its stand-in."""
        if not self._primary.stand_ins:
            return arguments
        own = as_on_tape(self._primary, Run("", calls=[Call("", arguments)]))
        return own.value(arguments) if own else arguments

    def _stands_for(self, name: str, arguments: Json) -> list[tuple[str, Json]]:
        return stands_for(name, arguments, self.policy(name).same_as)

    def _counterparts(self, name: str, arguments: Json) -> list[list[tuple[int, int]]]:
        """For each call that this one stands for: the entries that hold it, and where."""
        arguments = self._as_taped(arguments) if self._has_mappings else arguments
        return [
            [
                (index, place)
                for index, place, theirs in self._parts.get(self.group(tool), ())
                if same_arguments(theirs, ours, self.policy(tool).rules)
            ]
            for tool, ours in (self._stands_for(name, arguments) if self._has_mappings else ())
        ]

    def _mapped_reads(self, name: str, arguments: Json) -> list[int]:
        """Only one for one: no recorded result is that of two reads together, or of half a read."""
        parts = self._counterparts(name, arguments)
        entries = {index: self.calls[index] for index, _ in parts[0]} if len(parts) == 1 else {}
        return [i for i, e in entries.items() if len(self._stands_for(e.tool, e.arguments)) == 1]

    def _mapped_write(self, name: str, arguments: Json) -> int | None:
        """If the primary made all that it stands for: the last of them, with the others used."""
        found = []
        for part in self._counterparts(name, arguments):
            if not (unused := [each for each in part if self._is_unused(*each)]):
                return None
            found.append(unused[0])
        self._used_parts.update(found)
        entries = sorted({index for index, _ in found})
        for index in entries[:-1]:
            self.use(index)
        return entries[-1] if entries else None

    def _is_unused(self, index: int, place: int) -> bool:
        is_begun = any(entry == index for entry, _ in self._used_parts)
        return (index, place) not in self._used_parts and (is_begun or index not in self._used)

    def shows_sub_agent(self, name: str) -> bool:
        return any(self.calls[i].delegated and self.inside(i) for i in self.entries(name))

    @property
    def anyone_wrote(self) -> bool:
        return self.run_wrote or bool(self._effects)

    def is_changed_by_saves(self, load: Json, own_saves: list[Call]) -> bool:
        """Whether a load that runs for real could see the primary's saves, or miss this run's."""
        saves = [*(self.calls[index] for index in self._saves), *own_saves]
        return any(self._concerns(load, save.arguments) for save in saves)

    def _concerns(self, load: Json, save: Json) -> bool:
        if not (isinstance(load, dict) and isinstance(save, dict)):
            return True
        keys = {name: value for name, value in load.items() if self._is_minted(value)}
        return all(value in str(save) for value in keys.values())

    def _is_minted(self, value: Json) -> bool:
        """Whether it is an id that a run made up, as for a new conversation."""
        if not (isinstance(value, str) and re.fullmatch(_RANDOM_ID, value)):
            return False
        request = self._request
        is_sent = value in f"{request.target}{request.headers}" or value.encode() in request.body
        reads = (call for call in self.calls if call.kind == "read")
        return not is_sent and not any(value in str(call.result) for call in reads)

    def with_primary_ids(self, name: str, arguments: Json) -> Json:
        """A load's arguments, as the primary had them if they differ only in a made-up id."""
        if not isinstance(arguments, dict) or self._matches(name, arguments):
            return arguments
        ours = self._renamed(arguments)
        for index in self.entries(name):
            theirs = self.calls[index].arguments
            if isinstance(theirs, dict) and theirs.keys() == ours.keys():
                pairs = [(ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]]
                taken = {*self._minted.values()}
                if all(
                    self._is_minted(a) and self._is_minted(b) and not {a, b} & taken
                    for a, b in pairs
                ):
                    self._minted.update(pairs)
                    return theirs
        return arguments

    def _renamed(self, arguments: Json) -> Json:
        if not (self._minted and isinstance(arguments, dict)):
            return arguments
        return {
            name: self._minted.get(value, value) if isinstance(value, str) else value
            for name, value in arguments.items()
        }

    def next_entry(self, name: str) -> int | None:
        """By order alone: the first unused one, or else the last."""
        entries = self.entries(name)
        unused = (index for index in entries if index not in self._used)
        return next(unused, entries[-1] if entries else None)

    def example_of(self, name: str) -> Call | None:
        """A write of the primary's, for a simulated one to take after. Unused ones first."""
        writes = (index for index in self.entries(name) if not self.calls[index].only_reads)
        good = [index for index in writes if is_good_example(self.calls[index])]
        fresh = [index for index in good if index not in self._used and index not in self._copied]
        self._copied.update(fresh[:1])
        return self.calls[(fresh or good[-1:])[0]] if good else None

    def entries(self, name: str) -> list[int]:
        return self._by_tool.get(self.group(name), [])

    def _matches(self, name: str, arguments: Json) -> list[int]:
        # A message's headers may change in every run, and its result does not depend on them.
        rules, arguments = self.policy(name).rules, without_headers(self._as_taped(arguments))
        if name not in self._alike:
            self._alike[name] = {}
            for index in self.entries(name):
                if self.calls[index].outcome != "unfinished":
                    key = _key(without_headers(self.calls[index].arguments), rules)
                    self._alike[name].setdefault(key, []).append(index)
        key = _key(arguments, rules)
        alike = self._alike[name].get(key, [])
        if key is not None:
            return alike
        taped = ((i, without_headers(self.calls[i].arguments)) for i in alike)
        return [i for i, theirs in taped if same_arguments(theirs, arguments, rules)]

    def _before(self, entries: list[int], index: int) -> list[int]:
        """Those of `entries` that had ended when the call at `index` began."""
        return [entry for entry in entries if (self.calls[entry].ended or entry + 1) <= index]

    def has_made_earlier_writes(self, index: int) -> bool:
        """Whether this run has made every write that the primary had made before that call."""
        return self._made.issuperset(self._before(self._effects, index))

    def use(self, index: int) -> None:
        if index in self._effects:
            self._made.add(index)
        self._used[index] = len(self._made)

    def _newest(self, matches: list[int], changes: list[int]) -> int:
        """Of the matches that saw the most changes, the first unused one, or else the last."""
        seen = {index: len(self._before(changes, index)) for index in matches}
        most = max(seen.values())
        newest = [index for index in matches if seen[index] == most]
        return next((index for index in newest if index not in self._used), newest[-1])

    def find_read(self, name: str, arguments: Json) -> int | None:
        alike = self._matches(name, arguments) or self._mapped_reads(name, arguments)
        matches = [index for index in alike if self.has_made_earlier_writes(index)]
        if not matches:
            return None
        index = self._newest(matches, self._effects)
        # A run that reads again to check its write must not be told that nothing happened. Once
        # it has made all of the primary's writes, the real world holds the answer.
        checks_a_write = self._used.get(index, len(self._made)) < len(self._made)
        if checks_a_write and self._live_reads and len(self._made) == len(self._effects):
            return None
        return index

    def find_write(self, name: str, arguments: Json) -> int | None:
        """Each recorded write answers once: a repeat is a new write."""
        index = next((i for i in self._matches(name, arguments) if i not in self._used), None)
        return self._mapped_write(name, arguments) if index is None else index

    def find_load(self, name: str, arguments: Json, *, earliest: bool) -> int | None:
        matches = self._matches(name, arguments)
        reached = [index for index in matches if self.saves_before(index) <= len(self.held)]
        if earliest or not reached:
            return matches[0] if matches else None
        return self._newest(reached, self._saves)

    def find_save(self, name: str) -> int | None:
        """By order alone: what is saved holds the model's words, which seldom match."""
        unused = (index for index in self.entries(name) if index not in self._used)
        return next((index for index in unused if self.calls[index].outcome == "ok"), None)

    def saves_before(self, index: int) -> int:
        return len(self._before(self._saves, index))

    def was_loaded(self, name: str, arguments: Json) -> bool:
        return any(index in self._used for index in self._matches(name, arguments))

    def saved_alike(self, index: int, own_saves: list[Call]) -> bool:
        """Whether this run has saved just what the primary had saved before that call."""
        theirs = [self.calls[entry] for entry in self._before(self._saves, index)]
        return len(theirs) == len(own_saves) and all(
            same_arguments(
                a.arguments, self._renamed(self._as_taped(b.arguments)), self.policy(a.tool).rules
            )
            for a, b in zip(theirs, own_saves, strict=True)
        )

    def inside(self, parent: int) -> list[int]:
        """The entries made directly inside another."""
        return self._inside.get(parent, [])
