from pathlib import Path
from typing import TYPE_CHECKING

import typer

from shadowlane.cli.options import DEFAULT_CONFIG, ConfigFile

if TYPE_CHECKING:
    from shadowlane.config import Config


def _start(role: str, path: Path) -> "Config":
    from shadowlane.config import load_config
    from shadowlane.logs import configure_logging

    config = load_config(path)
    configure_logging(role)
    return config


def up(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway, a worker, the jobs and the hub, and Valkey unless redis_url is set."""
    from shadowlane._supervisor import supervise

    supervise(_start("up", config), config)


def gateway(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway alone: forward, sample and mirror."""
    from shadowlane.roles import run_gateway

    run_gateway(_start("gateway", config))


def worker(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run one worker alone: replay, diff and record."""
    from shadowlane.roles import run_worker

    run_worker(_start("worker", config))


def jobs(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the jobs alone: alerts, the judge, canary steps and smoke runs."""
    from shadow_worker.lifecycle import run_async
    from shadowlane.jobs.runner import run_jobs

    run_async(run_jobs(_start("jobs", config)))


def hub(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the hub alone: the console, the API and the metrics."""
    from shadowlane.hub.app import serve

    serve(_start("hub", config))


def register(app: typer.Typer) -> None:
    for command in (up, gateway, worker, jobs, hub):
        app.command(rich_help_panel="Run")(command)
