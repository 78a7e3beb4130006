"""Keeps the runs that a canary sends to the hub: each in its example, and all of their writes."""

import json
import time
from collections.abc import Collection

from shadow_core.asks import with_proposals
from shadow_core.record import Json
from shadow_core.redact import CUT
from shadow_core.run import Call, Run
from shadow_store.canary_effects import CanaryEffect, CanaryEffects
from shadowlane.canary import ingest
from shadowlane.canary._examples import example_of
from shadowlane.canary.records import Assignment
from shadowlane.canary.store import Canary
from shadowlane.config import Config, Store
from shadowlane.examples.records import Exchange
from shadowlane.examples.store import Examples


async def observe_runs(store: Store, runs: list[Run]) -> list[Run]:
    """A run that ends after its rollout has is kept too, since its writes were as real."""
    assigned = ((run, Assignment.of_run(run.id)) for run in runs)
    if own := [(run, each) for run, each in assigned if each and each.side == "canary"]:
        rollout = await Canary(store.link).rollout()
        for run, assignment in own:
            is_latest = rollout and rollout.id == assignment.rollout
            stages = rollout.stages[assignment.stage :] if rollout and is_latest else []
            tools = rollout.write_tools if rollout else []
            await _keep(store, run, assignment, stages[0].name if stages else "", tools)
    return await ingest.observe_runs(store, runs)


async def _keep(
    store: Store, run: Run, assignment: Assignment, stage: str, write_tools: Collection[str]
) -> None:
    config, now = store.config, time.time()
    run = with_proposals(run, config.tool_policies())
    writes = [call for call in run.calls if _is_write(call, config, write_tools)]
    tools = [*dict.fromkeys(call.tool for call in writes)]
    tags = [f"write:{config.tool_name(tool)}" for tool in tools] + ["failed"] * bool(run.error)
    exchange = Exchange(run.id, now, run=run, writes=tools)
    example = example_of(assignment, "canary", run.version, exchange, tags)
    redactor, cut = config.redactor(), set()

    def kept(value: Json, order: int) -> Json:
        value, most = redactor.value(value), config.retention.max_effect_text
        if len(text := json.dumps(value, ensure_ascii=False)) <= most:
            return value
        cut.add(order)
        return text[:most] + CUT

    effects = []
    for order, call in enumerate(writes, 1):
        result = f"{call.raised.type}: {call.raised.message}" if call.raised else call.result
        effects.append(
            CanaryEffect(
                *(now, example.id, "", "canary", run.version, order, call.tool),
                *(kept(call.arguments, order), kept(result, order), call.source),
                *(call.impact and kept(call.impact, order), call.outcome),
                *(assignment.rollout, stage, assignment.conversation),
            )
        )
    amounts = {"cut": len(cut), "partial": int(bool(run.limits_hit))}
    await CanaryEffects(store.link).add_run(
        assignment.rollout, assignment.conversation, run.id, effects, amounts
    )
    await Examples(store.link).keep([example], extend=True)


def _is_write(call: Call, config: Config, write_tools: Collection[str]) -> bool:
    """One that failed counts, since a timeout may have taken effect. So does a proposal."""
    name = config.tool_name(call.tool)
    tool = config.tools.get(name)
    if call.handoff or call.only_reads or (call.proposed and call.outcome != "ok"):
        return False
    if tool and tool.sql and tool.argument_rules().is_query(call.arguments):
        return False
    return name in write_tools or call.agreed_kind(tool.kind if tool else None) == "write"
