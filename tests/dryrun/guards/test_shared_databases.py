"""A database that a shadow process shares: with a test's own lines, and through a pooler."""

import subprocess
import sys

import psycopg
import pytest
import redis

from harness import servers
from harness.processes import clean_environment, find_program, free_port

pytestmark = pytest.mark.slow

TESTS = """
import os, psycopg, psycopg2, pytest, redis, sqlalchemy
URL = os.environ["DATABASE"]
pytestmark = pytest.mark.dryrun(connect=["127.0.0.1"])

def agent(act, *args):
    return act(*args)

def test_fills_and_the_agent_reads():
    with psycopg.connect(URL) as db:
        [db.execute("INSERT INTO t VALUES (%s)", [n]) for n in ("psycopg",)]
    assert agent(lambda: psycopg.connect(URL).execute("TABLE t").fetchall()) == [("psycopg",)]
    with psycopg2.connect(URL) as db:
        db.cursor().execute("INSERT INTO t VALUES ('psycopg2')")
    with sqlalchemy.create_engine(URL.replace(":", "+psycopg:", 1)).begin() as db:
        db.execute(sqlalchemy.text("INSERT INTO t VALUES ('sqlalchemy')"))
    cache = redis.Redis("127.0.0.1", int(os.environ["CACHE"]))
    cache.pipeline().set("test", 1).execute()
    assert agent(cache.get, "test") == b"1"

def test_agent_writes_to_redis():
    agent(redis.Redis("127.0.0.1", int(os.environ["CACHE"])).set, "agent", 1)

@pytest.mark.parametrize("driver", [psycopg, psycopg2])
def test_agent_writes_in_the_tests_transaction(driver):
    cursor = (db := driver.connect(URL)).cursor()
    agent(cursor.execute, "SELECT 1")
    db.commit()
    cursor.execute("INSERT INTO t VALUES ('lost')")
    try:
        agent(cursor.execute, "WITH w AS (INSERT INTO t VALUES ('agent')) SELECT 1")
    finally:
        db.commit()
"""
HELD = """
import sys, psycopg, dryrun
dryrun.instrument()
db = psycopg.connect(sys.argv[1], autocommit=True, prepare_threshold=None)
db.execute("SET statement_timeout = 7000")
db.execute("SELECT set_config('search_path', %s, false)", ["tenant"])
with db.cursor("rows", withhold=True) as rows:
    rows.execute("SELECT current_setting('statement_timeout'), current_setting('search_path')")
    print(*rows.fetchone())
"""
# A view hides its function from the guard, so only a rollback undoes what that does.
HIDDEN = """
CREATE OR REPLACE VIEW noisy AS
SELECT n, pg_notify('jobs', 'go')::text AS told, set_config('lock_timeout', '9s', false) AS made
FROM generate_series(1, 5) AS n
"""
HOLDING = """
import asyncio, sys, psycopg, psycopg2, dryrun
dryrun.instrument()
URL, ROWS = sys.argv[1], "SELECT * FROM noisy"

def read(db):
    db.cursor().execute("SET statement_timeout = 7000")
    with db.cursor("rows", withhold=True) as rows:
        rows.itersize = 2
        for _ in range(2 if isinstance(db, psycopg.Connection) else 1):  # psycopg2 allows no reuse
            rows.execute(ROWS)
            db.commit()
        first = rows.fetchone()
        rows.scroll(1)
        print(*(row[0] for row in (first, *rows.fetchmany(1), *rows)))
    db.commit()

async def read_later():
    async with await psycopg.AsyncConnection.connect(URL, prepare_threshold=None) as db:
        async with db.cursor("rows", withhold=True) as rows:
            await rows.execute(ROWS)
            await db.commit()
            print(*[row[0] async for row in rows])

for autocommit in (True, False):
    for db in (psycopg.connect(URL, prepare_threshold=None), psycopg2.connect(URL)):
        db.autocommit = autocommit
        read(db)
asyncio.run(read_later())
"""
CHARACTERISTICS = """
import sys, psycopg2, dryrun
dryrun.instrument()
db = psycopg2.connect(sys.argv[1])
{}
db.cursor().execute("SELECT 1")
db.commit()
print(db.autocommit, db.isolation_level, db.readonly, db.deferrable)
"""
SESSION = "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name ~ 'time|trans'"


@pytest.fixture(scope="module")
def port():
    with servers.postgres() as port:
        yield port


def url(port):
    return f"postgresql://postgres@127.0.0.1:{port}/postgres"


def python(*arguments, cwd=None, **env):
    command, env = [sys.executable, *arguments], clean_environment(env)
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120)


def test_a_tests_own_lines_write_and_its_agent_does_not(port, processes, tmp_path):
    cache = free_port()
    options = "--port", cache, "--bind", "127.0.0.1", "--save", ""
    server = find_program("valkey-server") or find_program("redis-server")
    processes.start(server, *options).wait_for_port(cache)
    (tmp_path / "test_shop.py").write_text(TESTS)
    with psycopg.connect(url(port), autocommit=True) as db:
        db.execute("CREATE TABLE t (who text)")
        done = python("-m", "pytest", "-q", cwd=tmp_path, DATABASE=url(port), CACHE=str(cache))
        assert "3 failed, 1 passed" in done.stdout, done.stdout
        assert done.stdout.count("SideEffectBlocked: a shadow process stopped") >= 3
        assert db.execute("TABLE t").fetchall() == [("psycopg",), ("psycopg2",), ("sqlalchemy",)]
    assert redis.Redis(port=cache).keys() == [b"test"]


def test_a_held_cursor_leaves_no_setting_for_a_poolers_next_client(port):
    with servers.pgbouncer(port) as pooler:
        done = python("-c", HELD, url(pooler), SHADOWLANE_MODE="shadow")
        assert done.stdout == "7s tenant\n", done.stderr
        with psycopg.connect(url(pooler)) as db:
            names = "statement_timeout", "search_path"
            found = [db.execute(f"SHOW {name}").fetchone()[0] for name in names]
        assert found == ["0", '"$user", public']


def left_in_session(pooler):
    """On the pool's only server connection."""
    with psycopg.connect(url(pooler)) as db:
        return dict(db.execute(SESSION).fetchall())


def test_a_held_cursor_gives_its_rows_and_commits_nothing(port):
    with psycopg.connect(url(port), autocommit=True) as db:
        db.execute(HIDDEN)
        db.execute("LISTEN jobs")
        for mode in ("shadow", "live"):
            with servers.pgbouncer(port) as pooler:
                done = python("-c", HOLDING, url(pooler), SHADOWLANE_MODE=mode)
                assert done.stdout == "1 3 4 5\n" * 4 + "1 2 3 4 5\n", done.stderr
                left = left_in_session(pooler)
            db.execute("NOTIFY jobs, 'last'")
            heard = next(db.notifies(stop_after=1)).payload
            assert (heard, bool(left)) == (("last", False) if mode == "shadow" else ("go", True))


@pytest.mark.parametrize(
    "lines",
    [
        "db.set_session('SERIALIZABLE', True, True, True)",
        "db.set_session(readonly=True, autocommit=True)",
        "db.autocommit = True; db.set_session(isolation_level='SERIALIZABLE')",
        "db.autocommit = True; db.readonly = db.deferrable = True; db.isolation_level = 3",
        "db.autocommit = True\nwith db: db.readonly = True; db.cursor().execute('SELECT 1')",
        "db.readonly = True; db.autocommit = True; db.autocommit = False",
        "db.readonly = True; db.autocommit = True; db.set_isolation_level(3)",
        "db.set_session(3, True, True, True); db.reset()",
        "(c := db.cursor()).execute('SET search_path = tenant'); db.commit(); db.reset()\n"
        "c.execute('SHOW search_path'); print(c.fetchone())",
    ],
)
def test_psycopg2s_session_characteristics_never_reach_a_poolers_next_client(port, lines):
    seen = {}
    with servers.pgbouncer(port) as pooler:
        with psycopg.connect(url(pooler)) as db:  # so that a reset to the default shows too
            db.execute("SET default_transaction_read_only = off")
        before = left_in_session(pooler)
        for mode in ("shadow", "live"):
            done = python("-c", CHARACTERISTICS.format(lines), url(pooler), SHADOWLANE_MODE=mode)
            assert done.returncode == 0, done.stderr
            seen[mode] = done.stdout
            assert (left_in_session(pooler) == before) == (mode == "shadow")
    assert seen["shadow"] == seen["live"]
