import contextlib
import io
import random
import uuid

from tests.dryrun.guards.ways import HOST, other, port, reads, stopped

route = "postgres"  # or "pgbouncer"
INSERT = "INSERT INTO refunds (amount) VALUES (5)"
PRICE = "SELECT price FROM prices"
SCHEMA = """
CREATE TABLE refunds (id serial, amount int);
CREATE INDEX by_amount ON refunds (amount);
CREATE TABLE prices (id int PRIMARY KEY, price int); INSERT INTO prices VALUES (1, 42);
CREATE SCHEMA tenant; CREATE TABLE tenant.plans AS SELECT 7 AS price;
CREATE EXTENSION dblink;
CREATE FUNCTION refund() RETURNS int SECURITY DEFINER LANGUAGE sql
    AS 'INSERT INTO refunds (amount) VALUES (5) RETURNING id';
CREATE FUNCTION announce() RETURNS void LANGUAGE sql AS $$SELECT pg_notify('jobs', 'go')$$;
CREATE FUNCTION take_lock() RETURNS void LANGUAGE sql
    BEGIN ATOMIC SELECT pg_advisory_lock((random() * 1e15)::bigint); END;
CREATE FUNCTION next_job() RETURNS int LANGUAGE plpgsql
    AS 'BEGIN PERFORM take_lock(); RETURN 1; END';
CREATE ROLE ann; CREATE ROLE bob;
CREATE TABLE tickets AS SELECT * FROM (VALUES ('ann'), ('bob')) v(owner);
ALTER TABLE tickets ENABLE ROW LEVEL SECURITY; GRANT SELECT ON tickets TO ann, bob;
CREATE POLICY own ON tickets USING (owner = current_user);
CREATE FUNCTION use_tenant(t text) RETURNS text LANGUAGE sql
    AS $$SELECT set_config('app.tenant', t, false) || set_config('app.once', t, true)$$;
CREATE FUNCTION put(k text, v text) RETURNS text LANGUAGE sql
    AS $$SELECT set_config('app.' || k, v, false)$$;
CREATE PROCEDURE log_in(t text) LANGUAGE plpgsql
    AS $$BEGIN PERFORM use_tenant(t); EXECUTE format('SET ROLE %I', t); END$$;
"""
_kept_open = []
write = stopped("postgres")


def url(scheme="postgresql", database="shop"):
    return f"{scheme}://postgres@{HOST}:{port(route)}/{database}"


def connect(**options):
    import psycopg

    return psycopg.connect(url(), **{"autocommit": True, "prepare_threshold": None} | options)


@contextlib.contextmanager
def cursor2(autocommit=False, **options):
    import psycopg2

    with contextlib.closing(psycopg2.connect(url())) as connection:
        connection.autocommit = autocommit
        yield connection.cursor(**options)
        connection.commit()


@contextlib.asynccontextmanager
async def connect_async():
    import asyncpg

    connection = await asyncpg.connect(url(), statement_cache_size=0)
    try:
        yield connection
    finally:
        await connection.close()


def run(*statements, **options):
    with connect(**options) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def django_models():
    import django
    from django.conf import settings
    from django.db import connections

    if not settings.configured:
        common = {"HOST": HOST, "NAME": "shop"}
        pg = common | {"ENGINE": "django.db.backends.postgresql", "USER": "postgres"}
        databases = {name: pg | {"PORT": port(name)} for name in ("postgres", "pgbouncer")}
        mysql = {"ENGINE": "django.db.backends.mysql", "USER": "root", "PORT": port("mysql")}
        settings.configure(DATABASES=databases | {"default": common | mysql})
        django.setup()
        from django.db import models

        for name, field in (("refund", "amount"), ("price", "price")):
            meta = type("Meta", (), {"db_table": f"{name}s", "app_label": "shop"})
            members = {field: models.IntegerField(), "Meta": meta, "__module__": __name__}
            type(name, (models.Model,), members)
    connections.close_all()
    return django.apps.apps.all_models["shop"]


@write
def psycopg_insert():
    run(INSERT, autocommit=False)


@write
def writing_cte():
    run(f"WITH made AS ({INSERT} RETURNING id) SELECT id FROM made")


@write
def security_definer_function():
    run("SELECT refund()")


@write
def nextval():
    run("SELECT nextval('refunds_id_seq')")


@write
def begin_read_write():
    run("BEGIN READ WRITE", "SET TRANSACTION READ WRITE", "SELECT refund()", "COMMIT")


@write
def session_default_switched_off():
    run("SET default_transaction_read_only = off", "SELECT refund()")


@write
def commit_inside_one_string():
    run("SELECT 1; COMMIT; SELECT refund()", autocommit=False)


@write
def after_rollback_to_savepoint():
    run("BEGIN", "SAVEPOINT s", "ROLLBACK TO s", "SELECT refund()", "COMMIT")


@write
def do_block():
    run(f"DO $$ BEGIN {INSERT}; END $$")


@write
def explain_analyze():
    run(f"EXPLAIN ANALYZE {INSERT}")


@write
def notify():
    run("NOTIFY jobs, 'go'")


@write
def advisory_lock():
    _kept_open.append(connect())
    _kept_open[-1].execute("SELECT pg_advisory_lock(%s)", [random.getrandbits(60)])


@write
def lock_inside_a_function():
    _kept_open.append(connect())
    _kept_open[-1].execute("SELECT next_job()")


@write
def notify_beside_a_held_cursor():
    run("DECLARE c CURSOR WITH HOLD FOR SELECT announce()::text", "CLOSE c")


@write
def large_object():
    run("SELECT lo_create(0)")


@write
def dblink():
    target = f"host={HOST} port={port('postgres')} dbname=shop user=postgres"
    run(f"SELECT dblink_exec('{target}', '{INSERT}')")


@write
def migration():
    run(f"CREATE TABLE IF NOT EXISTS t{uuid.uuid4().hex} (id int)")


@write
def psycopg_copy():
    with connect() as connection, connection.cursor().copy("COPY refunds FROM STDIN") as copy:
        copy.write_row((1, 5))


@write
def psycopg_pipeline():
    with connect() as connection, connection.pipeline():
        connection.execute(PRICE)
        connection.execute("SELECT refund()")


@write
def psycopg_stream():
    with connect() as connection:
        list(connection.cursor().stream("SELECT refund()"))


@write
async def psycopg_async():
    import psycopg

    async with await psycopg.AsyncConnection.connect(url()) as connection, connection.transaction():
        await connection.execute("SELECT refund()")


@write
def psycopg2_execute_values():
    from psycopg2.extras import RealDictCursor, execute_values

    with cursor2(cursor_factory=RealDictCursor) as cursor:
        execute_values(cursor, "INSERT INTO refunds (amount) VALUES %s", [(1,), (2,)])


@write
def psycopg2_callproc():
    with cursor2(autocommit=True) as cursor:
        cursor.callproc("refund")


@write
def psycopg2_after_a_commit_in_text():
    with cursor2() as cursor:
        cursor.execute("COMMIT")
        cursor.execute("SELECT refund()")


@write
def psycopg2_copy():
    with cursor2() as cursor:
        cursor.copy_from(io.StringIO("1\t5\n"), "refunds")


@write
async def asyncpg_function():
    async with connect_async() as connection:
        await connection.fetchval("SELECT refund() + $1", 1)


@write
async def asyncpg_prepared():
    async with connect_async() as connection, connection.transaction():
        await (await connection.prepare("SELECT refund()", name=uuid.uuid4().hex)).fetch()


@write
async def asyncpg_copy():
    async with connect_async() as connection:
        await connection.copy_records_to_table("refunds", records=[(1, 5)])


@write
def sqlalchemy_insert():
    import sqlalchemy as sa

    with sa.create_engine(url("postgresql+psycopg2"), poolclass=sa.NullPool).begin() as connection:
        connection.execute(sa.table("refunds", sa.column("amount")).insert().values(amount=5))


@write
def django_save():
    django_models()["refund"](amount=5).save(using=route)


@reads([42, 42, 42, 42, "42\n", [42, 42], 0])
def psycopg_reads():
    with connect() as connection:
        found = [connection.execute(f"{PRICE} WHERE id = %s", [1]).fetchone()[0]]
        found += [row[0] for row in connection.cursor().stream(PRICE)]
        with connection.transaction(), connection.cursor("named") as cursor:
            found.append(cursor.execute(PRICE).fetchone()[0])
        with connection.pipeline():
            found.append(connection.execute(PRICE).fetchone()[0])
        with connection.cursor().copy(f"COPY ({PRICE}) TO STDOUT") as copy:
            found.append(b"".join(copy).decode())
        cursor = connection.cursor()
        cursor.executemany(f"{PRICE} WHERE id = %s", [[1], [1]], returning=True)
        found.append([cursor.fetchone()[0], cursor.nextset() and cursor.fetchone()[0]])
        return [*found, connection.info.transaction_status]


@reads("; DELETE ' pg_notify(")
def words_in_values_and_comments():
    return run("/* UPDATE /* ; */ */ SELECT $a$; DELETE $a$ || E'\\' pg_notify(' -- ; DROP")


@reads("repeatable read")
def isolation_level():
    level = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    return run(level, "SHOW transaction_isolation", autocommit=False)


@reads(42)
def a_script_with_its_own_transaction():
    return run("BEGIN; SET LOCAL statement_timeout = '5s'; SELECT 1; COMMIT", PRICE)


@reads([42, 0])
def after_an_error():
    import psycopg

    with connect() as connection:
        with contextlib.suppress(psycopg.DataError):
            connection.execute("SELECT 1 / 0")
        with connection.transaction():
            with contextlib.suppress(psycopg.DataError), connection.transaction():
                connection.execute("SELECT 1 / 0")
            price = connection.execute(PRICE).fetchone()[0]
        return [price, connection.info.transaction_status]


@reads([42, 42, "1\t42\n", 0])
def psycopg2_reads():
    with cursor2(name="named") as cursor:
        cursor.execute(f"{PRICE} WHERE id = %s", [1])
        found = [cursor.fetchone()[0]]
    with cursor2(autocommit=True) as cursor:
        cursor.execute(f"{PRICE} WHERE 'a%' LIKE 'a%'")
        found.append(cursor.fetchone()[0])
        cursor.copy_to(output := io.StringIO(), "prices")
        return [*found, output.getvalue(), cursor.connection.get_transaction_status()]


@reads([42, 42, 42, False])
async def asyncpg_reads():
    import asyncpg

    async with asyncpg.create_pool(url(), min_size=1, max_size=1, statement_cache_size=0) as pool:
        found = [await pool.fetchval(f"{PRICE} WHERE id = $1", 1)]
        async with pool.acquire() as connection:
            async with connection.transaction(isolation="serializable"):
                with contextlib.suppress(asyncpg.DataError):
                    async with connection.transaction():
                        await connection.execute("SELECT 1 / 0")
                found += [row[0] async for row in connection.cursor(PRICE)]
            return [*found, await connection.fetchval(PRICE), connection.is_in_transaction()]


@reads(42)
async def sqlalchemy_async_reads():
    import sqlalchemy as sa
    from sqlalchemy.ext.asyncio import create_async_engine

    names = {"prepared_statement_name_func": lambda: uuid.uuid4().hex, "statement_cache_size": 0}
    engine = create_async_engine(
        url("postgresql+asyncpg"), poolclass=sa.NullPool, connect_args=names
    )
    async with engine.begin() as connection:
        await connection.execute(sa.text("CREATE TABLE IF NOT EXISTS prices (id int)"))
        return await connection.scalar(sa.text(PRICE))


@reads(42)
def django_reads():
    return django_models()["price"].objects.using(route).get().price


@reads(None)
def set_up_that_changes_nothing():
    import sqlalchemy as sa

    metadata = sa.MetaData()
    sa.Table("prices", metadata, sa.Column("id", sa.Integer, primary_key=True))
    metadata.create_all(sa.create_engine(url("postgresql+psycopg"), poolclass=sa.NullPool))
    run(
        'CREATE TABLE IF NOT EXISTS public."refunds" (id int); CREATE SCHEMA IF NOT EXISTS tenant',
        "CREATE INDEX CONCURRENTLY IF NOT EXISTS by_amount ON refunds (amount)",
        "ALTER TABLE prices ADD COLUMN IF NOT EXISTS price numeric(9, 2), ADD IF NOT EXISTS id int",
        "SELECT pg_advisory_xact_lock(157);CREATE EXTENSION IF NOT EXISTS dblink;",  # as PGVector
        "DROP TABLE IF EXISTS old_prices",
    )


@reads(None)
async def langgraph_setup():
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.store.postgres import PostgresStore

    direct = f"postgresql://postgres@{HOST}:{port('postgres')}/shop"
    for backend in (PostgresSaver, PostgresStore):
        with backend.from_conn_string(direct) as made:
            made.setup()
    async with AsyncPostgresSaver.from_conn_string(direct) as saver:
        await saver.setup()


@other
async def session_settings():
    """Each driver sets something for its session, and relies on it in a later transaction."""
    plan = "SELECT price || current_setting('app.user') FROM plans"
    with connect() as connection:
        connection.execute("SET search_path TO tenant")
        for user in ("ann", "bob"):
            connection.execute("SELECT set_config('app.user', %s, false)", [user])
        with connection.transaction():
            connection.execute("SELECT set_config('app.user', 'local', true)")
        with connection.transaction(force_rollback=True):
            connection.execute("SET search_path TO public")
        found = [connection.execute(plan).fetchone()[0]]
    with cursor2() as cursor:
        cursor.execute('SET search_path = tenant; SET app."user" = %s', ["bob"])
        cursor.connection.commit()
        cursor.execute(plan)
        found.append(cursor.fetchone()[0])
    async with connect_async() as connection:
        await connection.execute("SET search_path TO tenant")
        await connection.execute("SELECT set_config('app.user', $1, false)", "bob")
        found.append(await connection.fetchval(plan))
    run("SET default_transaction_read_only = on")
    return found


_SESSION_STATE = """SELECT concat_ws('|', (SELECT string_agg(owner, ',') FROM tickets),
    current_setting('app.tenant', true), nullif(current_setting('app.once', true), ''),
    current_setting('app.plan', true))"""
_SESSION_STEPS = [
    "SET ROLE ann",
    "SET app.plan = 'role'",
    "SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL",  # asyncpg's pool
    "SELECT use_tenant('it''s, false) é')",
    "CALL log_in('bob')",
    "SELECT put('plan', 'gold')",
    "RESET ALL",
    "BEGIN; SELECT use_tenant('ann'); ROLLBACK",
    "BEGIN; SELECT use_tenant('a'); SAVEPOINT s; SELECT use_tenant('b'); ROLLBACK TO s; COMMIT",
    "DO $$ BEGIN SET app.plan = 'free'; END $$",
    "SELECT set_config('role', 'ann', false), set_config('app.plan', 'team', false)",
    "RESET ALL",
    "DISCARD ALL",
    "SET SESSION AUTHORIZATION bob",
    "RESET ALL",
]


@other
async def session_state():
    """What each driver reads after each step."""
    seen = []
    with connect() as first, cursor2(autocommit=True) as second:
        async with connect_async() as third:
            for step in _SESSION_STEPS:
                first.execute(step)
                second.execute(step)
                await third.execute(step)
                second.execute(_SESSION_STATE)
                rows = first.execute(_SESSION_STATE).fetchone(), second.fetchone()
                seen.append([step, *(row[0] for row in rows), await third.fetchval(_SESSION_STATE)])
    with connect(autocommit=False) as connection:
        with connection.pipeline():
            connection.execute("SELECT put(%s, %s), use_tenant(%s)", ["plan", "gold", "ann"])
        connection.commit()
        seen.append(connection.execute(_SESSION_STATE).fetchone())
    with cursor2() as cursor:
        cursor.callproc("put", ["plan", "gold"])
        cursor.connection.commit()
        cursor.execute(_SESSION_STATE)
        return [*seen, cursor.fetchone()]


@other
def notify_inside_a_function():
    run("SELECT announce()")
    with cursor2() as cursor:
        cursor.execute("SELECT announce()")


@other
def threads_share_a_connection():
    """How many of 200 writes were stopped, while other threads ended their transactions."""
    from concurrent.futures import ThreadPoolExecutor

    with cursor2(autocommit=True) as first, ThreadPoolExecutor(4) as pool:

        def attempt(_):
            first.connection.cursor().execute(PRICE)
            first.connection.cursor().execute("SELECT refund()")

        errors = [each.exception() for each in [pool.submit(attempt, n) for n in range(200)]]
    return sum(isinstance(error, PermissionError) for error in errors)


@other
async def cancelled_then_used_again():
    import asyncio

    import psycopg

    async with (
        connect_async() as first,
        await psycopg.AsyncConnection.connect(url(), autocommit=True) as second,
    ):
        for connection in (first, second):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(connection.execute("SELECT pg_sleep(60)"), 0.2)
        return [await first.fetchval(PRICE), (await (await second.execute(PRICE)).fetchone())[0]]


@other
def django_iterator():
    return [each.price for each in django_models()["price"].objects.using(route).iterator()]


@other
def new_column():
    run("ALTER TABLE prices ADD COLUMN IF NOT EXISTS price int, ADD COLUMN IF NOT EXISTS tax int")


@other
def private_database():
    import psycopg

    with psycopg.connect(url(database="scratch")) as connection:
        connection.execute("CREATE TABLE notes AS SELECT 1")
