"""Runs cases on a shadow agent, over the replay protocol."""

import asyncio
from collections.abc import Callable, Sequence

from diffing.cases.grading import grade
from diffing.cases.summary import Trial
from shadow_core.cases.format import Case
from shadow_core.cases.play import CaseSetup, play
from shadow_core.replay import Envelope, Replayed
from shadow_core.run import Run, RunError
from shadow_store.status import Spend
from shadow_worker.door import Door
from shadow_worker.targets import Interrupted, Skip


async def run_trial(
    door: Door, side: str, case: Case, number: int, setup: CaseSetup, spend: Spend | None = None
) -> Trial:
    """A replay that breaks off is a crash of that run. Raises NotReady or Refused."""
    requests = []

    async def replay(envelope: Envelope) -> Replayed:
        requests.append(envelope.request)
        try:
            return await door.replay(side, envelope, spend)
        except Interrupted as error:
            problem = str(error)
        except Skip as skip:
            problem = skip.reason.replace("_", " ")
        return Replayed(Run(envelope.id, mode="shadow", error=RunError("crash", problem)))

    runs = await play(case, number, setup, replay)
    return Trial(case, runs, grade(case, runs, setup.policy, drill=bool(setup.faults)), requests)


async def run_trials(
    door: Door,
    side: str,
    cases: Sequence[Case],
    setup: CaseSetup,
    trials: int,
    concurrency: int,
    on_trial: Callable[[], object],
) -> list[Trial]:
    """In the order of the cases. Raises NotReady or Refused."""
    slots = asyncio.Semaphore(concurrency)

    async def run(case: Case, number: int) -> Trial:
        async with slots:
            trial = await run_trial(door, side, case, number, setup)
        on_trial()
        return trial

    tasks = [asyncio.create_task(run(case, n + 1)) for case in cases for n in range(trials)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
