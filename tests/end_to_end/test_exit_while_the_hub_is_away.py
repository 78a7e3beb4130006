"""Captures that a process could not send before it exited are counted by a later one."""

import subprocess
import sys

import pytest

from harness.processes import clean_environment, wait_for
from harness.service import Service

pytestmark = pytest.mark.slow
AGENT = """
import sys, dryrun

@dryrun.entry
def answer(question):
    dryrun.turn()

for number in range(int(sys.argv[1])):
    answer(number)
sys.stdin.read()
"""


def test_they_are_counted_once_and_leave_no_request_on_disk(processes, tmp_path):
    service, folder = Service(processes), tmp_path / "temporary"
    folder.mkdir()
    env = {"SHADOWLANE_MODE": "live", "SHADOWLANE_MIRROR": "1", "TMPDIR": str(folder)}
    env = clean_environment(service.env | env | {"SHADOWLANE_HUB": service.url("hub")})
    for count in ("3", "4"):
        subprocess.run([sys.executable, "-c", AGENT, count], env=env, input=b"", check=True)
    notes = list(folder.glob("*/*"))
    assert len(notes) == 2 and not any("question" in note.read_text() for note in notes)
    repeated = notes[0].read_bytes()
    service.start("hub")
    with subprocess.Popen([sys.executable, "-c", AGENT, "1"], env=env, stdin=subprocess.PIPE):
        wait_for(lambda: not list(folder.glob("*/*")))
        notes[0].write_bytes(repeated)  # as if the hub's reply had been lost
        wait_for(lambda: not notes[0].exists())
    ledger = service.ledger()
    assert (ledger["seen"], ledger["skipped"]) == (8, {"primary_exited": 7})
