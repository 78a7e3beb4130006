"""LangGraph's stores, as state.

`get`, `put` and the rest all end in `batch`, but an async store gets there through a queue that
all requests share. So each method is covered, while the caller's run is still known.
"""

import copy
import datetime
import importlib
from typing import Any

from dryrun.integrations.frameworks._graph_values import portable, restored
from dryrun.integrations.frameworks._state import (
    BackendCall,
    Key,
    Operation,
    from_tape,
    no_items,
    patch_backends,
    with_async,
)


def _base() -> Any:
    return importlib.import_module("langgraph.store.base")


def _item_key(_: Any, /, namespace: Any, key: Any, *__: Any, **___: Any) -> Key:
    return {"namespace": list(namespace), "key": str(key)}


def _item_value(_: Any, /, namespace: Any, key: Any, value: Any, *__: Any, **___: Any) -> Key:
    return {"value": value}


def _query_key(_: Any, /, *prefix: Any, refresh_ttl: Any = None, **options: Any) -> Key:
    return {"namespace": list(prefix[0]) if prefix else None, **options}


def _is_startup_store(call: BackendCall) -> bool:
    """An InMemoryStore that is filled at start-up is this process's own."""
    return call.recorder is None and type(call.backend).__module__ == "langgraph.store.memory"


async def _stored(call: BackendCall) -> Any:
    if getattr(call.backend, "ttl_config", None):
        call.kwargs["refresh_ttl"] = False  # that would extend a real item's life
    return await call.load()


async def _get(call: BackendCall, /, namespace: Any, key: Any, **_: Any) -> Any:
    held, place = call.held("store"), (tuple(namespace), str(key))
    return copy.deepcopy(held[place]) if place in held else await _stored(call)


async def _search(call: BackendCall, prefix: Any, /, **options: Any) -> Any:
    """The run's own items are not ranked, and only filters on equality are applied to them."""
    held, wanted = call.held("store"), (options.get("filter") or {}).items()
    found = [item for item in await _stored(call) if (item.namespace, item.key) not in held]
    own = [
        _base().SearchItem(**copy.deepcopy(item.dict()))
        for item in held.values()
        if item is not None
        and item.namespace[: len(prefix)] == tuple(prefix)
        and all(item.value.get(name) == value for name, value in wanted)
    ]
    return (found if options.get("offset") else found + own)[: options.get("limit", 10)]


async def _put(
    call: BackendCall, /, namespace: Any, key: Any, value: Any = None, *_: Any, **__: Any
) -> None:
    if _is_startup_store(call):
        await call.real()
        return
    now, place = datetime.datetime.now(datetime.UTC), (tuple(namespace), str(key))
    fields = {"namespace": place[0], "key": place[1], "created_at": now, "updated_at": now}
    item = None if value is None else _base().Item(value=copy.deepcopy(dict(value)), **fields)
    call.held("store")[place] = item


def _batch_key(_: Any, /, ops: Any) -> Key:
    # Any other iterable may be good for one pass only.
    listed = ops if isinstance(ops, list | tuple) else ()
    return {"reads": [list(op) for op in listed if not isinstance(op, _base().PutOp)]}


async def _batch(call: BackendCall, /, ops: Any) -> list[Any]:
    ops, put = list(ops), _base().PutOp
    call.args, call.kwargs = (ops,), {}
    if _is_startup_store(call):
        return list(await call.real())
    reads = [
        op._replace(refresh_ttl=False) if hasattr(op, "refresh_ttl") else op
        for op in ops
        if not isinstance(op, put)
    ]
    call.args = (reads,)
    # On the tape, a put has a None among the results. A live read of the rest has not.
    results = await call.load() if reads else []
    if len(results) != len(reads):
        results = [got for op, got in zip(ops, results, strict=True) if not isinstance(op, put)]
    answers, held = iter(results), call.held("store")
    results = [None if isinstance(op, put) else next(answers) for op in ops]
    for index, op in enumerate(ops):
        if isinstance(op, _base().GetOp) and (op.namespace, op.key) in held:
            results[index] = copy.deepcopy(held[op.namespace, op.key])
        elif results[index] is None and not isinstance(op, put | _base().GetOp):
            results[index] = []
    for op in ops:
        if isinstance(op, put):
            await _put(call, op.namespace, op.key, op.value)
    return results


def _load(name: str, key: Any, in_shadow: Any = from_tape, **options: Any) -> Operation:
    return Operation(f"store.{name}", key, in_shadow, encode=portable, restore=restored, **options)


_OPERATIONS = with_async(
    get=_load("get", _item_key, _get),
    search=_load("search", _query_key, _search, empty=no_items),
    list_namespaces=_load("list_namespaces", _query_key, empty=no_items),
    put=Operation("store.put", _item_key, _put, saves=True, content=_item_value),
    delete=Operation("store.delete", _item_key, _put, saves=True),
    batch=_load(
        "batch", _batch_key, _batch, may_save=True, empty=lambda key: [None] * len(key["reads"])
    ),
)


def install(module: Any) -> None:
    patch_backends(module.BaseStore, _OPERATIONS, "batch", "abatch")
