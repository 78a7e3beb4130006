import subprocess
import sys
import tracemalloc

import pytest

from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder
from dryrun.serve._exporter import Exporter
from harness.processes import clean_environment, free_port, wait_for
from shadow_core.run import Call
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


def test_a_held_run_that_is_finished_twice_is_sent_and_charged_once(lane, hub):
    lane.become("live", hub=hub.url, max_queued_bytes=100_000)
    exporter = Exporter()
    for n in range(5):  # a long background job finishes the run, and later its request does too
        recorder = Recorder(str(n))
        recorder.size = 5000
        recorder.hold()
        exporter.finish(recorder)
        exporter.finish(recorder)
        recorder.release()
    sent(5)
    assert [run.limits_hit for run in hub.runs.values()] == [[]] * 5


FORKS = """
import os
from dryrun.serve._exporter import exporter
from dryrun.runtime._recorder import Recorder
os.environ["SHADOWLANE_MAX_FLUSH_MS"] = "60000"  # the machine may be loaded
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


def test_the_queue_bounds_memory_and_not_a_count_of_it(lane, hub):
    lane.become("live", hub=hub.url, max_queued_bytes=500_000)
    hub.open.clear()
    exporter = Exporter()
    exporter.prepare()
    tracemalloc.start()
    for n in range(30):
        recorder = Recorder(str(n))
        recorder.add(Call("search", result=[{"id": i, "tags": ["汉"]} for i in range(1000, 2500)]))
        exporter.finish(recorder)
    del recorder
    held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, "*importlib*")])
    tracemalloc.stop()
    assert sum(trace.size for trace in held.traces) < 2_000_000  # as objects, each run is 450 KB
    assert 10 < process.counters["runs_dropped_queue_full"] < 25
    hub.open.set()
    sent(30 - process.counters["runs_dropped_queue_full"])


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_an_exit_does_not_wait_for_a_hub_that_is_away(lane, hub, monkeypatch, fault):
    monkeypatch.setattr("dryrun.serve._sender._FLUSH_SECONDS", 3600)
    url = f"http://127.0.0.1:{free_port()}" if fault == "down" else hub.url
    lane.become("live", hub=url, max_flush_ms=50)
    hub.open.clear()
    exporter = Exporter()
    exporter.finish(Recorder("a"))
    exporter.flush()
    assert (process.counters["limit_max_flush_ms"], process.counters["runs_dropped"]) == (1, 0)
    hub.open.set()
    lane.become("live", hub=hub.url)  # so that the thread is done before the next test
    sent(1)
