"""The runs that the candidates of one capture are set against, each made at most once."""

import asyncio
import time
from dataclasses import replace

from shadow_core.asks import with_proposals
from shadow_core.capture import Captured
from shadow_core.replay import Envelope, ToolPolicy
from shadow_core.run import Run, RunError
from shadow_store.config import ServiceConfig
from shadow_store.skips import explain_skip
from shadow_store.status import Spend
from shadow_worker._lane import Lane, fails_unlike
from shadow_worker.pauses import OwnPauses
from shadow_worker.reuse import offering, with_waits
from shadow_worker.targets import Skip
from shadow_worker.thinking import ThinkingRefused, may_be_for_its_thinking


class Baseline:
    """`is_reference`: the control's first run takes the place of an earlier primary's."""

    def __init__(
        self,
        config: ServiceConfig,
        control: Lane | None,
        capture: Captured,
        envelope: Envelope,
        spend: Spend,
        is_reference: bool,
        measure_noise: bool,
        own_pauses: OwnPauses | None = None,
    ) -> None:
        if config.worker.follow_ups and (is_reference or _may_write(capture.primary, envelope)):
            envelope = replace(envelope, keep_memory=True)
        self.capture, self.envelope, self.spend = capture, envelope, spend
        self.control_lane = control
        self.follow_ups: dict[object, asyncio.Task[Run | None]] = {}  # the control's
        self.is_reference = is_reference and control is not None
        self._config = config
        self._control = control
        self._run_on = own_pauses.run if own_pauses else Lane.run
        self._measures_noise = control is not None and (measure_noise or not is_reference)
        self._runs: dict[tuple[int, tuple[int, ...], bool], asyncio.Task[Run]] = {}

    def begin(self, trial: int) -> None:
        """Start the control's replay now, so that it runs at the same time as the candidate's."""
        if self.is_reference:
            self._started(0, self.envelope, [])
        elif self._measures_noise:
            self._started(trial, self.envelope, [])

    async def run_on(
        self, lane: Lane, sent: Envelope, patience: float, trial: int, afresh: bool = False
    ) -> Run | None:
        """Like `Lane.run`, and from that side's own pause if the request resumes one."""
        return await self._run_on(lane, self.capture, sent, patience, self.spend, trial, afresh)

    def cancel(self) -> None:
        for task in (*self._runs.values(), *self.follow_ups.values()):
            task.cancel()

    async def reference(self) -> Run:
        """Raises Skip."""
        if not self.is_reference:
            return self.capture.primary
        run = await self._started(0, self.envelope, [])
        if run.error:
            raise (ThinkingRefused if may_be_for_its_thinking(run) else Skip)("no_reference")
        return run

    async def control(self, trial: int, turns: list[int], candidate: Run) -> Run | None:
        """The run that shows the noise, when just these turns of the reference are offered."""
        reference = await self.reference()
        if not self._measures_noise:
            return None
        envelope = offering(self.envelope, reference, self._config.worker, turns)
        trial += self.is_reference
        run = await self._started(trial, envelope, turns)
        fails_alone = fails_unlike(candidate, reference) and not fails_unlike(run, reference)
        if fails_alone and self._control and self._control.kept:
            # It may be an outage, which a run kept from before did not meet.
            run = await self._started(trial, envelope, turns, afresh=True)
        control = replace(with_waits(run, reference))  # weighing may mark it as failed
        agent = self._config.control
        is_same = control.version == reference.version
        if not (
            is_unusable(control) or is_same or (agent and agent.stands_for(reference, control))
        ):
            control.error = RunError.of_other_version(control, reference)
        return control

    def _started(
        self, trial: int, envelope: Envelope, turns: list[int], afresh: bool = False
    ) -> "asyncio.Task[Run]":
        if (key := (trial, tuple(turns), afresh)) not in self._runs:
            self._runs[key] = asyncio.create_task(self._run(trial, envelope, afresh))
        return self._runs[key]

    async def _run(self, trial: int, envelope: Envelope, afresh: bool) -> Run:
        """A control in trouble gives an unusable run, since it may never hold up a `fail`."""
        assert self._control is not None
        watch, wait = self._control.watch, self._config.worker.control_wait
        away = 0 if watch.ready.is_set() else time.monotonic() - watch.unready_since
        try:
            run = await self.run_on(self._control, envelope, wait - away, trial, afresh)
        except Skip as skip:
            run, problem = None, explain_skip(skip.reason)
        else:
            problem = watch.problem or "it did not answer the handshake"
        return run or Run(envelope.id, mode="shadow", error=RunError("unusable", problem))


def _may_write(primary: Run, envelope: Envelope) -> bool:
    """Whether a shadow could lack one of its writes. If not, none need give back its saves."""
    return any(
        call.agreed_kind(envelope.tools.get(call.tool, ToolPolicy()).kind) == "write"
        for call in with_proposals(primary, envelope.tools).calls
    )


def is_unusable(control: Run) -> bool:
    return control.error is not None and control.error.kind == "unusable"
