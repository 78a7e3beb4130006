"""What a launched command may take from the processes and databases beside it."""

import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

from tests.dryrun.wall.test_wall import WALL, python, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the wall"),
]

SMALL = {"SHADOWLANE_MAX_MEMORY_BYTES": str(100 * 2**20)}
LEAK = "import time; kept = b'x' * (150 * 2**20); time.sleep(60)"


def test_it_yields_the_cpu_and_is_killed_first():
    code = "import os; print(os.nice(0), open('/proc/self/oom_score_adj').read())"
    assert python(code).stdout.split() == [str(max(10, os.nice(0))), "1000"]


@pytest.mark.parametrize(
    "system", [(), pytest.param(("setarch", "--uname-2.6"), marks=pytest.mark.slow)]
)
def test_a_leak_in_a_child_ends_it_with_or_without_the_wall(system):
    script = f'"$0" -c "{LEAK}"; echo survived'
    done = run(*system, *WALL, "--", "sh", "-c", script, sys.executable, env=SMALL)
    assert (done.returncode in (137, -9), done.stdout) == (True, "")
    assert "its limit is 100 MiB. To raise that, set SHADOWLANE_MAX_MEMORY_BYTES" in done.stderr


def test_reserved_memory_and_what_forks_share_do_not_count():
    code = """
import mmap, os, time
reserved = [mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE | 0x4000) for _ in range(64)]  # NORESERVE
shared = b'x' * (50 * 2**20)
forks = [os.fork() for _ in range(2)]
time.sleep(2)
"""
    done = python(code, env=SMALL)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_bad_memory_limit_is_named():
    done = python("", env={"SHADOWLANE_MAX_MEMORY_BYTES": "2GB"})
    assert (done.returncode, "SHADOWLANE_MAX_MEMORY_BYTES is '2GB'" in done.stderr) == (2, True)


def test_it_may_signal_its_own_children_and_no_one_else():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:
        code = f"""
import os, signal, subprocess
own = subprocess.Popen(["sleep", "60"])
own.terminate()
print(own.wait())
os.kill({other.pid}, 0)
by_descriptor = lambda pid, number: signal.pidfd_send_signal(os.pidfd_open(pid), number)
for send in (os.kill, os.killpg, by_descriptor):
    try:
        send({other.pid}, signal.SIGTERM)
    except PermissionError:
        print("refused")
"""
        done = python(code)
        assert (done.stdout.split(), other.poll()) == (["-15", *["refused"] * 3], None)
    assert "the wall refused a signal to the process cat" in done.stderr


@pytest.mark.parametrize("is_in_use", [False, True])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_childs_sqlite_write_is_listed_and_its_reads_are_not(tmp_path, journal, is_in_use):
    code = """
import sqlite3
from dryrun.safety.wall.inside import status
for statement in ("SELECT x FROM t", "CREATE TABLE IF NOT EXISTS t (x)", "UPDATE t SET x = 2"):
    db = sqlite3.connect("shop.db", timeout=0.1)
    try:
        rows = db.execute(statement).fetchall()
        db.commit()
    except sqlite3.OperationalError:
        rows = "stopped"
    db.close()
    print(rows, [each.target for each in status().refused])
"""
    path = tmp_path / "shop.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(
            f"PRAGMA journal_mode = {journal}; CREATE TABLE t (x); INSERT INTO t VALUES (1)"
        )
        if not is_in_use:
            db.close()
        done = python(code, cwd=tmp_path)
    assert done.stdout.splitlines() == ["[(1,)] []", "[] []", f"stopped {[str(path)]}"], done.stderr
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT x FROM t").fetchall() == [(1,)]
