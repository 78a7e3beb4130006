"""The demo's second act: the version that passed goes live in stages, with either ending."""

import time
from collections.abc import Callable
from typing import Any

from shadow_core.errors import ShadowlaneError
from shadowlane._demo._stage import DemoProcesses
from shadowlane.canary.records import Transition
from shadowlane.canary.report import show_canary, transition_line
from shadowlane.cli.hub_client import HubClient

_ROUND = 20
_QUIET_SECONDS = 30  # for the last conversations to be counted, once no more are sent


def canary_config(stage: DemoProcesses) -> dict[str, Any]:
    """Stages of seconds, where a real rollout's take hours."""
    return {
        "rules": {"order": [{"first": "get_order", "then": "refund"}]},
        "canary": {
            "url": stage.url("canary"),
            "stages": ["10%", {"share": "50%", "min_traffic": 250}, "100%"],
            "min_duration": "2s",
            "min_traffic": 25,
            "step_every": "1s",
            "bound": {"plus": 0.25},  # all that so few conversations can show
            "limits": {"latency": 3},  # the demo's processes compete for the same cores
        },
    }


def roll_out(
    stage: DemoProcesses, version: str, good: bool, send: Callable[[int], None], most: int
) -> bool:
    """Whether it reached 100%. The bad canary is the code that passed, with another prompt."""
    mishap = "" if good else ", but by mistake with a prompt that was never shadowed"
    print(f"\nDeploying {version} as a live canary{mishap}.", flush=True)
    stage.start_agent("canary", "live", version, "friendly" if good else "hasty")
    stage.wait_for("canary")
    hub = HubClient(stage.url("hub"))
    status = hub.post("/v1/canary/start", by="demo")
    told = sent = 0
    last_sent_at = time.monotonic()
    while status["rollout"]["status"] == "running":
        for transition in status["transitions"][::-1][told:]:
            print(transition_line(Transition.from_dict(transition)), flush=True)
            told += 1
        if sent < most:
            send(_ROUND)
            sent, last_sent_at = sent + _ROUND, time.monotonic()
        elif time.monotonic() - last_sent_at > _QUIET_SECONDS:
            raise ShadowlaneError(f"the rollout needs more than {most} conversations")
        else:
            time.sleep(1)
        status = hub.get("/v1/canary")
    print()
    show_canary(status)
    return bool(status["rollout"]["status"] == "finished")
