"""LangGraph's checkpointers, as state."""

import copy
import importlib
import types
from dataclasses import dataclass, field
from typing import Any

from dryrun.integrations.frameworks._graph_values import portable, restored
from dryrun.integrations.frameworks._state import (
    BackendCall,
    Key,
    Operation,
    from_tape,
    nothing,
    patch_backends,
    with_async,
)
from dryrun.runtime._recorder import current

_MOST_INTERRUPTS = 50


@dataclass
class _Thread:
    """One thread and namespace, as a shadow run sees it."""

    checkpoints: dict[str, Any] = field(default_factory=dict)  # loaded or saved, by id
    saved: list[str] = field(default_factory=list)
    writes: dict[str, dict[tuple[str, int], Any]] = field(default_factory=dict)  # by checkpoint

    def get(self, checkpoint_id: str | None) -> Any:
        found = self.checkpoints.get(checkpoint_id or "")
        if found is None:
            return None
        writes = [*(found.pending_writes or ()), *self.writes.get(checkpoint_id or "", {}).values()]
        return copy.deepcopy(found._replace(pending_writes=writes))


def _base() -> Any:
    return importlib.import_module("langgraph.checkpoint.base")


def _thread_key(saver: Any, /, config: Any, *_: Any, **__: Any) -> Key:
    key = {"thread_id": str(config["configurable"]["thread_id"])}
    # Graphs often share a thread id and have an InMemorySaver each. Two connections to a
    # database, though, are far more likely to lead to the same one.
    if (recorder := current()) and hasattr(saver, "storage"):
        storages = recorder.memory.stores.setdefault("checkpoint storages", {})
        number, _storage = storages.setdefault(id(saver.storage), (len(storages), saver.storage))
        return key | {"saver": number} if number else key
    return key


def _checkpoint_key(saver: Any, /, config: Any, *_: Any, **__: Any) -> Key:
    place = config["configurable"]
    return _thread_key(saver, config) | {
        "checkpoint_ns": place.get("checkpoint_ns", ""),
        "checkpoint_id": place.get("checkpoint_id"),
    }


def _interrupt_ids(writes: Any) -> list[str]:
    raised = (write[-1] for write in writes or () if write[-2] == "__interrupt__")
    each = (one for some in raised for one in (some if isinstance(some, list | tuple) else [some]))
    return [str(one.id) for one in each if hasattr(one, "id")]


def _writes_key(saver: Any, /, config: Any, writes: Any, *_: Any, **__: Any) -> Key:
    """Also notes a pause, which need not be about any call of the model's."""
    if (recorder := current()) and (ids := _interrupt_ids(writes)):
        with recorder.lock:
            recorder.run.pauses = [*dict.fromkeys(recorder.run.pauses + ids)][:_MOST_INTERRUPTS]
    return _thread_key(saver, config)


def _taped_checkpoint(loaded: Any) -> Any:
    """Also notes the pause that the run begins from."""
    if (recorder := current()) and (ids := _interrupt_ids(loaded and loaded.pending_writes)):
        with recorder.lock:
            run = recorder.run
            earlier = [each for each in ids if each not in (*run.pauses, *run.resumes)]
            run.resumes = (run.resumes + earlier)[:_MOST_INTERRUPTS]
    return portable(loaded)


def _thread(call: BackendCall, config: Any) -> _Thread:
    key = _checkpoint_key(call.backend, config)
    place = key["thread_id"], key["checkpoint_ns"], key.get("saver")
    thread: _Thread = call.held("threads").setdefault(place, _Thread())
    return thread


async def _get_tuple(call: BackendCall, /, config: Any) -> Any:
    thread, key = _thread(call, config), call.key
    wanted = key["checkpoint_id"] or (thread.saved[-1] if thread.saved else None)
    if wanted in thread.checkpoints:
        return thread.get(wanted)
    # A subgraph's namespace holds a task's id. One that the primary never saw is new in this run.
    fresh = ":" in key["checkpoint_ns"] and call.recorder and key not in call.taped_keys()
    if fresh or key["thread_id"] in call.held("deleted threads"):
        return None
    if (loaded := await call.load()) is None:
        return None
    thread.checkpoints[loaded.checkpoint["id"]] = loaded
    return thread.get(loaded.checkpoint["id"])


def _place(config: Any, checkpoint_id: str) -> dict[str, Any]:
    given = config["configurable"]
    place = {"thread_id": given["thread_id"], "checkpoint_ns": given.get("checkpoint_ns", "")}
    return {"configurable": place | {"checkpoint_id": checkpoint_id}}


async def _put(
    call: BackendCall, /, config: Any, checkpoint: Any, metadata: Any, *_: Any, **__: Any
) -> Any:
    thread, parent = _thread(call, config), config["configurable"].get("checkpoint_id")
    thread.checkpoints[checkpoint["id"]] = _base().CheckpointTuple(
        _place(config, checkpoint["id"]),
        copy.deepcopy(checkpoint),
        _base().get_checkpoint_metadata(config, metadata),
        _place(config, parent) if parent else None,
    )
    thread.saved.append(checkpoint["id"])
    return _place(config, checkpoint["id"])


async def _put_writes(
    call: BackendCall, /, config: Any, writes: Any, task_id: str, *_: Any, **__: Any
) -> None:
    held = _thread(call, config).writes.setdefault(config["configurable"]["checkpoint_id"], {})
    for position, (channel, value) in enumerate(writes):
        # As in a real saver, an error or an interrupt replaces the last, and other writes stand.
        index = _base().WRITES_IDX_MAP.get(channel, position)
        if index < 0 or (task_id, index) not in held:
            kept = repr(value) if isinstance(value, BaseException) else copy.deepcopy(value)
            held[task_id, index] = task_id, channel, kept


async def _delete_thread(call: BackendCall, /, thread_id: str) -> None:
    threads = call.held("threads")
    for place in [place for place in threads if place[0] == str(thread_id)]:
        del threads[place]
    call.held("deleted threads")[str(thread_id)] = True


async def _delta_history(call: BackendCall, /, *, config: Any, channels: Any) -> Any:
    """A delta channel's writes: those in this run's checkpoints, after those that were stored."""
    thread, oldest = _thread(call, config), call.key["checkpoint_id"]
    if oldest not in thread.saved:
        return await call.load()
    while oldest in thread.saved:
        parent = thread.checkpoints[oldest].parent_config
        oldest = parent and parent["configurable"]["checkpoint_id"]
    view = types.SimpleNamespace(
        get_tuple=lambda at: thread.get(at["configurable"]["checkpoint_id"])
    )
    walk = _base().BaseCheckpointSaver.get_delta_channel_history.__wrapped__
    history = walk(view, config=config, channels=channels)
    if oldest and (unseeded := [name for name in channels if "seed" not in history[name]]):
        call.kwargs = {"config": _place(config, oldest), "channels": unseeded}
        stored = await call.load(call.key | {"checkpoint_id": oldest}) or {}
        for name in stored.keys() & unseeded:
            history[name] = stored[name] | {
                "writes": stored[name]["writes"] + history[name]["writes"]
            }
    return history


def _load(name: str, key: Any, in_shadow: Any = from_tape, encode: Any = portable) -> Operation:
    return Operation(f"checkpointer.{name}", key, in_shadow, encode=encode, restore=restored)


def _save(name: str, in_shadow: Any = nothing, key: Any = lambda *_, **__: {}) -> Operation:
    return Operation(f"checkpointer.{name}", key, in_shadow, saves=True)


_OPERATIONS = with_async(
    get_tuple=_load("get_tuple", _checkpoint_key, _get_tuple, _taped_checkpoint),
    get_delta_channel_history=_load("delta_history", _checkpoint_key, _delta_history),
    get_transcript=_load("get_transcript", lambda _, config, ref: {"ref": list(ref)}),
    put=_save("put", _put, _thread_key),
    put_writes=_save("put_writes", _put_writes, _writes_key),
    delete_thread=_save("delete_thread", _delete_thread),
    delete_for_runs=_save("delete_for_runs"),
    copy_thread=_save("copy_thread"),
    prune=_save("prune"),
)


def install(module: Any) -> None:
    patch_backends(module.BaseCheckpointSaver, _OPERATIONS, "get_tuple", "put", "put_writes")
