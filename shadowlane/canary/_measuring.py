"""What one live run adds to its conversation's sums."""

import dataclasses
from collections import Counter

from diffing import broken_rules, diffed_calls, tools_of
from shadow_core.asks import with_proposals
from shadow_core.errors import RecordError
from shadow_core.run import Run
from shadow_worker.prices import price
from shadowlane.canary._checks import ACCEPTED_RULES, OTHER_TOOLS
from shadowlane.canary._traits import trait_sums
from shadowlane.canary.records import Rollout, cause_name
from shadowlane.config import Config

_MOST = 2**40  # keeps a nonsensical count within what Redis's Lua can add


def run_sums(run: Run, rollout: Rollout, config: Config) -> dict[str, float]:
    sums: Counter[str] = Counter(runs=1, run_errors=int(run.error is not None))
    if run.error:
        sums[cause_name("errors", f"the run failed ({run.error.kind})")] = 1
    if run.turns:
        sums.update(runs_with_turns=1, turns=len(run.turns))
    if run.tokens is not None:
        sums.update(runs_with_tokens=1, tokens=min(max(run.tokens, 0), _MOST))
    # Only the hub sees a live run, and it has no response to read the answer from.
    answer = run.turns[-1].text if run.answer is None and run.turns else run.answer
    run = dataclasses.replace(run, answer=answer, turns=[*map(dataclasses.replace, run.turns)])
    if run.tokens is None or abs(run.tokens) < _MOST:
        price(run)
    if (cost := run.cost) is not None and 0 <= cost < _MOST:
        sums.update({"runs_with_cost": 1, "cost": cost})
    try:
        run = with_proposals(run, config.tool_policies())
        for finding in broken_rules(run, config):
            check = ACCEPTED_RULES if finding.key in rollout.allowed else "rules"
            sums[check] = sums[cause_name(check, finding.title)] = 1
        writes = [
            call
            for call in diffed_calls(run, tools_of([run], config), config)
            # One version's label must not hide a write that the other's runs count.
            if call.write or call.tool.name in rollout.write_tools
            if call.call.outcome == "ok" and not call.call.handoff
        ]
    except RecordError:
        # A run past the diff's limits cannot be shown to have kept them.
        sums["rules"] = sums[cause_name("rules", "the run is too large to check")] = 1
        return dict(sums)
    for call in writes:
        known = call.tool.name in rollout.judged_tools
        sums[f"write:{call.tool.name if known else OTHER_TOOLS}"] += 1
    effects = [call for call in writes if not call.call.only_reads]
    return {**sums, **trait_sums(run, effects, config.redactor())}
