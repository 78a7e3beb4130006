import contextlib
import random
import sqlite3
import subprocess
import sys

import pytest

from shadow_core.arguments import ArgumentRules, same_arguments
from shadow_core.sql import MAX_CHARACTERS, only_reads

READS = [
    "select sum(x) from t where k = 7;",
    "-- the total\nWITH a AS (SELECT 1) SELECT * FROM a UNION SELECT 2",
    "SELECT 'delete; update', \"insert\", updated_at FROM t WHERE id = '#W1'",
    "SELECT `a` FROM t WHERE b = ?",
    "SELECT TOP 3 [a b] FROM t",
    "SELECT strftime('%Y', d), julianday(d), replace(a, 'x', 'y') FROM t WHERE b = %s",
    "SELECT 1; SELECT 2",
    "EXPLAIN QUERY PLAN SELECT * FROM t",
    "PRAGMA table_info(t);",
    "SHOW TABLES",
]
WRITES = [
    "UPDATE t SET x = 1",
    "SELECT 1; DELETE FROM t",
    "SELECT 1; VACUUM",
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
    "SELECT * INTO copy FROM t",
    "SELECT * FROM t INTO OUTFILE 'x'",
    "SELECT * FROM t FOR UPDATE",
    "SELECT * FROM t FOR SHARE",
    "SELECT nextval('ids')",
    "SELECT NEXT VALUE FOR ids",
    "SELECT refund_order(7)",
    "SELECT * FROM refund_order(7)",
    "SELECT billing.round(7)",
    "SELECT 1 DELETE FROM t",
    "SELECT 1 /*! INTO OUTFILE 'x' */",
    r"SELECT 'a\'; DELETE FROM t; -- '",
    r"SELECT 'a\''; DELETE FROM t; -- '",
    "SELECT 1 /* /* */ ; DELETE FROM t; -- */",
    "EXPLAIN ANALYZE DELETE FROM t",
    "PRAGMA user_version = 3",
    "SHOW TABLES; DROP TABLE t",
    "CALL refund(7)",
    "SELECT FROM WHERE (",
    "SELECT " + "(" * 2000 + "1" + ")" * 2000,
    "SELECT 1" + " " * MAX_CHARACTERS,
    "",
    None,
    ["SELECT 1"],
]


def same(a, b):
    return same_arguments({"q": a}, {"q": b}, ArgumentRules(sql="q"))


@pytest.mark.parametrize("sql", READS)
def test_a_query_is_a_read(sql):
    assert only_reads(sql)


@pytest.mark.parametrize("sql", WRITES, ids=lambda sql: str(sql)[:40])
def test_in_doubt_it_is_a_write_and_nothing_is_logged(sql, caplog):
    assert not only_reads(sql)
    assert not caplog.records


def test_nothing_that_is_taken_for_a_read_changes_a_real_database():
    pieces = ["'", "\\", "'a'", ";", "--", "\n", "/*", "*/", '"', "[", "]", "$$", "#", "`", ", 2"]
    pieces += ["; DELETE FROM t;", "; REPLACE INTO t VALUES (2);"] * 2
    rng, reads = random.Random(1), 0
    for _ in range(600):
        sql = "SELECT 1 " + "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        if only_reads(sql):
            reads += 1
            with contextlib.closing(sqlite3.connect(":memory:")) as db:
                db.execute("CREATE TABLE t AS SELECT 1 AS x")
                with contextlib.suppress(sqlite3.Error):
                    db.executescript(sql)
                assert db.execute("SELECT x FROM t").fetchall() == [(1,)], sql
    assert reads > 20


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("UPDATE t SET a=1, b='x' WHERE c=2 AND d", "update T set B='x',a=1.0 where (d and c=2);"),
        ("INSERT INTO t (a, b) VALUES (1, 2)", "insert into t (b, a) values (2, 1) -- new"),
        ("DELETE FROM t WHERE a != ?", "delete from t\nwhere a <> ?"),
    ],
)
def test_layout_is_no_difference(a, b):
    assert same(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("DELETE FROM t WHERE a AND b", "DELETE FROM t WHERE a OR b"),
        ("DELETE FROM t WHERE a AND (b OR c)", "DELETE FROM t WHERE a AND b OR c"),
        ("DELETE FROM t WHERE a = 1", "DELETE FROM t"),
        ("DELETE FROM t WHERE a = 1", "DELETE FROM u WHERE a = 1"),
        ("DELETE FROM t WHERE a = 1", "DELETE FROM t WHERE a > 1"),
        ("UPDATE t SET a = 'X'", "UPDATE t SET a = 'x'"),
        ("UPDATE t SET a = 'b'", "UPDATE t SET a = b"),
        ("UPDATE t SET a = 5", "UPDATE t SET a = 5--1"),
        ("UPDATE t SET a = 0.10000000000000000001", "UPDATE t SET a = 0.1"),
        ("UPDATE t SET a = ?, b = ?", "UPDATE t SET b = ?, a = ?"),
        ("UPDATE t SET a = %s, b = %s", "UPDATE t SET b = %s, a = %s"),
        ("UPDATE t SET a = 1, b = a", "UPDATE t SET b = a, a = 1"),
        ("INSERT INTO t (a, b) VALUES (1, 2)", "INSERT INTO t (b, a) VALUES (1, 2)"),
        ("INSERT INTO t (a) VALUES (1)", "INSERT OR REPLACE INTO t (a) VALUES (1)"),
        ("INSERT INTO t (a) VALUES (1)", "INSERT INTO t (a) VALUES (1) ON CONFLICT DO NOTHING"),
        ("DROP TABLE a", "DROP TABLE b"),
    ],
)
def test_meaning_is(a, b):
    assert not same(a, b)


def test_an_agent_does_not_load_the_parser_until_it_needs_it():
    code = "import dryrun, shadow_core.arguments, sys; assert 'sqlglot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
