"""One step of a rollout: gather what has happened, have it decided, and store the decision."""

import asyncio
import functools
import time

import structlog

from shadow_core.errors import RecordError
from shadow_worker.door import why_no_replays
from shadowlane.canary import _deciding as deciding, _examples
from shadowlane.canary._allowing import allowed_by
from shadowlane.canary._judging import conversation_values
from shadowlane.canary._running import canary_health, primary_handshake, stage_health
from shadowlane.canary._traits import trait_values
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Action, CanaryCheck, Progress, Rollout
from shadowlane.canary.store import Canary
from shadowlane.config import Store
from shadowlane.jobs.define import job
from shadowlane.verdict.live import assess

log = structlog.get_logger()

_MAX_BATCHES = 100  # so that a backlog of conversations does not put off judging those counted
_UNCONFIGURED_SECONDS = 10


async def step(store: Store, config: CanaryConfig | None) -> None:
    canary = Canary(store.link)
    rollout = await canary.rollout()
    if rollout is None or rollout.status == "handed_over":
        return
    if config is None:
        # Left `finished`, a rollout would send everyone to the next canary that is configured.
        if rollout.status == "finished" and deciding.runs_new_version(
            await primary_handshake(store.config.primary), rollout
        ):
            reason = f"the primary now runs {rollout.version}, and the config has no canary"
            await _move(canary, rollout, "hand_over", reason, [])
        return
    decide = _decide_under_way if rollout.is_under_way else _decide_afterwards
    progress, action, reason = await decide(store, config, rollout)
    await canary.set_progress(progress)
    named = _examples.named_in(reason or rollout.reason, progress.checks)
    await _examples.pin(store.link, rollout.id, named)
    if action:
        await _move(canary, rollout, action, reason, progress.checks)


async def _move(
    canary: Canary, rollout: Rollout, action: Action, reason: str, checks: list[CanaryCheck]
) -> None:
    moved, transition = rollout.after(action, time.time(), "", reason, checks)
    if await canary.move(rollout, moved, transition):
        log.info(f"canary_{transition.action}", stage=transition.stage, reason=reason)


async def _decide_under_way(
    store: Store, config: CanaryConfig, rollout: Rollout
) -> deciding.Decision:
    canary = Canary(store.link)
    for _ in range(_MAX_BATCHES):
        if not await canary.count_idle(rollout, functools.partial(conversation_values, rollout)):
            break
    shadow = await assess(store, candidate=rollout.version)
    if (allowed := await allowed_by(store, shadow, rollout.allowed)) != rollout.allowed:
        rollout.allowed = allowed
        await canary.allow(rollout)
    counts, examples = await canary.counts(), await canary.examples()
    # Wrong writes cannot wait for their conversations to go idle. Read last, none counts twice.
    await canary.add_open(counts, examples, trait_values)
    decision = deciding.decide_on_counts(config, rollout, counts, examples, time.time())
    if decision.action:
        return decision
    health, primary = await asyncio.gather(
        stage_health(store, config, rollout), primary_handshake(store.config.primary)
    )
    why = await why_no_replays(store, shadow.state)
    seen = deciding.Surroundings(shadow.verdict, shadow.evidence.pair.build, health, primary, why)
    return deciding.decide_on_stage(config, rollout, counts, decision.progress, seen)


async def _decide_afterwards(
    store: Store, config: CanaryConfig, rollout: Rollout
) -> deciding.Decision:
    progress = await Canary(store.link).progress(rollout)
    progress = progress or Progress(rollout.id, 0, rollout.stage, 0, "")
    progress.at = time.time()
    primary = await primary_handshake(store.config.primary)
    if rollout.status == "rolled_back":
        return deciding.watch_after_rollback(rollout, progress, primary)
    health = await canary_health(config, rollout)
    return deciding.decide_on_handover(config, rollout, progress, health, primary)


async def _has_work(store: Store) -> bool:
    """Without a canary, only a finished rollout is left to be handed over."""
    if store.config.canary:
        return True
    try:
        rollout = await Canary(store.link).rollout()
    except RecordError:
        return True  # the step reports it
    return rollout is not None and rollout.status == "finished"


@job(
    "canary_step",
    "steps",
    every=lambda config: config.canary.step_every if config.canary else _UNCONFIGURED_SECONDS,
    only_if=_has_work,
)
async def canary_step(store: Store) -> None:
    await step(store, store.config.canary)
