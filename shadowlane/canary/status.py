"""Where the rollout stands, for the API, the console and the metrics."""

from dataclasses import dataclass, field

from shadow_core.record import Record
from shadowlane.canary.records import Progress, Rollout, Transition
from shadowlane.canary.store import Canary
from shadowlane.config import Store


@dataclass(slots=True)
class CanaryStatus(Record):
    rollout: Rollout | None = None
    stage: str | None = None
    share: float = 0.0  # of conversations, on the live canary
    progress: Progress | None = None
    transitions: list[Transition] = field(default_factory=list)  # the newest first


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
    return CanaryStatus(rollout, rollout.current.name, rollout.live_share, progress, history)
