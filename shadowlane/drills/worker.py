"""Replays a share of the compared requests once more, with faults."""

import asyncio
import itertools
import time
import zlib
from dataclasses import replace

import structlog

from diffing.cases.grading import drill_findings
from shadow_core.run import Call, Run
from shadow_store import StoreError
from shadow_store.status import Spend, add_spend_now
from shadow_store.stored import redactor_of
from shadow_worker.door import Refused
from shadow_worker.participants import Compared, Participant
from shadow_worker.replaying import complete
from shadow_worker.targets import Interrupted, NotReady, Skip
from shadowlane.config import Store
from shadowlane.drills.store import DrillExample, DrillFinding, Drills
from shadowlane.examples.making import exchange_of
from shadowlane.examples.records import Example, example_id
from shadowlane.examples.store import Examples

log = structlog.get_logger()

_MAX_CALLS = 30  # lines of one example


class DrillRunner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._config = store.config
        self._drills = Drills(store.link)
        self._faults = [fault.fault() for fault in store.config.drills.faults]

    async def after_comparison(self, compared: Compared) -> None:
        """Drill a request that has just been compared, if it is chosen. Never raises."""
        drills, envelope = self._config.drills, compared.envelope
        if not drills.share or self._config.kind != "agent":
            return
        seed = zlib.crc32(f"{drills.seed}/{envelope.id}".encode())
        if seed / 2**32 >= drills.share:
            return
        try:
            faulty = replace(envelope, faults=self._faults, seed=seed)
            await self._drill(replace(compared, envelope=faulty))
        except Exception as error:  # the comparison is recorded, and must not be tried again
            expected = isinstance(error, StoreError)
            log.warning("drill_failed", run_id=envelope.id, error=str(error), exc_info=not expected)

    async def _drill(self, drilled: Compared) -> None:
        store, door = self._store, drilled.door
        if not any(map(self._may_get_a_fault, drilled.envelope.tape)):
            await store.status.add_total("drills_skipped|no_such_call")
            return
        if rate := self._config.worker.rate:
            await asyncio.sleep(await store.status.reserve_replay(rate))
        await door.refresh()
        try:
            door.check_before("candidate")
        except Refused as refused:  # counted once, and the control is not drilled alone
            await store.status.add_total(f"drills_skipped|{refused.reason}")
            return
        async with asyncio.TaskGroup() as group:
            for side in store.config.sides[1:]:
                group.create_task(self._drill_side(side, drilled))

    def _may_get_a_fault(self, call: Call) -> bool:
        """Going by the primary's calls spares the tokens of a replay in which nothing fires."""
        name = self._config.tool_name
        return not call.handoff and any(
            call.kind != "state" if fault.tool == "*" else name(fault.tool) == name(call.tool)
            for fault in self._faults
        )

    async def _drill_side(self, side: str, drilled: Compared) -> None:
        spend = Spend()
        try:
            replayed = await drilled.door.replay(side, drilled.envelope, spend)
        except Refused as refused:
            spend.add(f"drills_skipped|{refused.reason}")
        except (NotReady, Interrupted, Skip):
            spend.add("drills_skipped|agent_unavailable")
        else:
            complete(replayed.run, replayed.response, self._config)
            await self._grade(side, replayed.run, drilled, spend)
        await add_spend_now(self._store.link, spend)

    async def _grade(self, side: str, run: Run, drilled: Compared, spend: Spend) -> None:
        # An agent that never replied left no calls to show the fault, and is what drills are for.
        if any(call.fault for call in run.calls) or (run.error and run.error.kind == "timeout"):
            found = drill_findings(run, self._config)
            spend.add(f"drills|{side}")
            for kind in {finding.kind for finding in found}:
                spend.add(f"drill_findings|{side}|{kind}")
            findings = [DrillFinding(each.key, each.title, each.kind) for each in found]
            example = self._example(side, run, findings)
            if findings:
                example.example = await self._keep(example, run, findings, drilled)
            await self._drills.add(drilled.pair_id, findings, example)
        else:
            spend.add("drills_skipped|no_fault_fired")

    async def _keep(
        self, about: DrillExample, run: Run, findings: list[DrillFinding], drilled: Compared
    ) -> str:
        envelope, pair, side = drilled.envelope, drilled.pair_id, about.side
        example = Example(
            example_id("drill", pair, side, envelope.id),
            f"A drill on the {side}, {run.version}",
            [exchange_of(run, envelope.request, about.at, envelope.tools, self._config)],
            group=f"{pair}/{side}",
            tags=[finding.key for finding in findings],
            notes=[*about.findings, *(f"after the fault {fault}" for fault in about.faults)],
            conversation=drilled.mirrored.conversation,
            side=side,
            back=f"/cases?pair={pair}#drills",
        )
        await Examples(self._store.link).keep([example])
        return example.id

    def _example(self, side: str, run: Run, findings: list[DrillFinding]) -> DrillExample:
        text = redactor_of(self._config).text  # a model can make up a tool's name
        steps = [f"{text(call.tool)[:100]}: {call.fault or call.outcome}" for call in run.calls]
        faults = [step for step, call in zip(steps, run.calls, strict=True) if call.fault]
        repeats = [(step, len([*same])) for step, same in itertools.groupby(steps)]
        calls = [step if count == 1 else f"{step} ({count} times)" for step, count in repeats]
        return DrillExample(
            run.id,
            time.time(),
            side,
            [*dict.fromkeys(faults)][:_MAX_CALLS],
            [finding.title for finding in findings[:_MAX_CALLS]],
            calls[:_MAX_CALLS] + (["…"] if calls[_MAX_CALLS:] else []),
        )


def participant(store: Store) -> Participant:
    return DrillRunner(store)
