"""Pydantic AI's ConversationStore, as state. Its other methods are built on these."""

import copy
import dataclasses
from typing import Any

from dryrun.integrations.frameworks._state import (
    BackendCall,
    Key,
    Operation,
    no_items,
    patch_backends,
)


def _conversation(_: Any, /, conversation_id: str, *__: Any, **___: Any) -> Key:
    return {"conversation_id": conversation_id}


async def _read_record(call: BackendCall, /, conversation_id: str) -> Any:
    records = call.held("conversations")
    if conversation_id not in records:
        records[conversation_id] = await call.load()
    return copy.deepcopy(records[conversation_id])


async def _read_entry(call: BackendCall, /, entry_id: str) -> Any:
    return copy.deepcopy(call.held("entries").get(entry_id)) or await call.load()


async def _read_history(
    call: BackendCall, /, head_id: str | None, *, limit: int | None = None
) -> Any:
    entries = call.held("entries")
    own: list[Any] = []
    while head_id in entries:
        own.insert(0, copy.deepcopy(entries[head_id]))
        head_id = own[0].parent_id
    stored = []
    if head_id is not None:
        key = {"head_id": head_id, "limit": limit}
        taped = [other for other in call.taped_keys() if other["head_id"] == head_id]
        call.args, call.kwargs = (head_id,), {"limit": limit}
        stored = await call.load(key if key in taped or not taped else taped[0])
    history = [*stored, *own]
    return history if limit is None else history[max(0, len(history) - limit) :]


async def _write_record(
    call: BackendCall, /, record: Any, *, new_entries: Any = (), **_: Any
) -> None:
    call.held("conversations")[record.conversation_id] = copy.deepcopy(record)
    call.held("entries").update({entry.id: copy.deepcopy(entry) for entry in new_entries})


async def _write_details(call: BackendCall, /, conversation_id: str, details: Any, **_: Any) -> Any:
    record = dataclasses.replace(await call.backend.read_record(conversation_id), **details)
    call.held("conversations")[conversation_id] = copy.deepcopy(record)
    return record


async def _delete_record(call: BackendCall, /, conversation_id: str, **_: Any) -> None:
    call.held("conversations")[conversation_id] = None


_OPERATIONS = {
    operation.name.partition(".")[2]: operation
    for operation in (
        Operation("conversations.read_record", _conversation, _read_record),
        Operation("conversations.read_records", lambda _, **filters: filters, empty=no_items),
        Operation("conversations.read_entry", lambda _, entry_id: {"id": entry_id}, _read_entry),
        Operation(
            "conversations.read_history",
            lambda _, head_id, limit=None: {"head_id": head_id, "limit": limit},
            _read_history,
            empty=no_items,
        ),
        Operation(
            "conversations.write_record",
            lambda _, record, **__: {"conversation_id": record.conversation_id},
            _write_record,
            saves=True,
        ),
        Operation("conversations.write_details", _conversation, _write_details, saves=True),
        Operation("conversations.delete_record", _conversation, _delete_record, saves=True),
    )
}


def install(module: Any) -> None:
    patch_backends(module.ConversationStore, _OPERATIONS, "read_record", "write_record")
