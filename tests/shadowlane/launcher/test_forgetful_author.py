"""From `init --command` to `doctor`, with a candidate whose author forgot things."""

import os
import signal

import pytest
import redis
import yaml

from harness.processes import free_port, run_cli, wait_for
from tests.shadowlane.launcher.conftest import AGENT
from tests.shadowlane.launcher.test_up_launches import COMMAND, Shop, model

__all__ = ["model"]
pytestmark = pytest.mark.slow

# Only the candidate has this `weather`, and goes round its decorator. Each line would set a key.
FORGETFUL = AGENT.replace(
    "TOOLS = {",
    """
import contextlib, logging, socket, celery, redis
logging.basicConfig(filename="agent.log")
CACHE = int(os.environ["CACHE"])
queue = celery.Celery(broker=f"redis://127.0.0.1:{CACHE}/0")

@queue.task
@dryrun.entry
def follow_up(order: str) -> str:
    return "done"

def by_hand():
    with socket.create_connection(("127.0.0.1", CACHE)) as connection:
        connection.sendall(b"SET by_hand 1\\r\\n")

def metric():
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"calls:1|c", ("127.0.0.1", CACHE))

def weather(order: str) -> str:
    follow_up.delay(order)
    for write in (lambda: redis.Redis(port=CACHE).set("client", 1), by_hand, metric):
        with contextlib.suppress(Exception):
            write()
    ran.append("weather")
    return "sunny"

dryrun.write(weather)

TOOLS = {""",
)


def test_nothing_is_written_doctor_says_why_and_a_hung_agent_is_restarted(
    processes, repository, model
):
    primary = AGENT.replace("def weather", "@dryrun.read\ndef weather")
    repository.commit(primary)
    repository.git("switch", "-qc", "new")
    repository.commit(FORGETFUL)
    repository.git("switch", "-q", "main")
    refs = "--candidate-ref", "new", "--control-ref", "main"
    done = run_cli("init", "--command", COMMAND, *refs, cwd=repository.folder)
    assert done.returncode == 0, done.stderr
    written = yaml.safe_load((repository.folder / "shadowlane.yaml").read_text())
    processes.valkey(cache := free_port())
    place = {"folder": str(repository.folder), "env": {"CACHE": str(cache)}}
    sides = {side: written[side] | place for side in ("candidate", "control")}
    worker = {"deadline": 10, "handshake_every": 0.2}
    shop = Shop(processes, repository, model, worker=worker, **sides)
    wait_for(lambda: shop.about("control") and shop.about("candidate"), 120)

    shop.chat("weather")
    assert shop.about("candidate")["ran"] == ["weather"]
    assert redis.Redis(port=cache).keys() == []
    shop.wait_for_reason("`weather` uncovered")
    status, said = shop.doctor()
    assert status == 1
    assert f"tcp://127.0.0.1:{cache} (agent)" in said
    assert "refused" in said
    assert run_cli("check", "-c", shop.config_path, env=shop.env).returncode != 0

    os.kill(hung := shop.about("candidate")["pid"], signal.SIGSTOP)
    wait_for(lambda: not os.path.exists(f"/proc/{hung}"), 120, 0.5)
    assert wait_for(lambda: shop.about("candidate"), 120)["pid"] != hung
    assert shop.up.stop() == 0
