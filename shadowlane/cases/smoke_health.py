"""The smoke runs that bear on a pair of versions, and whether their results are still news."""

from dataclasses import dataclass, field

from shadow_core.cases.summary import SmokeResult
from shadow_worker.door import halt_reason
from shadowlane.cases.store import CaseResults
from shadowlane.config import Store
from shadowlane.verdict.live import Assessment

_MISSED_ROUNDS = 3
_LEAST_SILENCE = 60  # seconds; a round itself takes some
_HALTED = {"paused": "shadowing is paused", "budget_spent": "today's token budget is spent"}


@dataclass
class SmokeHealth:
    results: list[SmokeResult] = field(default_factory=list)
    stopped: str = ""  # why no round runs, so that an earlier pass says nothing of now


async def smoke_health(store: Store, assessment: Assessment) -> SmokeHealth:
    if (config := store.config.smoke) is None:
        return SmokeHealth()
    results, pair = await CaseResults(store.link).smoke(), assessment.evidence.pair
    stopped = ""
    if reason := halt_reason(store.config, assessment.state):
        stopped = _HALTED[reason]
    elif results:
        silence = assessment.ledger.now - max(each.at for each in results)
        if silence > max(_LEAST_SILENCE, _MISSED_ROUNDS * config.every):
            stopped = "the last rounds were missed, as they are when no `jobs` role runs"
    # Only the latest smoke runs are kept, and they say nothing of another version.
    versions = {pair.candidate, pair.primary}
    if assessment.current:
        # A launched control is named after its commit, and a run that reached no agent has no name.
        versions |= {"", *(each.version for each in assessment.state.handshakes)}
    is_known = assessment.pair_id is not None
    return SmokeHealth([e for e in results if not is_known or e.version in versions], stopped)
