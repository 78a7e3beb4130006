"""asyncpg."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Sequence
from typing import Any

from dryrun.safety.guards._postgres import Session, Status, with_values
from dryrun.safety.guards._postgres_functions import ValueQuery
from dryrun.safety.guards._rules import (
    afollow,
    check_first,
    guard,
    is_private,
    opens_connections,
    url_of,
)

_sessions: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()
_failed: weakref.WeakSet[Any] = weakref.WeakSet()  # asyncpg does not say that a transaction has


def _session(connection: Any) -> Session | None:
    if connection.is_closed():
        return None
    if (session := _sessions.get(connection)) is None:
        held, address = weakref.ref(connection), connection._addr

        def status() -> Status:
            alive: Any = held()
            if not alive.is_in_transaction():
                return "idle"
            return "failed" if alive in _failed else "open"

        if isinstance(address, str):  # a Unix socket, whose name ends in the port
            address = address, address.rpartition(".")[2]
        url = url_of("postgresql", address[0], address[1], connection._params.database)
        session = _sessions[connection] = Session(url, status)
    return None if is_private(session.url) else session


async def _value(connection: Any, text: str) -> str:
    """By COPY, since a fetch would prepare a statement, which a pooler may not allow."""
    received = bytearray()

    async def sink(data: bytes) -> None:
        received.extend(data)

    await connection._protocol.copy_out(f"COPY ({text}) TO STDOUT", sink, None)
    return received.decode()


@contextlib.asynccontextmanager
async def _read_only(
    connection: Any, sql: str, values: Sequence[Any] = ()
) -> AsyncIterator[str | None]:
    if (session := _session(connection)) is None:
        yield None
        return

    async def query(text: str) -> bool | str:
        if isinstance(text, ValueQuery):
            return await _value(connection, text)
        status = await connection._protocol.query(text, None)
        _failed.discard(connection)
        return bool(status == "SELECT 1")

    try:
        yield await afollow(session.before(sql, inline=lambda: with_values(sql, values)), query)
        _failed.discard(connection)
    except BaseException as error:
        if getattr(error, "severity", None):  # the server's, unlike a bad argument
            _failed.add(connection)
        session.refused(getattr(error, "sqlstate", None))
        raise
    finally:
        if not connection.is_closed():
            await afollow(session.after(), query)


async def _execute(original: Any, connection: Any, query: str, *args: Any, **options: Any) -> Any:
    if args:  # it goes on to `_execute`
        return await original(connection, query, *args, **options)
    async with _read_only(connection, query) as other:
        return await original(connection, other or query, **options)


async def _fetch(
    original: Any, connection: Any, query: str, args: Any, *rest: Any, **options: Any
) -> Any:
    async with _read_only(connection, query, args) as other:
        return await original(connection, other or query, () if other else args, *rest, **options)


async def _with_text(original: Any, connection: Any, query: str, *rest: Any, **options: Any) -> Any:
    async with _read_only(connection, query) as other:
        return await original(connection, other or query, *rest, **options)


async def _prepare(original: Any, connection: Any, query: str, *rest: Any, **options: Any) -> Any:
    """It runs nothing, but it resolves names, and so needs the agent's settings."""
    if connection.is_in_transaction() and query.lstrip().lower().startswith("set transaction"):
        return await original(connection, query, *rest, **options)
    async with _read_only(connection, "SELECT"):
        return await original(connection, query, *rest, **options)


async def _run_prepared(original: Any, statement: Any, args: Any, limit: Any, timeout: Any) -> Any:
    connection = statement._connection
    async with _read_only(connection, statement._state.query, args) as other:
        if other is None:
            return await original(statement, args, limit, timeout)
        statement._last_status = (await connection._protocol.query(other, timeout)).encode()
        return []


async def _run_bound(original: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A cursor, or a prepared statement with many rows of values."""
    async with _read_only(owner._connection, owner._state.query) as other:
        if other and (session := _session(owner._connection)):
            session.stop("a statement that is no query, in a cursor or executemany()")
        return await original(owner, *args, **kwargs)


def _refuse_copy(connection: Any, table_name: str, **_: Any) -> None:
    if session := _session(connection):
        session.stop(f"copy {table_name} from stdin")


def install(asyncpg: Any) -> None:
    connection, statement = asyncpg.Connection, asyncpg.prepared_stmt.PreparedStatement
    guard(connection, "execute", _execute)
    guard(connection, "_execute", _fetch)
    guard(connection, "_executemany", _with_text)
    guard(connection, "_copy_out", _with_text)
    guard(connection, "_prepare", _prepare)
    for name in ("copy_to_table", "copy_records_to_table"):
        check_first(connection, name, _refuse_copy)
    guard(statement, "_PreparedStatement__bind_execute", _run_prepared)
    for name in {"executemany", "fetchmany"} & vars(statement).keys():
        guard(statement, name, _run_bound)
    for name in ("_bind", "_bind_exec", "_exec"):
        guard(asyncpg.cursor.BaseCursor, name, _run_bound)
    for name in ("_connect", "_cancel"):
        opens_connections(asyncpg.connect_utils, name)
