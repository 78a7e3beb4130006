"""A dict of conversations in memory, as state."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from dryrun.codec._annotations import decode
from dryrun.codec._objects import Instance, flatten, restore
from dryrun.codec._passive import entry_of, is_own_class
from dryrun.codec._values import name_of, to_json
from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import Recorder, current
from dryrun.tools._caller import note_placeholders, secrets_of, without_secrets
from shadow_core.run import Call, Source

_ABSENT: Any = object()


class EntryNotReplayedError(KeyError):
    """The primary found an entry that a replay cannot be given. Its arguments: key and store."""

    def __str__(self) -> str:
        return (
            f"the primary found this entry in the store {self.args[1]!r}, but the tape cannot "
            "carry it: it is too large, or holds a live object such as a connection or a client. "
            "Store the settings that the object is made from, and make it where it is used"
        )


class StateDict(MutableMapping[Any, Any]):
    """A run records each entry as it first finds it, and a replay works on a copy of that.

    So a replay sees its own changes, even those made to a value in place, and no other run does.
    """

    def __init__(self, entries: MutableMapping[Any, Any], name: str, package: str) -> None:
        self._entries, self._name, self._package = entries, name, package
        process.register(name, "state", "dryrun.state.store")

    def _mapping_for(self, key: Any) -> MutableMapping[Any, Any]:
        """Where this caller finds `key`."""
        recorder = current()
        if recorder is None:
            return self._entries
        if recorder.tape is None:
            with process.guard("state"):
                self._note(recorder, key)
            return self._entries
        with recorder.lock:
            own = self._copy_for(recorder)
            seen = recorder.memory.dict_keys.setdefault(id(self), set())
            if key not in seen:
                seen.add(key)
                if (value := self._first_value(recorder, key)) is not _ABSENT:
                    own[key] = value
                with process.guard("state"):
                    self._watch(recorder, own, key, self._entry(recorder, own, key))
        return own

    def _copy_for(self, recorder: Recorder) -> MutableMapping[Any, Any]:
        copies = recorder.memory.dict_copies
        if id(self) not in copies:
            # Of the same kind, for a defaultdict's factory and an OrderedDict's methods.
            copies[id(self)] = copy.copy(self._entries) if isinstance(self._entries, dict) else {}
            copies[id(self)].clear()
        return copies[id(self)]

    def _note(self, recorder: Recorder, key: Any) -> None:
        seen = recorder.memory.dict_keys.setdefault(id(self), set())
        if key in seen:
            return
        seen.add(key)
        if without_secrets(key, secrets_of(recorder)) != key:
            note_placeholders(recorder)  # such as a session cookie, which a replay does not get
        recorder.add(load := self._entry(recorder, self._entries, key))
        self._watch(recorder, self._entries, key, load)

    def _watch(self, recorder: Recorder, entries: Mapping[Any, Any], key: Any, load: Call) -> None:
        """An entry may be changed in place, so its save is what it holds when the run ends."""

        def record_save() -> None:
            now = self._entry(recorder, entries, key)
            if recorder.tape is not None:
                recorder.memory.loads[recorder.memory.key_of(now)] = now, 0
            if not (now.omitted or load.omitted) and now.result != load.result:
                (value,) = now.result or [None]
                is_object = (now.types or {}).get("/0") == name_of(Instance)
                saved = now.arguments | {"value": value["attributes"] if is_object else value}
                source: Source = "simulated" if recorder.tape is not None else "live"
                recorder.add(Call(f"{self._name}.save", saved, "state", source=source, saves=True))

        recorder.at_close.append(record_save)

    def _entry(self, recorder: Recorder, entries: Mapping[Any, Any], key: Any) -> Call:
        secrets = secrets_of(recorder)
        call = Call(self._name, {"key": to_json(without_secrets(key, secrets))}, "state")

        def found() -> Any:
            values = entry_of(entries, key)
            flat = flatten(values, lambda cls: is_own_class(cls, self._package))
            return without_secrets(flat, secrets, by_name=False)

        recorder.copy_result(call, found)
        return call

    def _first_value(self, recorder: Recorder, key: Any) -> Any:
        tape, arguments = recorder.tape, {"key": to_json(key)}
        assert tape
        index = tape.find_load(self._name, arguments, earliest=True)
        carried = recorder.memory.loads.get(recorder.memory.key_of(Call(self._name, arguments)))
        if entry := carried[0] if carried else None if index is None else tape.calls[index]:
            try:
                (value,) = restore(decode(entry.result, entry.types, Any)) or [_ABSENT]
            except Exception as error:
                entry = Call(self._name, omitted=True)
                if process.count("tape_undecodable") == 1:
                    log.warning("an entry of %s cannot be replayed: %s", self._name, error)
            if not entry.omitted:
                recorder.add(
                    Call(self._name, arguments, "state", result=entry.result, source="tape")
                )
                return value
            recorder.run.tainted = True
            recorder.memory.lost_entries.add((id(self), key))
        # What this process has had from its start, such as a table of defaults.
        return copy.deepcopy(self._entries[key]) if key in self._entries else _ABSENT

    def _all_entries(self) -> MutableMapping[Any, Any]:
        """Going through all entries records none, since they are other people's."""
        recorder = current()
        if recorder is None or recorder.tape is None:
            return self._entries
        calls = [recorder.tape.calls[index] for index in recorder.tape.entries(self._name)]
        calls += [call for call, _ in recorder.memory.loads.values() if call.tool == self._name]
        taped = (call.arguments for call in calls)
        keys = [each["key"] for each in taped if isinstance(each["key"], str | int)]
        for key in [*self._entries, *keys]:
            self._mapping_for(key)
        return self._copy_for(recorder)

    def __getitem__(self, key: Any) -> Any:
        try:
            return self._mapping_for(key)[key]
        except KeyError:
            if (recorder := current()) and (id(self), key) in recorder.memory.lost_entries:
                raise EntryNotReplayedError(key, self._name) from None
            raise

    def __setitem__(self, key: Any, value: Any) -> None:
        self._mapping_for(key)[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._mapping_for(key)[key]

    def __contains__(self, key: object) -> bool:
        return key in self._mapping_for(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all_entries())

    def __len__(self) -> int:
        return len(self._all_entries())

    def __repr__(self) -> str:
        return repr(self._all_entries())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._all_entries(), name)

    # MutableMapping's own would make a defaultdict's entries, and would not be atomic.
    def get(self, key: Any, default: Any = None) -> Any:
        return self._mapping_for(key).get(key, default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        return self._mapping_for(key).setdefault(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        return self._mapping_for(key).pop(key, *default)

    def popitem(self, *args: Any, **kwargs: Any) -> Any:
        return self._all_entries().popitem(*args, **kwargs)

    def keys(self) -> Any:
        return self._all_entries().keys()

    def items(self) -> Any:
        return self._all_entries().items()

    def values(self) -> Any:
        return self._all_entries().values()

    def clear(self) -> None:
        self._all_entries().clear()

    def move_to_end(self, key: Any, last: bool = True) -> None:
        self._mapping_for(key).move_to_end(key, last)  # type: ignore[attr-defined]
