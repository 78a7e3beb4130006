import signal

import pytest

from harness.processes import wait_for
from tests.end_to_end.chaos.rig import Rig

pytestmark = pytest.mark.slow


def compares_again(rig):
    wait_for(lambda: rig.hub.get("/readyz").is_success)
    compared = rig.ledger()["compared"]
    wait_for(lambda: rig.ledger()["compared"] > compared + 20)


def test_redis_absent_at_the_start(processes):
    rig = Rig(processes).start_all()
    with rig.load():
        assert "cannot be read" in rig.verdict()["reason"]
        rig.hold(2)
        rig.start_redis()
        compares_again(rig)
    rig.verify("Redis absent at the start")


@pytest.mark.parametrize("ending", ["killed", "restarted"])
def test_redis_goes_and_comes_back(rig, ending):
    with rig.load():
        rig.valkey.kill() if ending == "killed" else rig.valkey.stop()
        rig.hold(2 if ending == "killed" else 0)
        rig.start_redis()
        compares_again(rig)
    rig.verify(f"Redis {ending}")


def test_redis_frozen_past_every_timeout(rig):
    with rig.load():
        rig.valkey.signal(signal.SIGSTOP)
        rig.hold(7)
        rig.valkey.signal(signal.SIGCONT)
        compares_again(rig)
    rig.verify("Redis frozen")


def test_redis_flushed(rig):
    with rig.load():
        compares_again(rig)
        rig.redis.flushall()
        forgotten = len(rig.served) + 10
        compares_again(rig)
    assert rig.verify("Redis flushed", forgotten)["seen"] < len(rig.served)


def test_redis_out_of_memory(rig):
    with rig.load():
        compares_again(rig)
        rig.redis.config_set("maxmemory", 1)
        rig.hold(3)
        assert rig.hub.get("/v1/verdict").status_code == 200
        rig.redis.config_set("maxmemory", 0)
        compares_again(rig)
    rig.verify("Redis out of memory")


def test_the_stream_trimmed_under_pending_entries(make_rig):
    rig = make_rig({"REPLAY_SECONDS": "0.5"})
    with rig.load():
        for _ in range(3):
            wait_for(lambda: rig.redis.xtrim(rig.stream, 0, approximate=False))
            rig.hold(0.5)
    assert rig.verify("stream trimmed")["skipped"].keys() == {"trimmed"}


def test_a_corrupt_entry_and_one_from_a_later_release(make_rig):
    rig = make_rig(worker={"max_attempts": 2})
    with rig.load():
        rig.redis.xadd(rig.stream, {"noise": b"\xff\x00"})
        rig.redis.xadd(rig.stream, {"record": '{"format": 99}', "request": "", "response": ""})
        rig.others += 2
    assert rig.verify("corrupt and newer entries")["skipped"] == {"corrupt": 1, "newer_format": 1}
