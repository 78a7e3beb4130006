"""Adds live runs, and the outcomes that an application posts, to a rollout's evidence."""

import dataclasses
from collections import Counter

from diffing import broken_rules, diffed_calls, tools_of
from shadow_core.asks import with_proposals
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_core.run import Run
from shadow_core.traffic import conversation_digest
from shadowlane.canary._checks import OTHER_TOOLS
from shadowlane.canary._control import canary_config
from shadowlane.canary.records import Assignment, CanaryObservation, Rollout, cause_name
from shadowlane.canary.store import Canary, OutcomeResult
from shadowlane.config import Config, Store

_MOST = 2**40  # keeps a nonsensical count within what Redis's Lua can add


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
                    CanaryObservation(assignment, wait, _sums(run, rollout, store.config), run.id)
                    for run, assignment in judged
                ]
            )
    return [run for run, assignment in assigned if not assignment or assignment.side == "primary"]


def _sums(run: Run, rollout: Rollout, config: Config) -> dict[str, float]:
    sums: Counter[str] = Counter(runs=1, run_errors=int(run.error is not None))
    if run.error:
        sums[cause_name("errors", f"the run failed ({run.error.kind})")] = 1
    if run.turns:
        sums.update(runs_with_turns=1, turns=len(run.turns))
    if run.tokens is not None:
        sums.update(runs_with_tokens=1, tokens=min(max(run.tokens, 0), _MOST))
    # Only the hub sees a live run, and it has no response to read the answer from.
    if run.answer is None and run.turns:
        run = dataclasses.replace(run, answer=run.turns[-1].text)
    try:
        run = with_proposals(run, config.tool_policies())
        for finding in broken_rules(run, config):
            sums["rules"] = sums[cause_name("rules", finding.title)] = 1
        for call in diffed_calls(run, tools_of([run], config), config):
            # One version's label must not hide a write that the other's runs count.
            is_write = call.write or call.tool.name in rollout.write_tools
            if is_write and call.call.outcome == "ok" and not call.call.handoff:
                known = call.tool.name in rollout.judged_tools
                sums[f"write:{call.tool.name if known else OTHER_TOOLS}"] += 1
    except RecordError:
        # A run past the diff's limits cannot be shown to have kept them.
        sums["rules"] = sums[cause_name("rules", "the run is too large to check")] = 1
    return dict(sums)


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
