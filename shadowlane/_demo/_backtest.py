"""The demo's last act: three more prompts, judged on the traffic that it has captured."""

import time
from collections.abc import Callable
from typing import Any

from shadowlane._demo._stage import DemoProcesses
from shadowlane.cli.hub_client import HubClient

_PROMPTS = ("friendly", "hasty", "wordy")
_ENOUGH_CAPTURES = 1600  # for the friendly one to pass the limit on the critical refund
_ROUND = 40
_ARCHIVE_SECONDS = 30


def backtest_config(stage: DemoProcesses) -> dict[str, Any]:
    candidates = {prompt: stage.shadow(f"v3-{prompt}", prompt) for prompt in _PROMPTS}
    return {"backtest": {"candidates": candidates, "concurrency": 8}}


def backtest_prompts(stage: DemoProcesses, send: Callable[[int], None], most: int) -> None:
    """`most` more conversations may be sent first, since a quick verdict leaves few captures."""
    hub = HubClient(stage.url("hub"))

    def seen() -> int:
        return int(hub.get("/v1/status")["requests"]["seen"])

    if most > 0 and seen() < _ENOUGH_CAPTURES:
        print("\nCapturing more traffic for the archive, with shadowing paused.", flush=True)
        hub.post("/v1/pause", by="demo", note="to capture traffic without replaying it")
        while most > 0 and seen() < _ENOUGH_CAPTURES:
            send(min(_ROUND, most))
            most -= _ROUND
        wait_for_archive(hub)
        hub.post("/v1/resume", by="demo")
    wait_for_archive(hub)
    print(f"\nBacktesting three prompts on that traffic: {', '.join(_PROMPTS)}.", flush=True)
    print("$ shadowlane backtest --report", flush=True)
    stage.run_command("backtest", "--report", "--hub", stage.url("hub"))


def wait_for_archive(hub: HubClient) -> None:
    give_up = time.monotonic() + _ARCHIVE_SECONDS
    while time.monotonic() < give_up:
        if not hub.get("/v1/status")["requests"]["pending"] + hub.get("/v1/archive")["waiting"]:
            return
        time.sleep(0.25)
