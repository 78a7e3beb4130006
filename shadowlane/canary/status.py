"""Where the rollout stands, for the API, the console and the metrics."""

import time
from collections import Counter
from dataclasses import dataclass, field

from shadow_core.record import Record
from shadow_store.canary_effects import CanaryEffects
from shadowlane.canary import _discards, _examples
from shadowlane.canary._running import still_served
from shadowlane.canary.records import Progress, Rollout, Transition
from shadowlane.canary.store import Canary
from shadowlane.config import Store

_UNWATCHED_SECONDS = 60
_UNWATCHED_STEPS = 5
_UNCONFIGURED = (
    "the config has no `canary`, so gateways that use it send everyone to the primary: "
    "put it back to go on, or run `shadowlane canary rollback`"
)


@dataclass(slots=True)
class ReadOnlyResult(Record):
    result: str  # `served`, or why the primary answered
    requests: int
    meaning: str


@dataclass(slots=True)
class CanaryStatus(Record):
    rollout: Rollout | None = None
    stage: str | None = None
    share: float = 0.0  # of conversations, on the live canary
    progress: Progress | None = None
    transitions: list[Transition] = field(default_factory=list)  # the newest first
    summary: str = ""  # what is happening, in a sentence
    problem: str = ""  # how that differs from what `rollout.status` implies
    read_only_share: float = 0.0  # of conversations, which the candidate may answer
    read_only: list[ReadOnlyResult] = field(default_factory=list)  # the commonest first
    writes: int = 0  # that the canary has attempted
    gaps: list[str] = field(default_factory=list)  # how the kept writes may fall short of them
    # By `ROLLOUT:DIGEST`, the example of each conversation that is named above, if it is kept.
    examples: dict[str, str] = field(default_factory=dict)


async def canary_status(store: Store, transitions: int = 50) -> CanaryStatus:
    canary = Canary(store.link)
    rollout = await canary.rollout()
    if rollout is None:
        return CanaryStatus()
    progress = await canary.progress(rollout)
    if progress and (progress.stage != rollout.stage or rollout.is_over):
        progress.waiting_for = ""
        progress.traffic = progress.traffic if progress.stage == rollout.stage else 0
    history = await canary.transitions(transitions) if transitions else []
    status = CanaryStatus(rollout, rollout.current.name, rollout.live_share, progress, history)
    config = store.config.canary
    if rollout.is_over:
        if rollout.status == "rolled_back" and config and progress and progress.handover_since:
            status.problem = still_served(rollout)
    elif config is None:
        status.problem, status.share = _UNCONFIGURED, 0.0
        if progress:
            progress.waiting_for = ""
    else:
        if progress:
            status.problem = progress.problem
            status.share = 0 if progress.is_down or progress.is_bypassed else status.share
        age = time.time() - (progress.at if progress else rollout.stage_started_at)
        if age > max(_UNWATCHED_SECONDS, _UNWATCHED_STEPS * config.step_every):
            unwatched = f"nothing has looked at the canary for {age / 60:.0f} min: run `jobs`"
            status.problem = "; before that, ".join(filter(None, (unwatched, status.problem)))
    status.summary = f"{rollout.version} {_standing(rollout, status.problem, config is not None)}"
    if rollout.is_under_way and config and progress and progress.primary:
        status.summary += f"; the primary now runs {progress.primary}, not {rollout.primary}"
    if rollout.current.kind == "read_only" and rollout.is_under_way and config:
        status.read_only_share = 0 if progress and progress.is_down else rollout.current.share
    await _add_kept(store, rollout, status)
    return status


async def _add_kept(store: Store, rollout: Rollout, status: CanaryStatus) -> None:
    effects, results = CanaryEffects(store.link), Counter[str]()
    for name, count in (await effects.counts(rollout.id, _discards.COUNTED)).items():
        results[name.partition("|")[2]] += count
    status.read_only = [
        ReadOnlyResult(result, count, _discards.explain(result))
        for result, count in results.most_common()
    ]
    tally = await effects.tally(rollout.id)
    status.writes, status.gaps = tally.writes, tally.gaps()
    told = [(each.rollout, each.reason, each.checks) for each in status.transitions]
    told.append((rollout.id, rollout.reason, []))
    if progress := status.progress:
        told.append((rollout.id, f"{progress.waiting_for} {progress.problem}", progress.checks))
    named = [(id, each) for id, text, checks in told for each in _examples.named_in(text, checks)]
    status.examples = await _examples.kept_ids(store.link, named)


def _standing(rollout: Rollout, problem: str, is_configured: bool) -> str:
    if rollout.status == "handed_over":
        return "is now the primary"
    if rollout.status == "rolled_back":
        if problem:
            return "is off the canary, but the primary still serves it"
        return f"was rolled back: {rollout.reason}"
    if not is_configured:
        return "is not being rolled out, since the config has no canary"
    if rollout.status == "finished":
        rest = "but needs attention" if problem else "and the canary serves everyone"
        return f"has finished its rollout, {rest}"
    if problem:
        return f"needs attention at stage {rollout.current.name}"
    return f"is {rollout.status.replace('_', ' ')} at stage {rollout.current.name}"
