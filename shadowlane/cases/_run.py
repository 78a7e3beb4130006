"""`shadowlane cases run`: its inputs, the trials, and the files that it leaves."""

import asyncio
import contextlib
import hashlib
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError
from rich.console import Console
from rich.progress import Progress

from diffing.cases.summary import Trial, summarise
from shadow_core.cases.format import Case
from shadow_core.cases.play import CaseSetup
from shadow_core.cases.summary import CasesSummary
from shadow_core.config.load import load_part
from shadow_core.config.policy import Policy
from shadow_core.config.replays import ModelEndpoints, WorkerConfig
from shadow_core.config.values import HeaderValues, Share, Url
from shadow_core.errors import ConfigError, RecordError, ShadowlaneError
from shadow_core.replay import Handshake
from shadow_core.text import read_text, write_text
from shadow_core.wire.shapes import loads, obj
from shadow_store.config import AgentConfig, WallConfig
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.door import Door
from shadowlane.cases._examples import FAILED, examples_of
from shadowlane.cases._trials import run_trials
from shadowlane.cases.store import for_the_hub
from shadowlane.cli.hub_client import HubClient
from shadowlane.config import load_config
from shadowlane.examples.files import ExampleFiles, settings_in
from shadowlane.examples.records import Example


def option(name: str, kind: Any, value: Any) -> Any:
    """An option's value, read as the config would read it."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{name}: {problem[:1].lower()}{problem[1:]}") from None


def share(name: str, text: str) -> float:
    with contextlib.suppress(ValueError):  # as a number, a bare `5` gets the advice to write 5%
        return float(option(name, Share, float(text)))
    return float(option(name, Share, text))


def headers_of(lines: Sequence[str]) -> dict[str, str]:
    if any(":" not in line for line in lines):
        raise ConfigError("--header: write it like 'Authorization: Bearer TOKEN'")
    pairs = (line.split(":", 1) for line in lines)
    return dict(option("--header", HeaderValues, {name.strip(): value for name, value in pairs}))


class _CasesConfig(Policy):
    worker: WorkerConfig = WorkerConfig()
    wall: WallConfig = WallConfig()
    model_endpoints: ModelEndpoints = Field(default_factory=list)


def agent_and_setup(agent: str, config: Path | None) -> tuple[AgentConfig, CaseSetup, Door]:
    """`agent` is a URL, or a side of the config. With a URL, the config needs only `tools`."""
    if agent in ("candidate", "control"):
        if config is None:
            raise ConfigError("name a shadow agent with --agent URL, or a config with -c")
        whole = load_config(config)
        if whole.kind != "agent":
            raise ConfigError(f"{config}: cases run on an agent, and this shadows a bare model")
        if (chosen := getattr(whole, agent)) is None:
            raise ConfigError(f"{config} has no {agent}")
        return chosen, CaseSetup(whole, whole.worker), Door.of(whole)
    url = option("--agent", Url, agent)
    part = load_part(config, _CasesConfig) if config else _CasesConfig()
    return (
        AgentConfig(url=url),
        CaseSetup(part, part.worker),
        Door(part.wall.required, None, part.model_endpoints),
    )


def run_cases(
    door: Door,
    side: str,
    agent: AgentConfig,
    cases: list[Case],
    setup: CaseSetup,
    trials: int,
    concurrency: int,
) -> tuple[list[Trial], CasesSummary]:
    # What is given on the command line stands above the config's headers.
    given = {name.lower() for name in setup.headers}
    headers = {name: value for name, value in agent.headers.items() if name.lower() not in given}
    agent = agent.model_copy(update={"headers": headers})
    console = Console(stderr=True)

    async def run() -> tuple[Handshake, list[Trial]]:
        async with client_session() as session:
            door.add(side, AgentTarget(side, agent, session))
            await door.shake_hands()
            about = door.handshakes[0]
            with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
                task = bar.add_task("Running trials", total=len(cases) * trials)
                return about, await run_trials(
                    door, side, cases, setup, trials, concurrency, lambda: bar.advance(task)
                )

    about, done = asyncio.run(run())
    faults = b"".join(fault.to_json() for fault in setup.faults)
    drill = f"+{hashlib.sha256(faults).hexdigest()[:8]}" if faults else ""
    summary = summarise(done, about.version, time.time(), drill)
    names = json.dumps(sorted(case.name for case in cases)).encode()
    summary.build, summary.suite = about.build, hashlib.sha256(names).hexdigest()[:8] + drill
    return done, summary


def keep_examples(
    summary: CasesSummary,
    trials: list[Trial],
    side: str,
    setup: CaseSetup,
    config: Path | None,
    with_passed: bool,
) -> list[Example]:
    """Those of failed cases are written to `data_dir`. Where that fails, the results stand."""
    examples: list[Example] = []
    try:
        if with_passed or summary.total.passed < summary.total.trials:
            settings = settings_in(config)
            examples = examples_of(summary, trials, side, setup, settings, with_passed)
            ExampleFiles(settings).keep(each for each in examples if FAILED in each.tags)
    except ShadowlaneError as error:
        print(f"warning: no trial was kept: {error}", file=sys.stderr)
        for case in summary.cases if not with_passed else ():
            case.example = None
    return examples


def send(summary: CasesSummary, examples: list[Example], client: HubClient) -> None:
    for example in examples:
        client.post("/v1/examples", **json.loads(example.to_json()))
    client.post("/v1/cases/results", **for_the_hub(summary).to_dict())


def read_baseline(path: Path) -> CasesSummary:
    try:
        baseline = CasesSummary.from_json(read_text(path))
        if not baseline.cases or not all(0 <= c.passed <= c.trials > 0 for c in baseline.cases):
            raise RecordError("its cases are missing, or their counts impossible")
    except RecordError as error:
        raise RecordError(f"{path} is no baseline from --save-baseline: {error}") from None
    return baseline


def check_replaceable(baseline: Path | None, runs: Path | None) -> None:
    """Before any trial, so that a slip of the hand costs neither a file nor tokens."""
    if baseline and baseline.exists():
        read_baseline(baseline)
    lines = read_text(runs).split("\n") if runs and runs.exists() else []
    if not all({"format", "calls"} <= obj(loads(line)).keys() for line in lines if line.strip()):
        raise ConfigError(f"--runs: {runs} holds something other than runs: name another file")


def summary_json(summary: CasesSummary) -> str:
    return json.dumps(json.loads(summary.to_json()), indent=2) + "\n"


def write_runs(path: Path, trials: list[Trial]) -> None:
    """A case is one conversation for the gate: its trials are no independent evidence."""
    lines = []
    for trial in trials:
        for run in trial.runs:
            calls = [
                replace(call, raised=call.raised and replace(call.raised, details=None))
                for call in run.calls
            ]
            bare = replace(run, calls=calls, system_prompt=None, opening=None, requests=None)
            record = json.loads(bare.to_json())
            lines.append(json.dumps(record | {"conversation": trial.case.name}) + "\n")
    write_text(path, "".join(lines))
