"""Adds live runs, and the outcomes that an application posts, to a rollout's evidence."""

from shadow_core.errors import ShadowlaneError
from shadow_core.run import Run
from shadow_core.traffic import conversation_digest
from shadowlane.canary._control import canary_config
from shadowlane.canary._measuring import run_sums
from shadowlane.canary.records import Assignment, CanaryObservation
from shadowlane.canary.store import Canary, OutcomeResult
from shadowlane.config import Store


async def observe_runs(store: Store, runs: list[Run]) -> list[Run]:
    """Returns the runs that may serve as tapes, which a canary's never do."""
    assigned = [(run, Assignment.of_run(run.id)) for run in runs]
    judged = [(run, assignment) for run, assignment in assigned if assignment]
    if judged and store.config.canary:
        canary = Canary(store.link)
        if (rollout := await canary.rollout()) and rollout.is_under_way:
            # Long enough for the gateway's word, which says how long the conversation may idle.
            wait = min(store.config.worker.run_wait, store.config.worker.conversation_idle)
            await canary.observe(
                [
                    CanaryObservation(
                        assignment, wait, run_sums(run, rollout, store.config), run.id
                    )
                    for run, assignment in judged
                ]
            )
    return [run for run, assignment in assigned if not assignment or assignment.side == "primary"]


async def add_outcome(
    store: Store, name: str, value: float, run: str | None, conversation: str | None
) -> OutcomeResult:
    outcomes = canary_config(store.config).outcomes
    if name not in outcomes:
        listed = ", ".join(outcomes) or "none"
        raise ShadowlaneError(f"{name!r} is not in canary.outcomes, which lists {listed}")
    low, high = outcomes[name].min, outcomes[name].max
    if not low <= value <= high:
        raise ShadowlaneError(
            f"{name} is from {low:g} to {high:g} (canary.outcomes), not {value:g}"
        )
    canary = Canary(store.link)
    rollout, stage = await canary.rollout(), None
    if rollout is None:
        return "not_judged"
    if conversation is not None:
        digest = conversation_digest(conversation)
    elif (assignment := Assignment.of_run(run or "")) and assignment.rollout == rollout.id:
        digest, stage = assignment.conversation, assignment.stage
    else:
        return "not_judged"
    share = (value - low) / (high - low)
    badness = 1 - share if outcomes[name].better == "higher" else share
    return await canary.add_outcome(rollout, digest, stage, f"outcome:{name}", share, badness)
