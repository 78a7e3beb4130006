"""Google ADK's sessions, memory and artifacts, as state."""

import copy
import importlib
import inspect
import sys
import time
import uuid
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
)
from dryrun.runtime._patching import require

_SHARED_PREFIXES = ("app:", "user:")  # of state that other sessions see too


def _sessions() -> Any:
    return sys.modules["google.adk.sessions.base_session_service"]


def _address(
    _: Any, /, app_name: str, user_id: str | None = None, session_id: str | None = None, **__: Any
) -> Key:
    return {"app_name": app_name, "user_id": user_id, "session_id": session_id}


def _address_of(service: Any, /, session: Any, *_: Any, **__: Any) -> Key:
    return _address(service, session.app_name, session.user_id, session.id)


def _window(service: Any, /, *args: Any, config: Any = None, **kwargs: Any) -> Key:
    limits = config.model_dump(exclude_none=True) if config else {}
    return _address(service, *args, **kwargs) | limits


def _place(key: Key) -> tuple[Any, ...]:
    return key["app_name"], key["user_id"], key["session_id"]


def _is_set_up(call: BackendCall) -> bool:
    """Outside a run, a service that lives in this process's memory may do its work."""
    cls = type(call.backend)
    is_adks = cls.__module__.startswith("google.adk.")
    return call.recorder is None and is_adks and cls.__name__.startswith("InMemory")


async def _create(call: BackendCall, /, *, state: Any = None, **_: Any) -> Any:
    if _is_set_up(call):
        return await call.real()
    call.raise_as_taped()  # many agents create first, and load if the session exists
    held, key, taped = call.held("adk sessions"), dict(call.key), call.taped_result() or {}
    if key["session_id"] is None:
        is_free = taped and _place(key | {"session_id": taped["id"]}) not in held
        key["session_id"] = taped["id"] if is_free else str(uuid.uuid4())
    elif held.get(_place(key)) or (not taped and await _stored_before(call)):
        errors = importlib.import_module("google.adk.errors.already_exists_error")
        raise errors.AlreadyExistsError(f"Session with id {key['session_id']} already exists.")
    shared = {k: v for k, v in taped.get("state", {}).items() if k.startswith(_SHARED_PREFIXES)}
    own = {name: value for name, value in (state or {}).items() if not name.startswith("temp:")}
    held[_place(key)] = session = _sessions().Session(
        id=key["session_id"],
        app_name=key["app_name"],
        user_id=key["user_id"],
        state=shared | copy.deepcopy(own),
        last_update_time=time.time(),
    )
    return session.model_copy(deep=True)


async def _stored_before(call: BackendCall) -> bool:
    tape = call.recorder.tape if call.recorder else None
    index = tape.find_load(_GET.name, call.key, earliest=True) if tape else None
    return bool(tape and index is not None and tape.calls[index].result)


async def _get(call: BackendCall, /, *_: Any, **__: Any) -> Any:
    held, key = call.held("adk sessions"), call.key
    if _place(key) in held:
        session = held[_place(key)]
    else:
        # With another window than the primary's, the store is still the wrong place to look: by
        # now it holds the primary's answer to this very request.
        taped = [other for other in call.taped_keys() if _place(other) == _place(key)]
        loaded = key if key in taped or not taped else min(taped, key=len)
        session = await call.load(loaded)
        if loaded.keys() == {"app_name", "user_id", "session_id"}:
            held[_place(key)] = session
    if session is None:
        return None
    session = session.model_copy(deep=True)
    for event in call.held("adk events").get(_place(key), ()):
        await _apply(call, session, event.model_copy(deep=True))
    if (since := key.get("after_timestamp")) is not None:
        session.events = [event for event in session.events if event.timestamp >= since]
    if (last := key.get("num_recent_events")) is not None:
        session.events = session.events[max(0, len(session.events) - last) :]
    return session


async def _apply(call: BackendCall, session: Any, event: Any) -> Any:
    """The base class only changes the object that it is given, and never suspends."""
    append = inspect.unwrap(_sessions().BaseSessionService.append_event)
    return await append(call.backend, session, event)


async def _append(call: BackendCall, /, session: Any, event: Any, **_: Any) -> Any:
    if _is_set_up(call):
        return await call.real()
    event = await _apply(call, session, event)
    if not event.partial:
        session.last_update_time = event.timestamp
        events = call.held("adk events").setdefault(_place(call.key), [])
        events.append(event.model_copy(deep=True))
    return event


async def _append_each(call: BackendCall, /, session: Any, events: Any) -> list[Any]:
    if _is_set_up(call):
        return list(await call.real())
    return [await _append(call, session, event) for event in events]


async def _delete(call: BackendCall, /, *_: Any, **__: Any) -> None:
    call.held("adk sessions")[_place(call.key)] = None
    call.held("adk events").pop(_place(call.key), None)


async def _list(call: BackendCall, /, *_: Any, **__: Any) -> Any:
    listed, (app, user, _) = await call.load(), _place(call.key)
    found = {_place(_address_of(None, each)): each for each in listed.sessions}
    for place, session in call.held("adk sessions").items():
        if session is None:
            found.pop(place, None)
        elif place[0] == app and user in (None, place[1]):
            found.setdefault(place, session.model_copy(update={"events": []}, deep=True))
    return listed.model_copy(update={"sessions": list(found.values())})


_GET = Operation("session.get_session", _window, _get)
_SESSIONS = {
    "create_session": Operation("session.create_session", _address, _create, saves=True),
    "get_session": _GET,
    "list_sessions": Operation(
        "session.list_sessions", _address, _list, empty=lambda _: _sessions().ListSessionsResponse()
    ),
    "delete_session": Operation("session.delete_session", _address, _delete, saves=True),
}
_SESSIONS |= {f"{name}_sync": operation for name, operation in _SESSIONS.items()} | {
    "get_user_state": Operation("session.get_user_state", _address, empty=lambda _: {}),
    "append_event": Operation("session.append_event", _address_of, _append, saves=True),
    "append_events": Operation("session.append_event", _address_of, _append_each, saves=True),
}


def patch_sessions(module: Any) -> None:
    require(module, "Session")
    patch_backends(module.BaseSessionService, _SESSIONS, "get_session", "append_event")


def patch_memory(module: Any) -> None:
    def searched(_: Any, /, *, app_name: str, user_id: str, query: str, **__: Any) -> Key:
        return {"app_name": app_name, "user_id": user_id, "query": query}

    saves = {"add_session_to_memory": _address_of} | dict.fromkeys(
        ("add_events_to_memory", "add_memory", "delete_memory"), _address
    )
    operations = {
        name: Operation(f"memory.{name}", key, nothing, saves=True) for name, key in saves.items()
    }
    operations["search_memory"] = Operation(
        "memory.search_memory", searched, empty=lambda _: module.SearchMemoryResponse()
    )
    patch_backends(module.BaseMemoryService, operations, "search_memory", "add_session_to_memory")


def _file(service: Any, /, *, filename: str, version: int | None = None, **kwargs: Any) -> Key:
    return _address(service, **kwargs) | {"filename": filename, "version": version}


def _versions(call: BackendCall) -> dict[int, Any] | None:
    """The versions that this run has saved, which are none at all after a delete."""
    return call.held("adk artifacts").get((*_place(call.key), call.key["filename"]))


async def _save_artifact(call: BackendCall, /, *, artifact: Any, filename: str, **_: Any) -> int:
    versions = call.held("adk artifacts").setdefault((*_place(call.key), filename), {})
    version: int = max(versions) + 1 if versions else call.taped_result() or 0
    versions[version] = artifact
    return version


async def _load_artifact(call: BackendCall, /, *, version: int | None = None, **_: Any) -> Any:
    if (versions := _versions(call)) == {}:
        return None
    if versions and (version is None or version in versions):
        return versions[max(versions) if version is None else version]
    return await call.load()


async def _delete_artifact(call: BackendCall, /, *, filename: str, **_: Any) -> None:
    call.held("adk artifacts")[(*_place(call.key), filename)] = {}


async def _list_artifacts(call: BackendCall, /, **_: Any) -> list[str]:
    names = set(await call.load())
    for (*place, name), versions in call.held("adk artifacts").items():
        if tuple(place) == _place(call.key):
            (names.add if versions else names.discard)(name)
    return sorted(names)


async def _list_versions(call: BackendCall, /, **_: Any) -> list[int]:
    versions = _versions(call)
    return [] if versions == {} else sorted({*await call.load(), *(versions or ())})


_ARTIFACTS = {
    operation.name.partition(".")[2]: operation
    for operation in (
        Operation("artifacts.save_artifact", _file, _save_artifact, saves=True),
        Operation("artifacts.delete_artifact", _file, _delete_artifact, saves=True),
        Operation("artifacts.load_artifact", _file, _load_artifact),
        Operation("artifacts.list_artifact_keys", _address, _list_artifacts, empty=no_items),
        Operation("artifacts.list_versions", _file, _list_versions, empty=no_items),
        Operation("artifacts.list_artifact_versions", _file, empty=no_items),
        Operation("artifacts.get_artifact_version", _file),
    )
}


def patch_artifacts(module: Any) -> None:
    def patch_class(cls: Any) -> None:
        if cls.__name__ != "ForwardingArtifactService":  # a sub-agent's way to its parent's service
            patch_methods(cls, _ARTIFACTS)

    require(module.BaseArtifactService, "save_artifact", "filename")
    patcher.each_subclass(module.BaseArtifactService, patch_class)
