"""PyMongo, sync and async, and so Motor and the mappers that are built on them."""

import struct
import sys
from collections.abc import Mapping
from typing import Any

from dryrun.safety.guards._rules import (
    check_first,
    guard,
    is_async,
    is_private,
    opens_connections,
    stop,
    url_of,
)

_READS = frozenset(
    """
    find getmore aggregate count distinct explain killcursors listcollections listdatabases
    listindexes listsearchindexes collstats dbstats datasize serverstatus buildinfo hostinfo
    connectionstatus getparameter replsetgetstatus ping hello ismaster whatsmyuri saslstart
    saslcontinue authenticate getnonce logout startsession refreshsessions endsessions
    committransaction aborttransaction
    """.split()  # noqa: SIM905
)
_OP_MSG, _OP_COMPRESSED = 2013, 2012
_INDEX_OPTIONS = ("unique", "sparse", "expireAfterSeconds", "partialFilterExpression")


def _url(connection: Any, database: str) -> str:
    host, *port = connection.address
    return url_of("mongodb", host, port[0] if port else None, database)


def _databases_written(database: str, command: Mapping[str, Any]) -> list[str]:
    name = next(iter(command)).lower()
    if name == "aggregate":
        stages = [stage for stage in command.get("pipeline", ()) if isinstance(stage, Mapping)]
        targets = [stage[key] for stage in stages for key in ("$out", "$merge") if key in stage]
        targets = [t.get("into", t) if isinstance(t, Mapping) else t for t in targets]
        return [t.get("db", database) if isinstance(t, Mapping) else database for t in targets]
    return [] if name in _READS else [database]


def _check(connection: Any, database: str, command: Mapping[str, Any]) -> None:
    for written in _databases_written(database, command):
        if not is_private(url := _url(connection, written)):
            name, subject = next(iter(command.items()))
            stop("mongodb", url, f"{name} {subject}" if isinstance(subject, str) else name)


def _check_message(connection: Any, message: bytes, *_: Any, **__: Any) -> None:
    """Bulk writes and cursors make their own messages."""
    [operation], body = struct.unpack_from("<i", message, 12), memoryview(message)[16:]
    if operation == _OP_COMPRESSED:
        operation, size, compressor = struct.unpack_from("<iiB", body)
        decompress = sys.modules["pymongo.compression_support"].decompress
        limit = [size + 16] if "max_message_size" in decompress.__code__.co_varnames else []
        body = decompress(body[9:], compressor, *limit)
    if operation == _OP_MSG:  # flags, then the command as the first section
        [length] = struct.unpack_from("<i", body, 5)
        document = body[5 : 5 + length]
    else:  # the handshake: flags, a namespace, two numbers and the command
        document = body[bytes(body).index(b"\0", 4) + 9 :]
    name = bytes(document[5:70]).partition(b"\0")[0].decode().lower()
    if name == "aggregate" or name not in _READS:
        bson = sys.modules["bson"]
        options = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)
        command = bson.decode(bytes(document), options)
        _check(connection, command.get("$db", "admin"), command)


def _has_indexes(listed: Any, command: Mapping[str, Any]) -> bool:
    def essence(index: Mapping[str, Any]) -> Any:
        key = index["key"]
        is_text = "text" in key.values()  # the server stores such a key in a form of its own
        options = [None if index.get(each) is False else index.get(each) for each in _INDEX_OPTIONS]
        return index["name"], is_text or list(key.items()), options

    existing = [essence(index) for index in listed.get("cursor", {}).get("firstBatch", ())]
    return all(essence(index) in existing for index in command["indexes"])


def _command(
    original: Any, connection: Any, dbname: str, spec: Any, *args: Any, **kwargs: Any
) -> Any:
    if "createIndexes" in spec:
        listed = original(connection, dbname, {"listIndexes": spec["createIndexes"]}, check=False)
        if _has_indexes(listed, spec):
            return {"ok": 1.0}
    _check(connection, dbname, spec)
    return original(connection, dbname, spec, *args, **kwargs)


async def _acommand(
    original: Any, connection: Any, dbname: str, spec: Any, *args: Any, **kwargs: Any
) -> Any:
    if "createIndexes" in spec:
        listing = {"listIndexes": spec["createIndexes"]}
        if _has_indexes(await original(connection, dbname, listing, check=False), spec):
            return {"ok": 1.0}
    _check(connection, dbname, spec)
    return await original(connection, dbname, spec, *args, **kwargs)


def install(pool: Any) -> None:
    connection = getattr(pool, "AsyncConnection", None) or pool.Connection
    guard(connection, "command", _acommand if is_async(connection.command) else _command)
    check_first(connection, "send_message", _check_message)
    opens_connections(pool.Pool, "connect")


def install_old(pymongo: Any) -> None:
    """Before 4.9 there was one pool, and no `synchronous` package."""
    if pymongo.version_tuple < (4, 9):
        install(pymongo.pool)
