"""Serves the agent as a live and as a shadow process, and sends each a request."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import httpx

from dryrun.testing import Reply, ScriptedModel
from shadow_core.replay import Envelope, Replayed
from shadow_core.traffic import Request

SCRIPT = Reply(calls=[("refund", {"order_id": "A-7"})]), "Refunded."
REFUNDED = Path("refunded.txt")


@contextlib.contextmanager
def agent(mode):
    with ScriptedModel(*SCRIPT) as model:
        env = os.environ | model.environ | {"SHADOWLANE_MODE": mode}
        with subprocess.Popen([sys.executable, "agent.py"], env=env, stdout=subprocess.PIPE) as it:
            try:
                yield f"http://127.0.0.1:{int(it.stdout.readline())}"
            finally:
                it.terminate()


with agent("shadow") as url:
    assert httpx.get(url + "/.shadowlane/replay").json()["mode"] == "shadow"
    assert httpx.post(url + "/chat", json={"message": "Refund A-7"}, timeout=60).status_code == 503
    sealed = Envelope("1", Request("POST", "/chat", [], b'{"message": "Refund A-7"}')).seal()
    replayed = httpx.post(url + "/.shadowlane/replay", content=sealed, timeout=60)
    assert Replayed.from_json(replayed.content).response.body == b"Refunded."
    assert not REFUNDED.exists()

with agent("live") as url:
    assert httpx.post(url + "/chat", json={"message": "Refund A-7"}, timeout=60).text == "Refunded."
    assert REFUNDED.read_text() == "A-7"
