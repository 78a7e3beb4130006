"""The list of features, through which the command line and each role find them.

A feature is a folder. Its `PARTS` names the modules by which it plugs in, and only the parts that a
process needs are imported. Its section of the config is listed in `shadowlane.config`.

    part        gives                                  to
    commands    register(app)                          the command line
    routes      router                                 the hub, under /v1
    pages       router, NAVIGATION, panels(...)        the console; see `console.web`
    metrics     collect(store, out)                    the hub's /metrics
    conditions  NAME, firing(store)                    the alerts
    jobs        functions marked with @job             the jobs role
    worker      follow_up(store, targets)              the worker
    gateway     router(store, proxy)                   the gateway
    ingest      observe_runs(store, runs)              the hub, as live agents send their runs
    holds       reasons(store, state, pair)            the verdict: each holds back a pass
    passes      passing(store, agent, primary)         the canary: may stand in for a live pass
    doctor      live_agents(config), lines(config)     `shadowlane doctor`
"""

from importlib import import_module
from types import ModuleType
from typing import Literal

FEATURES = (
    "launcher",
    "safety",
    "alerts",
    "verdict",
    "compare",
    "backtest",
    "explain",
    "cases",
    "canary",
    "drills",
    "judge",
    "pacing",
)

Part = Literal[
    "commands", "routes", "pages", "metrics", "conditions", "jobs", "worker", "gateway", "ingest",
    "doctor", "holds", "passes",
]  # fmt: skip


def parts(part: Part) -> list[ModuleType]:
    """That module of each feature that has it."""
    packages = (import_module(f"shadowlane.{name}") for name in FEATURES)
    return [import_module(f"{each.__name__}.{part}") for each in packages if part in each.PARTS]
