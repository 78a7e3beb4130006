"""Replays a share of the compared requests once more, with faults."""

import asyncio
import itertools
import time
import zlib
from dataclasses import replace

import structlog

from diffing.cases.grading import drill_findings
from shadow_core.replay import Envelope
from shadow_core.run import Call, Run
from shadow_store import StoreError
from shadow_store.status import Spend, add_spend_now
from shadow_store.stored import redactor_of
from shadow_worker.door import Door, Refused
from shadow_worker.follow_up import Compared, FollowUp
from shadow_worker.targets import Interrupted, NotReady, Skip
from shadowlane.config import Store
from shadowlane.drills.store import DrillExample, DrillFinding, Drills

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
        drills, envelope, pair_id = self._config.drills, compared.envelope, compared.pair_id
        if not drills.share or self._config.kind != "agent":
            return
        seed = zlib.crc32(f"{drills.seed}/{envelope.id}".encode())
        if seed / 2**32 >= drills.share:
            return
        try:
            await self._drill(
                compared.door, replace(envelope, faults=self._faults, seed=seed), pair_id
            )
        except Exception as error:  # the comparison is recorded, and must not be tried again
            expected = isinstance(error, StoreError)
            log.warning("drill_failed", run_id=envelope.id, error=str(error), exc_info=not expected)

    async def _drill(self, door: Door, envelope: Envelope, pair_id: str) -> None:
        store = self._store
        if not any(map(self._may_get_a_fault, envelope.tape)):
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
                group.create_task(self._drill_side(door, side, envelope, pair_id))

    def _may_get_a_fault(self, call: Call) -> bool:
        """Going by the primary's calls spares the tokens of a replay in which nothing fires."""
        name = self._config.tool_name
        return not call.handoff and any(
            call.kind != "state" if fault.tool == "*" else name(fault.tool) == name(call.tool)
            for fault in self._faults
        )

    async def _drill_side(self, door: Door, side: str, envelope: Envelope, pair: str) -> None:
        spend = Spend()
        try:
            run = (await door.replay(side, envelope, spend)).run
        except Refused as refused:
            spend.add(f"drills_skipped|{refused.reason}")
        except (NotReady, Interrupted, Skip):
            spend.add("drills_skipped|agent_unavailable")
        else:
            await self._grade(side, run, pair, spend)
        await add_spend_now(self._store.link, spend)

    async def _grade(self, side: str, run: Run, pair: str, spend: Spend) -> None:
        # An agent that never replied left no calls to show the fault, and is what drills are for.
        if any(call.fault for call in run.calls) or (run.error and run.error.kind == "timeout"):
            found = drill_findings(run, self._config)
            spend.add(f"drills|{side}")
            for kind in {finding.kind for finding in found}:
                spend.add(f"drill_findings|{side}|{kind}")
            findings = [DrillFinding(each.key, each.title, each.kind) for each in found]
            await self._drills.add(pair, findings, self._example(side, run, findings))
        else:
            spend.add("drills_skipped|no_fault_fired")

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


def follow_up(store: Store) -> FollowUp:
    return DrillRunner(store)
