"""CrewAI's flow persistence, memory, task log and tool cache, as state."""

import atexit
import copy
import functools
import os
import shutil
import sys
import tempfile
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._state import (
    BackendCall,
    Key,
    Operation,
    no_items,
    nothing,
    patch_backends,
    patch_methods,
    with_async,
)
from dryrun.runtime._process import process
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire import permitted


@functools.cache
def _own_folder() -> str:
    with permitted():
        folder = tempfile.mkdtemp(prefix="dryrun-crewai-")
    allowlist.add(folder)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def isolate_from_production(_: Any) -> None:
    """CrewAI keeps files and sends telemetry by itself, some of it as it is imported."""
    if process.shadow:
        os.environ["CREWAI_STORAGE_DIR"] = _own_folder()
        os.environ["CREWAI_TRACING_ENABLED"] = "false"
        os.environ["CREWAI_DISABLE_TELEMETRY"] = "true"
        os.environ["CREWAI_DISABLE_VERSION_CHECK"] = "true"


def _no_key(*_: Any, **__: Any) -> Key:
    return {}


def _save(name: str, in_shadow: Any = nothing) -> Operation:
    return Operation(name, _no_key, in_shadow, saves=True)


def _flow(_: Any, /, flow_uuid: str, *__: Any, **___: Any) -> Key:
    return {"flow_uuid": flow_uuid}


async def _save_flow(
    call: BackendCall, /, flow_uuid: str, method_name: str, state_data: Any
) -> None:
    is_model = hasattr(state_data, "model_dump")
    state = state_data.model_dump(mode="json") if is_model else copy.deepcopy(dict(state_data))
    call.held("flows")[flow_uuid] = state


async def _load_flow(call: BackendCall, /, flow_uuid: str) -> Any:
    held = call.held("flows")
    return copy.deepcopy(held[flow_uuid]) if flow_uuid in held else await call.load()


def _init_db(original: Any, persistence: Any, /) -> None:
    """Production has made the tables of any database but the shadow process's own."""
    if not process.shadow or str(getattr(persistence, "db_path", "")).startswith(_own_folder()):
        original(persistence)


_FLOWS = {
    "save_state": Operation("flow.save_state", _flow, _save_flow, saves=True),
    "load_state": Operation("flow.load_state", _flow, _load_flow),
    "load_pending_feedback": Operation("flow.load_pending_feedback", _flow),
} | {
    name: Operation(f"flow.{name}", _flow, nothing, saves=True)
    for name in ("save_pending_feedback", "clear_pending_feedback")
}


def patch_flows(module: Any) -> None:
    patch_backends(module.FlowPersistence, _FLOWS, "save_state", "load_state")
    patcher.each_subclass(
        module.FlowPersistence, lambda cls: patcher.patch(cls, "init_db", _init_db)
    )


def _search_key(memory: Any, /, query: Any = None, *args: Any, **options: Any) -> Key:
    scope = getattr(memory, "root_scope", None)
    asked = {"query": query, "options": [*args], **options}
    return {"memory": type(memory).__name__, "root_scope": scope} | asked


async def _remember(call: BackendCall, /, content: str, *_: Any, **__: Any) -> Any:
    return sys.modules["crewai.memory.types"].MemoryRecord(content=content)


async def _no_records(call: BackendCall, /, *_: Any, **__: Any) -> list[Any]:
    """`remember_many` saves in the background, and returns no records."""
    return []


async def _forget(call: BackendCall, /, *_: Any, **__: Any) -> int:
    return int(call.taped_result() or 0)


async def _update(call: BackendCall, /, record_id: str, content: Any = None, **_: Any) -> Any:
    record = sys.modules["crewai.memory.types"].MemoryRecord
    return record(id=record_id, content=content or "")


def patch_memory(module: Any) -> None:
    loads = ("recall", "list_records", "list_scopes")
    operations = {name: Operation(f"memory.{name}", _search_key, empty=no_items) for name in loads}
    saves = {"remember": _remember, "remember_many": _no_records, "forget": _forget}
    for name, in_shadow in (saves | {"update": _update, "reset": nothing}).items():
        operations[name] = _save(f"memory.{name}", in_shadow)
    operations["reset_all"] = operations["reset"]
    patch_backends(module.Memory, operations, "recall", "remember")


def patch_older_memory(module: Any) -> None:
    """The short-term, long-term, entity and external memories."""
    operations = with_async(
        search=Operation("memory.search", _search_key, empty=no_items),
        save=_save("memory.save"),
        reset=_save("memory.reset"),
    )
    patch_backends(module.Memory, operations, "search", "save")


def patch_task_log(module: Any) -> None:
    """Every kickoff empties and refills this log, which only `crewai replay` reads."""
    if process.shadow:
        storage = module.KickoffTaskOutputsSQLiteStorage
        for name in ("_initialize_db", "add", "update", "delete_all"):
            patcher.patch(storage, name, lambda *_, **__: None)
        patcher.patch(storage, "load", lambda *_: [])


def _cached(_: Any, /, tool: str, input: Any, **__: Any) -> Key:
    return {"tool": tool, "input": input}


async def _read_cache(call: BackendCall, /, tool: str, input: Any) -> Any:
    """A crew that outlives its requests may skip a call. A replay skips the same ones."""
    held = call.held("tool cache")
    if repr(call.key) in held:
        return held[repr(call.key)]
    return await call.load() if call.key in call.taped_keys() else None


def _add_to_cache(original: Any, cache: Any, /, tool: str, input: Any, output: Any) -> None:
    call = BackendCall(_CACHE, original, (cache,), {}, False)
    call.held("tool cache")[repr(_cached(cache, tool, input))] = output


_CACHE = Operation("crew.cached_result", _cached, _read_cache)


def patch_cache(module: Any) -> None:
    patch_methods(module.CacheHandler, {"read": _CACHE})
    if process.shadow:
        patcher.patch(module.CacheHandler, "add", _add_to_cache, "tool", "input", "output")
