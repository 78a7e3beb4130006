"""Versions of `desk_agent`, judged through the worker's own replay step."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from diffing import EvidenceTally, TrafficStatus, Verdict
from harness.processes import free_port
from shadow_core.capture import Captured
from shadow_core.replay import Envelope
from shadow_core.run import Run
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest
from shadow_store.config import AgentConfig, ServiceConfig
from shadow_store.status import Spend
from shadow_worker.agent_target import client_session
from shadow_worker.door import Door
from shadow_worker.replaying import Lane, ReplayStep, Weighed
from shadowlane.backtest.candidates import lane_for

_AT_ONCE = 20  # conversations, after which the gate is polled


def start_desk(processes, version: str, **env: str) -> str:
    port = free_port()
    env |= {"SHADOWLANE_MODE": "shadow", "SHADOWLANE_VERSION": version}
    processes.asgi("harness.desk_agent:app", port, env, walled=True).wait_for_port(port)
    return f"http://127.0.0.1:{port}"


@dataclass
class Judged:
    verdict: Verdict
    tokens: int  # paid for, on both sides
    weighed: list[Weighed]


async def _capture(primary: Lane, order: str) -> Captured:
    """A replay with no tape stands for the primary, so that no service is needed."""
    body = json.dumps({"order": order}).encode()
    request = Request("POST", "/chat", [("content-type", "application/json")], body)
    mirrored = Mirrored(order, 0, request, Response(200), 1, conversation_digest(order))
    run = await primary.run(Captured(mirrored, Run(order)), Envelope(order, request), 30, Spend())
    return Captured(mirrored, run)


async def _batches(step, primary, candidate, size, seed) -> AsyncIterator[list[Weighed]]:
    async def weigh(number: int) -> Weighed:
        capture = await _capture(primary, f"{seed}-{number}")
        return (await step.weigh(capture, [candidate], 30, Spend()))[0]

    for start in range(0, size, _AT_ONCE):
        yield await asyncio.gather(*map(weigh, range(start, min(size, start + _AT_ONCE))))


async def _judge(urls: list[str], size: int, seed: str, worker: dict) -> Judged:
    agents = {side: AgentConfig(url=url) for side, url in zip(_SIDES, urls, strict=True)}
    config = ServiceConfig(name="desk", primary={"url": "http://127.0.0.1:9"}, worker=worker)
    tally, weighed = EvidenceTally(config, TrafficStatus(write_tools=["refund"])), []
    async with client_session() as session:
        door = Door.of(config)
        primary, candidate, control = (
            lane_for(side, agent, config, session, door) for side, agent in agents.items()
        )
        await door.shake_hands()
        step = ReplayStep(config, control, door)
        async for batch in _batches(step, primary, candidate, size, seed):
            weighed += batch
            for each in batch:
                tally.add(each.evidence)
            tally.close_conversations()
            if (verdict := tally.verdict()).verdict != "wait":
                break
    return Judged(verdict, candidate.tokens + control.tokens, weighed)


_SIDES = "primary", "candidate", "control"


def judge(primary: str, candidate: str, control: str, size: int, seed="0", **worker) -> Judged:
    """Until the first verdict that is not `wait`, or for `size` conversations."""
    return asyncio.run(_judge([primary, candidate, control], size, str(seed), worker))
