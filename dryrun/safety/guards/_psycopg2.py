"""psycopg2, whose classes are written in C. Every cursor class and `extras` end up here."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from dryrun.safety.guards._postgres import LIBPQ_STATUS, READ_ONLY, Session
from dryrun.safety.guards._postgres_functions import ValueQuery
from dryrun.safety.guards._postgres_statements import classify
from dryrun.safety.guards._rules import (
    check_first,
    follow,
    guard,
    guard_assignment,
    is_private,
    opens_connections,
    url_of,
)

_CHARACTERISTICS = ("isolation_level", "readonly", "deferrable")
_sessions: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()
_own_cursors: weakref.WeakSet[Any] = weakref.WeakSet()


def _extensions() -> Any:
    return sys.modules["psycopg2.extensions"]


def _session(connection: Any) -> Session | None:
    if connection.closed:
        return None
    if (session := _sessions.get(connection)) is None:
        info, held = connection.info, weakref.proxy(connection)
        url = url_of("postgresql", info.host, info.port, info.dbname)
        session = Session(url, lambda: LIBPQ_STATUS[held.get_transaction_status()])
        session = _sessions.setdefault(connection, session)
    return None if is_private(session.url) else session


def _text(cursor: Any, query: Any, values: Any = None) -> str:
    merged = _extensions().cursor.mogrify(cursor, query, values)
    return str(merged.decode(_extensions().encodings[cursor.connection.encoding]))


def _query(connection: Any, text: str) -> Any:
    with _extensions().cursor(connection) as cursor:
        _own_cursors.add(cursor)
        cursor.execute(text)
        return cursor.fetchone()[0] if isinstance(text, ValueQuery) else cursor.rowcount


@contextlib.contextmanager
def _read_only(session: Session, connection: Any, sql: str) -> Iterator[str | None]:
    query = functools.partial(_query, connection)
    with session.lock:
        begins = not connection.autocommit and connection.status == _extensions().STATUS_READY
        try:
            yield follow(session.before(sql, begins_itself=begins), query)
        except Exception as error:
            session.refused(getattr(error, "pgcode", None))
            raise
        finally:
            if not connection.closed:
                follow(session.after(), query)


def _execute(original: Any, cursor: Any, query: Any, vars: Any = None) -> Any:
    connection = cursor.connection
    if cursor in _own_cursors or not query or (session := _session(connection)) is None:
        return original(cursor, query, vars)
    sql = _text(cursor, query, vars)
    if connection.async_:
        return original(cursor, _for_aiopg(session, sql))
    if cursor.name:
        sql = f"DECLARE c CURSOR {'WITH' if cursor.withhold else 'WITHOUT'} HOLD FOR {sql}"
    with _read_only(session, connection, sql) as other:
        if other and cursor.name:
            session.stop("several statements in a named cursor")
        return original(cursor, other) if other else original(cursor, query, vars)


def _for_aiopg(session: Session, sql: str) -> str:
    """No query of the guard's can be waited for, but one message is one transaction."""
    found = classify(sql)
    if len(found) == 1 and found[0].kind in ("begin", "commit", "rollback"):
        return "BEGIN READ ONLY" if found[0].kind == "begin" else "ROLLBACK"
    for each in found:
        if each.kind != "read":
            session.stop(each.statement.summary)
    return (
        sql
        if sql.lstrip().lower().startswith("rollback") and not found[1:]
        else f"{READ_ONLY}; {sql}"
    )


def _executemany(original: Any, cursor: Any, query: Any, vars_list: Any) -> Any:
    if _session(cursor.connection) is None:
        return original(cursor, query, vars_list)
    for values in vars_list:
        _extensions().cursor.execute(cursor, query, values)
    return None


def _running(sql_of: Any) -> Any:
    """For a method that makes its own statement, which is like `sql_of(its arguments)`."""

    def around(original: Any, cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (session := _session(cursor.connection)) is None:
            return original(cursor, *args, **kwargs)
        with _read_only(session, cursor.connection, sql_of(cursor, *args, **kwargs)) as other:
            if other:
                session.stop(f"a statement that is no query, in {original.__name__}()")
            return original(cursor, *args, **kwargs)

    return around


def _call_of(cursor: Any, name: str, values: Any = None) -> str:
    named = isinstance(values, dict)
    marks = (f'"{each}" := %({each})s' if named else "%s" for each in values or ())
    return _text(cursor, f"SELECT {name}({', '.join(marks)})", values or None)


def _end(original: Any, connection: Any) -> Any:
    if (session := _session(connection)) is None:
        return original(connection)
    with session.lock:
        if original.__name__ == "rollback":
            return original(connection)
        session.ending(commit=True)
        return _extensions().connection.rollback(connection)


def _cursor(
    original: Any,
    connection: Any,
    name: Any = None,
    cursor_factory: Any = None,
    withhold: Any = False,
    scrollable: Any = None,
) -> Any:
    """The server holds a cursor only through a commit. One without a name holds its own rows."""
    if name and withhold and _session(connection):
        return original(connection, None, cursor_factory)
    return original(connection, name, cursor_factory, withhold, scrollable)


def _characterise(original: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In autocommit mode the driver sends SET by itself, so that needs a transaction to undo it."""
    session = _session(connection) if connection.autocommit and not connection.async_ else None
    if session is None or LIBPQ_STATUS[connection.get_transaction_status()] != "idle":
        return original(connection, *args, **kwargs)
    driver = _extensions().connection
    with session.lock, contextlib.ExitStack() as afterwards:
        _query(connection, "BEGIN")
        if connection.status != _extensions().STATUS_READY:
            # Inside `with connection`, the driver sees that BEGIN, and would refuse the change.
            driver.__exit__(connection, None, None, None)
            afterwards.callback(driver.__enter__, connection)
            _query(connection, "BEGIN")
        try:
            return original(connection, *args, **kwargs)
        finally:
            _query(connection, "ROLLBACK")
            driver.rollback(connection)  # if autocommit is now off, that query began another


def _set_session(original: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    names = (*_CHARACTERISTICS, "autocommit")
    if (dict(zip(names, args, strict=False)) | kwargs).get("autocommit"):
        original(connection, autocommit=True)  # by itself, this sends nothing
    return _characterise(original, connection, *args, **kwargs)


def _set_autocommit(original: Any, connection: Any, value: Any) -> Any:
    """Frameworks switch it for each transaction, which sends nothing unless more has been set."""
    if value or all(getattr(connection, name) is None for name in _CHARACTERISTICS):
        return original(connection, value)
    return _characterise(original, connection, value)


def _reset(original: Any, connection: Any) -> None:
    """The driver would send DISCARD ALL by itself, and the settings kept here would outlast it."""
    if connection.async_ or (session := _session(connection)) is None:
        original(connection)
        return
    driver = _extensions().connection  # since a subclass's own methods would not run either
    with session.lock:
        driver.rollback(connection)
        connection.autocommit = True
        with _extensions().cursor(connection) as cursor:
            cursor.execute("DISCARD ALL")
        driver.set_session(connection, "DEFAULT", "DEFAULT", "DEFAULT", False)


def _refuse(what: str) -> Any:
    def check(owner: Any, *_: Any, **__: Any) -> None:
        if session := _session(getattr(owner, "connection", owner)):
            session.stop(what)

    return check


def _large_object(connection: Any, oid: int = 0, mode: Any = None, *_: Any, **__: Any) -> None:
    if not oid or "w" in (mode or ""):
        _refuse("lobject")(connection)


def install(psycopg2: Any) -> None:
    connection, cursor = _extensions().connection, _extensions().cursor
    guard(cursor, "execute", _execute)
    guard(cursor, "executemany", _executemany)
    guard(cursor, "callproc", _running(_call_of))
    guard(cursor, "copy_to", _running(lambda *_, **__: "COPY t TO STDOUT"))
    guard(cursor, "copy_expert", _running(lambda cursor, sql, *_, **__: _text(cursor, sql)))
    check_first(cursor, "copy_from", _refuse("copy from stdin"))
    for name in ("commit", "rollback"):
        guard(connection, name, _end)
    guard(connection, "cursor", _cursor)
    guard(connection, "reset", _reset)
    guard(connection, "set_session", _set_session)
    guard(connection, "set_isolation_level", _characterise)
    guard_assignment(connection, "autocommit", _set_autocommit)
    for name in _CHARACTERISTICS:
        guard_assignment(connection, name, _characterise)
    check_first(connection, "lobject", _large_object)
    for name in ("tpc_begin", "tpc_commit", "tpc_rollback"):
        check_first(connection, name, _refuse(name))
    opens_connections(psycopg2, "_connect", native=True)
    opens_connections(connection, "cancel", native=True)
