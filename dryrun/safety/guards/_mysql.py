"""MySQL and MariaDB: PyMySQL, mysqlclient, mysql-connector, aiomysql and asyncmy.

The session is made read-only, and not each transaction, because a stored procedure may commit
and begin another. Statements that the server would still run are stopped before they are sent.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from dryrun.safety.guards._mysql_routines import StoredRoutines
from dryrun.safety.guards._rules import (
    Steps,
    afollow,
    check_first,
    follow,
    guard,
    is_async,
    is_private,
    opens_connections,
    stop,
    url_of,
)
from dryrun.safety.guards._sql import MYSQL, Statement, literal, statements
from dryrun.safety.tripwire import permitted

_READ_ONLY = "SET SESSION TRANSACTION READ ONLY"
_NOTHING = "DO 0"
_REFUSED_WRITE, _REFUSAL = 1792, "in a READ ONLY transaction"
_READS = re.compile(
    r"(select|with|values|table|show|describe|desc|explain|use|call|do|help|set|\(|begin"
    r"|start transaction|commit|rollback|savepoint|release savepoint|unlock tables) "
)
_WRITES = re.compile(
    r"\binto (outfile|dumpfile) |\b(get_lock|sys_exec|sys_eval) \("
    r"|\bfor (update|share) |\block in share mode "
    r"|\A(start|set) .*\b(read write|tx_read_only|transaction_read_only) "
    r"|\Aset (password|default role|statement|resource group) "
    r"|\Aset (.*[,@] )?(global|persist|persist_only) |\Abegin (?!work |\Z)"
)
_NAME = r"(?:(`[^`]+`|[\w$]+)\.)?(`[^`]+`|[\w$]+)"


def _url(connection: Any) -> str:
    def first(*names: str) -> Any:
        return next(filter(None, (getattr(connection, name, None) for name in names)), None)

    return url_of(
        "mysql", first("_host", "host"), first("_port", "port"), first("_database", "_db", "db")
    )


def _probe(statement: Statement) -> str | None:
    """A query that finds a row if the statement would change nothing."""

    def match(pattern: str) -> re.Match[str] | None:
        return re.match(pattern, statement.spaced, re.IGNORECASE)

    def name(text: str | None) -> str:
        return literal(text.strip("`").replace("\\", "\\\\")) if text else "DATABASE()"

    def table(schema: str | None, table: str) -> str:
        return f"WHERE table_schema = {name(schema)} AND table_name = {name(table)}"

    select = "SELECT 1 FROM information_schema"
    if found := match(rf"create table if not exists {_NAME} (?!.*\bselect )"):
        return f"{select}.tables {table(found[1], found[2])}"
    if found := match(rf"create (?:database|schema) if not exists {_NAME} "):
        return f"{select}.schemata WHERE schema_name = {name(found[2])}"
    if found := match(rf"create (?:unique )?index if not exists {_NAME} on {_NAME} "):
        return f"{select}.statistics {table(found[3], found[4])} AND index_name = {name(found[2])}"
    return None


def _before(connection: Any, sql: Any) -> Steps[str | None]:
    """What to send in place of `sql`, if anything."""
    text = sql if isinstance(sql, str) else bytes(sql).decode(errors="surrogateescape")
    found, url = list(statements(text, MYSQL)), _url(connection)
    connection._dryrun_last = found[0].summary if found else ""
    if is_private(url):
        _check_private(url, found)
        return None
    if not getattr(connection, "_dryrun_read_only", False):
        yield _READ_ONLY
        connection._dryrun_routines = StoredRoutines()
        yield from connection._dryrun_routines.load_names()
        yield "ROLLBACK"  # a transaction that is open already would stay read-write
        connection._dryrun_read_only = True
    needed = []
    for statement in found:
        if _READS.match(statement.outline) and not _WRITES.search(statement.outline):
            if cause := (yield from connection._dryrun_routines.write_in(statement)):
                stop("mysql", url, f"{statement.summary}: {cause}")
            needed.append(statement.text)
        elif not ((probe := _probe(statement)) and (yield probe)):
            stop("mysql", url, statement.summary)
    return None if len(needed) == len(found) else "; ".join(needed) or _NOTHING


def _check_private(url: str, found: list[Statement]) -> None:
    for statement in found:
        if statement.outline.startswith("use "):
            _check_database(url, statement.tokens[-1].strip("`"))


def _check_database(url: str, database: str) -> None:
    server = "/".join(url.split("/")[:3])
    if is_private(url) and not is_private(f"{server}/{database}"):
        stop("mysql", f"{server}/{database}", "use")


@contextlib.contextmanager
def _refusals(connection: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        codes = (getattr(error, "errno", None), *error.args[:1])
        if _REFUSED_WRITE in codes or _REFUSAL in str(error):
            stop("mysql", _url(connection), connection._dryrun_last)
        raise


def _guard_queries(owner: Any, name: str, own_query: Any) -> None:
    """`own_query(connection, text)` runs a query of the guard's, and returns its rows."""

    def like(sql: Any, other: str | None) -> Any:
        return sql if other is None else other if isinstance(sql, str) else other.encode()

    def sql_first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        names = ("sql", "query", "statement", "statements")
        return args or tuple(kwargs.pop(each) for each in names if each in kwargs)

    def plain(original: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        sql, *rest = sql_first(args, kwargs)
        if not isinstance(sql, _Own):
            sql = like(
                sql, follow(_before(connection, sql), lambda q: own_query(connection, _Own(q)))
            )
        with _refusals(connection):
            return original(connection, str(sql) if isinstance(sql, _Own) else sql, *rest, **kwargs)

    async def awaited(original: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        sql, *rest = sql_first(args, kwargs)
        if not isinstance(sql, _Own):
            steps = _before(connection, sql)
            sql = like(sql, await afollow(steps, lambda text: own_query(connection, _Own(text))))
        with _refusals(connection):
            return await original(
                connection, str(sql) if isinstance(sql, _Own) else sql, *rest, **kwargs
            )

    guard(owner, name, awaited if is_async(getattr(owner, name)) else plain)


class _Own(str):
    """A query of the guard's, which is not checked."""


def _new_session(connection: Any, *_: Any, **__: Any) -> None:
    connection._dryrun_read_only = False


def _refuse_kill(connection: Any, *_: Any, **__: Any) -> None:
    stop("mysql", _url(connection), "kill")


def _guard_rest(owner: Any, connects: str, *, native: bool = False) -> None:
    opens_connections(owner, connects, native=native)
    for name in (connects, "cmd_reset_connection", "cmd_change_user", "change_user"):
        if hasattr(owner, name):
            check_first(owner, name, _new_session)
    for name in ("kill", "shutdown", "cmd_process_kill", "cmd_shutdown", "cmd_refresh"):
        # mysql-connector's `shutdown` only closes its socket.
        if hasattr(owner, name) and not (name == "shutdown" and hasattr(owner, "cmd_query")):
            check_first(owner, name, _refuse_kill)
    for name in ("select_db", "cmd_init_db"):
        if hasattr(owner, name):
            check_first(owner, name, lambda c, db: _check_database(_url(c), db))


def install_pymysql(module: Any) -> None:
    """For aiomysql and asyncmy too, which began as copies of PyMySQL."""

    def query(connection: Any, text: str) -> Any:
        connection.query(text)
        return connection._result.rows

    async def awaited_query(connection: Any, text: str) -> Any:
        await connection.query(text)
        return connection._result.rows

    owner = module.Connection
    for name in {"query", "prepare"} & vars(owner).keys():
        _guard_queries(owner, name, awaited_query if is_async(owner.query) else query)
    guard(owner, "begin", lambda _, connection: connection.query("BEGIN"))
    _guard_rest(owner, "_connect" if "_connect" in vars(owner) else "connect")


def install_asyncmy(module: Any) -> None:
    """Compiled, it has no frames, by which its sends would be known as a guarded client's."""

    async def sending(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with permitted():
            return await original(*args, **kwargs)

    for name in ("connect", "_execute_command", "ensure_closed"):
        guard(module.Connection, name, sending)
    install_pymysql(module)


def install_mysqlclient(module: Any) -> None:
    def query(connection: Any, text: str) -> Any:
        connection.query(text)
        result = connection.store_result()
        return result and result.fetch_row(0)

    def ping(connection: Any, reconnect: bool = False) -> None:
        if reconnect:  # which the C library does unseen
            _new_session(connection)

    _guard_queries(module.Connection, "query", query)
    check_first(module.Connection, "ping", ping)
    _guard_rest(module.Connection, "__init__", native=True)


def install_connector_utilities(module: Any) -> None:
    """It asks `lsb_release` about the machine as it connects."""

    def harmless(original: Any) -> Any:
        with permitted():
            return original()

    if hasattr(module, "linux_distribution"):
        guard(module, "linux_distribution", harmless)


def install_connector(module: Any) -> None:
    def query(connection: Any, text: str) -> Any:
        connection.cmd_query(text)
        return connection.unread_result and connection.get_rows()[0]

    async def awaited_query(connection: Any, text: str) -> Any:
        await connection.cmd_query(text)
        return connection.unread_result and (await connection.get_rows())[0]

    def execute(original: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _refusals(connection):
            return original(connection, *args, **kwargs)

    native = hasattr(module, "CMySQLConnection")
    owner = module.CMySQLConnection if native else module.MySQLConnection
    awaits = is_async(owner.cmd_query)
    for name in ("cmd_query", "cmd_stmt_prepare"):
        _guard_queries(owner, name, awaited_query if awaits else query)
    guard(owner, "cmd_stmt_execute", execute)
    if "cmd_query_iter" in vars(owner):
        check_first(
            owner, "cmd_query_iter", lambda c, *_, **__: stop("mysql", _url(c), "cmd_query_iter")
        )
    _guard_rest(owner, "connect" if awaits else "_open_connection", native=native)
