"""psycopg 3. Its sync and async classes share the generators that are patched here."""

import contextlib
import os
import sys
import weakref
from collections.abc import Generator
from typing import Any

from dryrun.runtime._errors import SideEffectBlocked
from dryrun.safety.guards._postgres import LIBPQ_STATUS, Session, with_values
from dryrun.safety.guards._postgres_functions import ValueQuery
from dryrun.safety.guards._rules import Steps, guard, is_private, opens_connections, patcher, url_of
from dryrun.safety.wall import opening

Waits = Generator[Any, Any, Any]  # yields what the socket must be ready for

_sessions: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()
_given: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # query and values
_own_queries: weakref.WeakSet[Any] = weakref.WeakSet()
_holding: weakref.WeakSet[Any] = weakref.WeakSet()  # cursors WITH HOLD, which have all their rows


def _session(connection: Any) -> Session | None:
    if connection.closed:
        return None
    if (session := _sessions.get(connection)) is None:
        pgconn = connection.pgconn
        url = url_of("postgresql", pgconn.host, pgconn.port.decode(), pgconn.db)
        session = Session(url, lambda: LIBPQ_STATUS[pgconn.transaction_status])
        _sessions[connection] = session
    return None if is_private(session.url) else session


def _synced(connection: Any) -> Waits:
    """A pipeline hides the transaction's state and its errors, so each statement is waited for."""
    if connection._pipeline and connection._pipeline.result_queue:
        yield from connection._pipeline._sync_gen()


def _query(connection: Any, text: str) -> Waits:
    """The number of rows, or a value. Not by the agent's class of cursor, or its factories."""
    _own_queries.add(connection)
    try:
        if connection._pipeline and (isinstance(text, ValueQuery) or text.startswith("SELECT 1")):
            cursor = sys.modules["psycopg"].Cursor(connection)
            yield from cursor._maybe_prepare_gen(_converted(cursor, text), prepare=False)
            yield from _synced(connection)
            result = cursor.pgresult
        else:
            result = yield from connection._exec_command(text)
            yield from _synced(connection)
        if isinstance(text, ValueQuery):
            return bytes(result.get_value(0, 0)).decode()
        return result and result.ntuples
    finally:
        _own_queries.discard(connection)


def _converted(cursor: Any, text: str) -> Any:
    cursor._tx = sys.modules["psycopg"].adapt.Transformer(cursor)
    return cursor._convert_query(text)


def _follow(connection: Any, steps: Steps[Any]) -> Waits:
    yield from _synced(connection)
    answer = None
    while True:
        try:
            text = steps.send(answer)
        except StopIteration as end:
            return end.value
        answer = yield from _query(connection, text)


def _guarding(connection: Any) -> Session | None:
    return None if connection in _own_queries else _session(connection)


def _text(connection: Any, query: Any) -> str:
    if hasattr(query, "as_string"):
        return str(query.as_string(connection))
    return query if isinstance(query, str) else bytes(query).decode(connection.info.encoding)


def _command(original: Any, connection: Any, command: Any, *args: Any, **kwargs: Any) -> Waits:
    if session := _guarding(connection):
        command = (
            yield from _follow(connection, session.before(_text(connection, command)))
        ) or command
    return (yield from original(connection, command, *args, **kwargs))


def _convert(original: Any, cursor: Any, query: Any, params: Any = None) -> Any:
    _given[cursor] = query, params
    return original(cursor, query, params)


def _statement(original: Any, cursor: Any, query: Any, **options: Any) -> Waits:
    connection = cursor.connection
    if (session := _guarding(connection)) is None:
        return (yield from original(cursor, query, **options))

    def inline() -> str:
        if any(base.__name__ == "RawCursorMixin" for base in type(cursor).__mro__):
            return with_values(text, _given[cursor][1] or ())
        return str(sys.modules["psycopg"].ClientCursor(connection).mogrify(*_given[cursor]))

    text = _text(connection, query.query)
    if other := (yield from _follow(connection, session.before(text, inline=inline))):
        query, options = cursor._convert_query(other), options | {"prepare": False}
    results = yield from original(cursor, query, **options)
    yield from _synced(connection)
    return results


def _streamed(original: Any, cursor: Any, query: Any, *args: Any, **kwargs: Any) -> Waits:
    """`stream`, `copy` and a server-side cursor, which do not pass `_maybe_prepare_gen`."""
    connection = cursor.connection
    if (session := _guarding(connection)) and not cursor.closed:
        whole = query
        if original.__name__ == "_declare_gen":
            whole = cursor._make_declare_statement(query)
        if not hasattr(whole, "as_string") and not isinstance(whole, str | bytes):
            whole = sys.modules["psycopg"].sql.as_string(whole, connection)  # a template string
        yield from connection._start_query()
        if (yield from _follow(connection, session.before(_text(connection, whole)))):
            session.stop("a statement that is no query, in stream(), copy() or a named cursor")
    return (yield from original(cursor, query, *args, **kwargs))


def _declare(original: Any, cursor: Any, /, *args: Any, **kwargs: Any) -> Waits:
    """The server holds a cursor only through a commit, so the rows of one WITH HOLD come here."""
    connection = cursor.connection
    if not (cursor.withhold and _guarding(connection)):
        return (yield from _streamed(original, cursor, *args, **kwargs))
    _holding.discard(cursor)
    cursor._withhold = cursor._described = False
    try:
        yield from _streamed(original, cursor, *args, **kwargs)
        name = sys.modules["psycopg"].sql.Identifier(cursor.name).as_string(connection)
        rows = yield from connection._exec_command(f"FETCH ALL FROM {name}", cursor._format)
        yield from cursor._close_gen()
    finally:
        cursor._withhold = True
    cursor.pgresult = rows
    cursor._tx.set_pgresult(rows, set_loaders=False)
    _holding.add(cursor)


def _fetch(original: Any, cursor: Any, most: int | None) -> Waits:
    if cursor not in _holding or cursor.closed:
        return (yield from original(cursor, most))
    total = cursor.pgresult.ntuples
    start = min(max(cursor._pos, 0), total)
    end = total if most is None else min(start + most, total)
    return cursor._tx.load_rows(start, end, cursor._make_row)


def _unless_holding(original: Any, cursor: Any, /, *args: Any) -> Waits:
    """The server has nothing to move or to close, and the cursor counts its own position."""
    if cursor not in _holding:
        yield from original(cursor, *args)


def _then_tidy(connection: Any, waits: Waits) -> Waits:
    """A stopped write is returned, since psycopg would take any OSError for a lost connection."""
    if (session := _session(connection)) is None:
        return (yield from waits)
    try:
        try:
            result = yield from waits
        except Exception as error:
            with contextlib.suppress(Exception):  # the connection may be lost
                yield from _follow(connection, session.after())
            session.refused(getattr(error, "sqlstate", None))
            raise
    except SideEffectBlocked as stopped:
        return stopped
    if session.is_own_transaction:
        yield from _follow(connection, session.after())
    return result


def _raised(result: Any) -> Any:
    if isinstance(result, SideEffectBlocked):
        raise result
    return result


def _wait(original: Any, connection: Any, waits: Waits, *args: Any, **kwargs: Any) -> Any:
    return _raised(original(connection, _then_tidy(connection, waits), *args, **kwargs))


async def _await(original: Any, connection: Any, waits: Waits, *args: Any, **kwargs: Any) -> Any:
    return _raised(await original(connection, _then_tidy(connection, waits), *args, **kwargs))


async def _connect(original: Any, cls: Any, conninfo: str, **options: Any) -> Any:
    """Other tasks run on this thread meanwhile, so the wall opens for the one port alone."""
    given = sys.modules["psycopg"].conninfo.conninfo_to_dict(conninfo)
    ports = str(given.get("port") or os.environ.get("PGPORT") or 5432)
    host = str(given.get("host") or os.environ.get("PGHOST") or "/")
    has_one = ports.isdecimal() and not host.startswith("/")
    with opening(native=True, port=int(ports) if has_one else None):
        return await original(cls, conninfo, **options)


def _connecting(original: Any, /, *args: Any, **kwargs: Any) -> Waits:
    """libpq may connect at any step."""
    steps, ready = original(*args, **kwargs), None
    while True:
        try:
            with opening(native=True):
                wait = steps.send(ready)
        except StopIteration as end:
            return end.value
        ready = yield wait


def _defining(cls: type, name: str) -> type:
    """Which base has a method differs from version to version."""
    return next((base for base in cls.__mro__ if name in vars(base)), cls)


def install(psycopg: Any) -> None:
    connection = psycopg.BaseConnection
    guard(connection, "_exec_command", _command)
    for name, around in (
        ("_convert_query", _convert),
        ("_maybe_prepare_gen", _statement),
        ("_stream_send_gen", _streamed),
        ("_start_copy_gen", _streamed),
    ):
        guard(_defining(psycopg.Cursor, name), name, around)
    named = _defining(psycopg.ServerCursor, "_declare_gen")
    guard(named, "_declare_gen", _declare)
    guard(named, "_fetch_gen", _fetch)
    for name in ("_scroll_gen", "_close_gen"):
        guard(named, name, _unless_holding)
    guard(psycopg.Connection, "wait", _wait)
    guard(psycopg.AsyncConnection, "wait", _await)
    # Not `connect` itself, which the agent may have imported by name already.
    if hasattr(psycopg.Connection, "_connect_attempt"):
        opens_connections(psycopg.Connection, "_connect_attempt", native=True)
        patcher.patch(psycopg.AsyncConnection, "_connect_attempt", _connect)
    else:
        patcher.patch(connection, "_connect_gen", _connecting)
    for name in {"cancel", "_try_cancel"} & vars(connection).keys():
        opens_connections(connection, name, native=True)
    if hasattr(connection, "_cancel_gen"):
        patcher.patch(connection, "_cancel_gen", _connecting)
