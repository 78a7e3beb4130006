"""What ordinary agents do must not break behind the wall."""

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
from dryrun.wall.inside import status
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
