"""Stands in for a worker, and records comparisons through the store."""

import time
import uuid
from collections.abc import Iterable

from diffing import evidence_of
from harness.gate_traffic import Runs
from harness.runs import made_up
from harness.service import Service
from shadow_core.replay import Handshake
from shadow_core.run import Call
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store import Store
from shadow_store.status import AgentStatus, Pair, Spend, pair_of
from shadow_worker.recordings import Recordings


async def deploy(store: Store, build: str) -> Pair:
    """The candidate keeps its version's name, so only its build tells a redeploy."""
    handshakes = {"candidate": Handshake("shadow", "v2", build)}
    handshakes["control"] = Handshake("shadow", "v1", "first")
    pair = pair_of(store.config, "v1", handshakes["candidate"], 0)
    agents = {side: AgentStatus(time.time(), handshake) for side, handshake in handshakes.items()}
    await store.status.report("benchmark", 3600, agents, pair)
    return pair


async def record(store: Store, pair: Pair, traffic: Iterable[Runs], repeats: int) -> None:
    """Each comparison is recorded once, with the weight of `repeats`."""
    recordings = Recordings(store.config)
    await store.backlog.ensure_group()
    for runs in traffic:
        name = uuid.uuid4().hex
        mirrored = Mirrored(name, time.time(), Request("POST", "/"), Response(200), 1.0)
        await store.backlog.publish(name, 1, [mirrored], {})
        (entry,) = await store.backlog.take("benchmark", 1, 1)
        recording = recordings.of(evidence_of(*runs, store.config), mirrored, pair, Spend())
        recording.counts = [(key, n * repeats, other) for key, n, other in recording.counts]
        recording.sums = {key: amount * repeats for key, amount in recording.sums.items()}
        await store.record(entry, recording)


async def redeploy(service: Service, store: Store) -> tuple[dict, dict]:
    """The verdict before and after."""
    usual = made_up(Call("refund", {"order": 1}))
    await record(store, await deploy(store, "first"), [(usual, usual, usual)], repeats=300)
    before = service.verdict()
    await deploy(store, "second")
    return before, service.verdict()
