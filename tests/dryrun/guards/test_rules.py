"""What the guards decide without a server."""

import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

import dryrun
from dryrun.safety.guards._jobs import named_arguments
from dryrun.safety.guards._postgres_statements import classify
from dryrun.safety.guards._redis import _commands, _packed
from dryrun.safety.guards._sql import MYSQL, POSTGRES, literal, statements
from harness.processes import clean_environment

awkward = st.text("ab ;'\"`\\$-/*#\né")


def outlines(sql, dialect):
    return [statement.outline for statement in statements(sql, dialect)]


@given(awkward)
def test_no_value_hides_or_makes_a_statement(text):
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    values = [(POSTGRES, literal(text)), (POSTGRES, f"E'{escaped}'"), (MYSQL, f"'{escaped}'")]
    for dialect, value in [*values, (POSTGRES, f"$q${text}$q$")]:
        assert outlines(f"SELECT {value}; DROP t", dialect) == ["select ? ", "drop t "]


@given(awkward)
def test_any_text_can_be_classified(text):
    assert all(each.statement.text in text for each in classify(text))


@given(st.lists(st.lists(st.binary(max_size=8) | st.just(b"\r\n*1\r\n"), min_size=1)))
def test_redis_commands_survive_packing(commands):
    assert list(_commands(b"".join(map(_packed, commands)))) == commands


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("-- note\n(select 1) union (select 2)", "read"),
        ("COPY (SELECT 1) TO STDOUT WITH CSV", "read"),
        ("COPY (SELECT ' to stdout ') TO PROGRAM 'sh'", "write"),
        ("COPY t TO '/tmp/t'", "write"),
        ("LOCK TABLE t", "write"),
        ("VACUUM", "write"),
        ('SELECT pg_catalog."pg_terminate_backend" /* */ (1)', "write"),
        ("DO $$ BEGIN PERFORM pg_advisory_lock(1); END $$", "write"),
        ("COMMIT PREPARED 'x'", "write"),
        ("SELECT set_config('transaction_read_only', NULL, true)", "write"),
        ("CREATE OR REPLACE VIEW v AS SELECT 1", "write"),
        ("ALTER TABLE t ADD COLUMN IF NOT EXISTS a int, DROP COLUMN b", "write"),
        ("DROP TABLE IF EXISTS gone, orders", "write"),
    ],
)
def test_what_a_read_only_transaction_would_not_settle(sql, kind):
    assert [each.kind for each in classify(sql)] == [kind]


def test_a_job_leaves_out_what_its_declaration_omits(monkeypatch):
    monkeypatch.setattr(dryrun.runtime._process.process, "tools", {})

    class Task:
        @dryrun.write(omit=["key"])
        def run(task, order, key, amount=5): ...

    assert named_arguments(Task().run, [7, "secret"], {}) == {"order": 7, "amount": 5}
    assert named_arguments(None, [7], {"a": 1}) == {"args": [7], "a": 1}


def run(mode, script):
    env = clean_environment({"SHADOWLANE_MODE": mode})
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)


@pytest.mark.slow  # needs database drivers
def test_a_live_process_has_no_guard():
    script = """
import socket, psycopg2, pymysql, dryrun
def methods():
    return socket.socket.send, psycopg2.extensions.cursor.execute, pymysql.Connection.query
before = methods()
dryrun.instrument()
print([a is b for a, b in zip(before, methods())])
"""
    assert run("live", script).stdout == "[True, True, True]\n"
    assert run("shadow", script).stdout == "[False, False, False]\n"


@pytest.mark.slow  # needs database drivers
def test_a_library_that_no_longer_fits_its_guard_is_refused():
    script = "import pymysql, dryrun; del pymysql.Connection.begin; dryrun.instrument()"
    assert "cannot guard this version of pymysql" in run("shadow", script).stderr
    assert run("live", script).returncode == 0
