"""What a replay has saved, as JSON, so that a later replay can begin with it in any process."""

import dataclasses
from typing import Any

from dryrun.codec._objects import Instance, flatten, restore
from dryrun.codec._passive import is_own_class, is_row
from dryrun.codec._values import OPAQUE, Encoder, revive
from dryrun.integrations.frameworks._graph_values import portable, restored
from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import Recorder
from shadow_core.record import Json
from shadow_core.run import Call

# They are keyed by objects of this process, or last for one request in production too.
_NOT_CARRIED = ("checkpoint storages", "chats", "tool cache")


@dataclasses.dataclass
class _Pairs:
    """A dict whose keys are not all text."""

    items: list[tuple[Any, Any]]


def memory_of(recorder: Recorder) -> Json:
    """None if a framework's memory is too large, or holds a live object."""
    memory, room = recorder.memory, recorder.limits.max_run_bytes
    assert recorder.tape
    try:
        stores = _encoded({k: v for k, v in memory.stores.items() if k not in _NOT_CARRIED}, room)
        if stores is None:
            raise TypeError("it holds a live object, such as a connection or a client")
        return {
            "run": recorder.run.id,
            "tape": recorder.tape.progress(),
            "stores": stores,
            "loads": [[call.to_dict(), saves] for call, saves in memory.loads.values()],
            # An argument that is a live object is a connection, and no part of what is saved.
            "saves": [
                [name, {k: kept for k, v in given.items() if (kept := _encoded(v, room))}]
                for name, given in memory.saves
            ],
        }
    except Exception as error:
        if process.count("memory_not_carried") == 1:
            log.warning("what a replay saved cannot be carried to a later request: %r", error)
        return None


def begin_with(recorder: Recorder, carried: Json) -> None:
    """Raises if this build cannot make one of its values."""
    memory = recorder.memory
    assert recorder.tape
    memory.is_carried = True
    memory.stores = _decoded(carried["stores"])
    for call, saves in carried["loads"]:
        load = Call.from_dict(call)
        memory.loads[memory.key_of(load)] = load, saves
    memory.saves = [
        (name, {key: _decoded(value) for key, value in given.items()})
        for name, given in carried["saves"]
    ]
    if carried["run"] == recorder.run.id:  # and so is the tape
        recorder.tape.resume(carried["tape"])


def _encoded(value: Any, room: int) -> Json:
    encoder = Encoder(room)
    flat = flatten(value, lambda cls: is_row(cls) or is_own_class(cls, "dryrun"))
    data = encoder.encode(_packed(flat))
    return None if OPAQUE in encoder.types.values() else [data, encoder.types]


def _decoded(encoded: Json) -> Any:
    return restore(_unpacked(revive(encoded[0], encoded[1], {})))


def _packed(value: Any) -> Any:
    if type(value) is Instance:
        return Instance(value.cls, _packed(value.attributes))
    if type(value) is dict:
        items = {key: _packed(item) for key, item in value.items()}
        return items if all(type(key) is str for key in items) else _Pairs([*items.items()])
    return type(value)(map(_packed, value)) if type(value) in (list, tuple) else portable(value)


def _unpacked(value: Any) -> Any:
    if type(value) is Instance:
        return Instance(value.cls, _unpacked(value.attributes))
    if type(value) in (dict, _Pairs):
        return {k: _unpacked(v) for k, v in (value.items() if type(value) is dict else value.items)}
    return type(value)(map(_unpacked, value)) if type(value) in (list, tuple) else restored(value)
