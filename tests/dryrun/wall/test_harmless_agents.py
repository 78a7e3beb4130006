"""What ordinary agents do must not break behind the wall."""

import contextlib
import sqlite3
import sys

import pytest

from tests.dryrun.wall.test_wall import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the wall")

AGENT = """
import logging, multiprocessing, tempfile, uuid
from logging.handlers import RotatingFileHandler, TimedRotatingFileHandler
log = logging.getLogger("agent")
log.addHandler(RotatingFileHandler("early.log", maxBytes=1, backupCount=1))
import dryrun
dryrun.instrument(allow=["./kept.log"])
log.addHandler(daily := TimedRotatingFileHandler("daily.txt"))
log.addHandler(logging.FileHandler("kept.log"))
daily.rolloverAt = 0
log.error("hello")
uuid.uuid1(), tempfile.NamedTemporaryFile().close(), multiprocessing.Value("i", 1)
from dryrun.safety.wall.inside import status
print(*(each.target.rpartition("/")[2] for each in status().refused))
"""


def test_logs_are_discarded_unless_allowed_and_the_live_ones_stay(tmp_path):
    for name in ("early.log", "daily.txt"):
        (tmp_path / name).write_text("live")
    done = python(AGENT, cwd=tmp_path, env={"SHADOWLANE_MODE": "shadow"})
    assert (done.returncode, done.stdout) == (0, "early.log\n"), done.stderr
    assert "Logging error" not in done.stderr
    assert "daily.txt' is discarded" in done.stderr
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"early.log": "live", "daily.txt": "live", "kept.log": "hello\n"}


OWN_LOG = """
import dryrun
dryrun.instrument()
with open("agent.log", "a") as log:
    log.write("shadow")
print("started")
open("agent.txt", "a")
"""


def test_a_log_that_logging_does_not_open_is_discarded_too(tmp_path):
    (tmp_path / "agent.log").write_text("live")
    done = python(OWN_LOG, cwd=tmp_path, env={"SHADOWLANE_MODE": "shadow"})
    assert done.stdout == "started\n", done.stderr
    assert "SideEffectBlocked" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"agent.log": "live"}


def test_an_agent_that_seeds_its_database_is_told_why_it_cannot(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    before = (tmp_path / "shop.db").read_bytes()
    seed = "import sqlite3; sqlite3.connect('shop.db').execute('INSERT INTO orders VALUES (1)')"
    done = python(seed, cwd=tmp_path)
    assert done.returncode == 1
    assert "shop.db' read-only" in done.stderr
    assert (tmp_path / "shop.db").read_bytes() == before
