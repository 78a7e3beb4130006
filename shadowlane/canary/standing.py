"""Tells the verdict what became of a build's rollout."""

from shadow_core.errors import RecordError
from shadow_store.status import Pair
from shadowlane.canary._examples import without_digests
from shadowlane.canary.store import MAX_TRANSITIONS, Canary
from shadowlane.config import Store
from shadowlane.verdict.standing import RolledOut


async def rolled_out(store: Store, pair: Pair) -> RolledOut | None:
    canary = Canary(store.link)
    try:
        latest = await canary.rollout()
    except RecordError:  # the canary's step reports it, and rollbacks are kept apart
        latest = None
    if latest and (latest.version, latest.build) == (pair.candidate, pair.build):
        if latest.status == "rolled_back":
            return RolledOut("rolled_back", without_digests(latest.reason))
        if latest.status == "handed_over":
            return RolledOut("handed_over", latest.current.name)
        return RolledOut("under_way" if latest.is_under_way else "finished", latest.current.name)
    if (why := await canary.why_rolled_back(pair.candidate, pair.build)) is None:
        return None
    # It may have been started again by force, and have gone through. The log names no build, but
    # a forced start names the rollback that it overruled.
    own = (t for t in await canary.transitions(MAX_TRANSITIONS) if t.version == pair.candidate)
    last = next(own, None)
    if last and last.action == "hand_over":
        start = next((t for t in own if t.rollout == last.rollout and t.action == "start"), None)
        if start and f"was rolled back ({why})" in start.reason:
            return RolledOut("handed_over", last.stage)
    return RolledOut("rolled_back", without_digests(why))
