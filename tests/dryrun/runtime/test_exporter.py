import subprocess
import sys

import pytest

from dryrun._exporter import Exporter
from dryrun._process import process
from dryrun._recorder import Recorder
from harness.processes import clean_environment, wait_for
from tests.dryrun.runtime.support import Sink


@pytest.fixture
def hub():
    with Sink() as sink:
        yield sink


def sent(runs):
    wait_for(lambda: process.counters["runs_sent"] == runs, every=0.01)


def test_runs_go_with_the_ingest_token_and_survive_a_hiccup(lane, hub):
    lane.become("live", hub=hub.url + "/", token="all", ingest_token="only-runs")
    hub.statuses.append(503)
    Exporter().finish(Recorder("a"))
    sent(1)
    ((_, path, headers, _),) = hub.requests
    assert (path, headers["authorization"]) == ("/v1/runs", "Bearer only-runs")


def test_a_stalled_hub_fills_a_bounded_queue_and_the_rest_is_counted(lane, hub):
    lane.become("live", hub=hub.url, max_queued_runs=5)
    hub.open.clear()
    exporter = Exporter()
    for n in range(50):
        exporter.finish(Recorder(str(n)))
    dropped = process.counters["runs_dropped_queue_full"]
    assert dropped >= 40
    hub.open.set()
    sent(50 - dropped)
    assert len(hub.runs) == 50 - dropped


def test_a_refused_token_is_counted_and_logged(lane, hub, caplog):
    lane.become("live", hub=hub.url)
    hub.statuses.append(401)
    Exporter().finish(Recorder("a"))
    wait_for(lambda: "refuses SHADOWLANE_TOKEN" in caplog.text)
    assert process.counters["runs_dropped_unauthorized"] == 1


def test_a_run_that_cannot_be_written_does_not_take_its_batch_along(lane, hub):
    lane.become("live", hub=hub.url)
    exporter, bad = Exporter(), Recorder("bad")
    bad.run.answer = object()
    for recorder in (Recorder("a"), bad, Recorder("b")):
        exporter.finish(recorder)
    sent(2)
    assert hub.runs.keys() == {"a", "b"}


def test_a_hold_that_is_never_released_is_given_up(lane, hub):
    lane.become("live", hub=hub.url, max_hold_seconds=1)
    recorder = Recorder("held")
    recorder.hold()
    Exporter().finish(recorder)
    sent(1)
    assert hub.runs["held"].limits_hit == ["max_hold_seconds"]


FORKS = """
import os
import dryrun._exporter
from dryrun._exporter import exporter
from dryrun._recorder import Recorder
dryrun._exporter._FLUSH_SECONDS = 60  # the machine may be loaded
exporter.finish(Recorder("parent"))
exporter.flush()
if os.fork():
    os.wait()
else:
    exporter.finish(Recorder("child"))
"""


def test_a_forked_child_sends_its_own_runs_before_it_exits(hub):
    env = clean_environment({"SHADOWLANE_HUB": hub.url})
    subprocess.run([sys.executable, "-c", FORKS], env=env, check=True, timeout=100)
    assert hub.runs.keys() == {"parent", "child"}
