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
