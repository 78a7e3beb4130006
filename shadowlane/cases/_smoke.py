"""Runs the chosen cases on a shadow agent whose reads are real."""

import asyncio
import time

from shadow_core.cases.files import load_cases
from shadow_core.cases.format import Case
from shadow_core.cases.play import CaseSetup
from shadow_core.cases.summary import SmokeResult
from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_core.run import Run
from shadow_store.status import Spend, add_spend_now
from shadow_store.stored import redactor_of
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.door import Door, Refused, halt_reason
from shadow_worker.targets import NotReady
from shadow_worker.tool_kinds import with_writes
from shadowlane.cases._examples import example_of
from shadowlane.cases._trials import run_trial
from shadowlane.cases.store import CaseResults
from shadowlane.config import Config, Store
from shadowlane.examples.records import Example, example_id
from shadowlane.examples.store import Examples

MAX_SECONDS = 600  # for one round
SETUP = "(setup)"  # the name under which a problem with the config or the files is reported
_MAX_PROBLEMS = 10


async def run_smoke(store: Store) -> None:
    state = await store.status.read()
    if reason := halt_reason(store.config, state):
        await store.status.add_total(f"smoke_skipped|{reason}")
        return
    results = CaseResults(store.link)
    failures = {result.name: result.failures for result in await results.smoke()}
    redactor = redactor_of(store.config)

    async def put(result: SmokeResult, spend: Spend, example: Example | None = None) -> None:
        result.failures = 0 if result.passed else failures.get(result.name, 0) + 1
        result.problems = [*map(redactor.text, result.problems[:_MAX_PROBLEMS])]
        spend.add("smoke_runs|passed" if result.passed else "smoke_runs|failed")
        if example:
            await Examples(store.link).keep([example])
            result.example = example.id
        await results.put_smoke(result)
        await add_spend_now(store.link, spend)

    door = Door.of(store.config, store)
    async with client_session() as session:
        try:
            side, cases = _chosen(store.config)
            door.add(side, AgentTarget(side, getattr(store.config, side), session))
            await door.shake_hands()
            await door.refresh()
            door.check_before(side)
        except ShadowlaneError as error:  # smoke runs that stopped unseen would be the worst kind
            await put(SmokeResult(SETUP, "", time.time(), False, str(error).splitlines()), Spend())
            return
        await results.keep_smoke({case.name for case in cases})
        known = with_writes(store.config.tool_policies(), state.handshakes)
        writes = [name for name, tool in known.items() if tool.kind == "write"]
        setup = CaseSetup(store.config, store.config.worker, live_reads=True, writes=writes)
        runs = [_run(door, side, case, setup, store.config) for case in cases]
        for done in asyncio.as_completed(runs):
            await put(*await done)
    await door.refresh()  # an uncovered tool must stop the workers and the next round too


def _chosen(config: Config) -> tuple[str, list[Case]]:
    assert config.smoke is not None
    side = config.smoke.side or ("control" if config.control else "candidate")
    if config.kind != "agent":
        raise ConfigError("smoke: a bare model has no tools to try; remove this section")
    if side not in config.sides:
        raise ConfigError("smoke.side: there is no control; add one, or choose the candidate")
    cases = load_cases(config.smoke.cases)
    if len(cases) > (most := config.smoke.max_cases):
        raise ConfigError(f"smoke.cases names {len(cases)} cases, and smoke.max_cases is {most}")
    return side, cases


async def _run(
    door: Door, side: str, case: Case, setup: CaseSetup, config: Config
) -> tuple[SmokeResult, Spend, Example | None]:
    result, spend = SmokeResult(case.name, case.category, time.time(), False), Spend()
    try:
        async with asyncio.timeout(MAX_SECONDS):
            trial = await run_trial(door, side, case, 1, setup, spend)
    except (NotReady, Refused, TimeoutError) as error:
        result.problems = [str(error) or f"still running after {MAX_SECONDS} s"]
        return result, spend, None
    trial.grade.problems += _broken_reads(case, trial.runs)
    result.problems = trial.grade.problems
    result.passed, result.version = not result.problems, trial.runs[0].version
    result.seconds = sum(run.seconds or 0 for run in trial.runs)
    # A pass replaces the last pass, so the failure that an alert names can still be read.
    id = example_id("smoke", case.name, result.passed)
    title = f"A smoke run of {case.name} on {result.version}"
    return result, spend, example_of(id, title, trial, side, result.at, setup, config)


def _broken_reads(case: Case, runs: list[Run]) -> list[str]:
    """An agent that apologises for a dead tool makes no wrong effect, so this is looked for too."""
    problems = []
    for request, run in zip(case.requests, runs, strict=True):
        expected = {entry.tool for entry in request.tape if entry.raises}
        problems += [
            f"{call.tool} raised {call.raised.type.rpartition(':')[2]}: {call.raised.message[:200]}"
            for call in run.calls
            if call.raised and call.source == "live" and call.tool not in expected
        ]
    return [*dict.fromkeys(problems)]
