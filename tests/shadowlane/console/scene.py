"""A hub on its own Valkey, filled through the real diff, redaction and store."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import redis

from diffing.gate._capture_evidence import evidence_of
from harness.processes import free_port
from harness.service import Service
from shadow_core.replay import DeclaredTool, Handshake
from shadow_core.run import Call, Run, Turn
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest
from shadow_store import Store
from shadow_store.status import AgentStatus, Spend, pair_of
from shadow_worker.recordings import Recordings, add_spend
from shadowlane.config import load_config
from shadowlane.review.labels.worker import PairKeeper

TOKEN = "the-hub-token"
INGEST_TOKEN = "the-ingest-token"
# Breaks out of text, an attribute, a title, a script, a template and a sentence's backticks.
MARKUP = """"'></title></script></pre><img id=hit src=x onerror=alert(1)>`<i id=hit>`{{7*7}}"""


def read(tool="get_order", **arguments):
    return Call(tool, arguments or {"order": "A-1"}, "read", result={"days": 87}, source="tape")


def write(tool="refund", source="simulated", **arguments):
    return Call(tool, arguments or {"amount": 52}, "write", result="done", source=source)


def run(*calls, answer="I cannot refund it.", id="run", **fields):
    turn = Turn("scripted", input_tokens=100, output_tokens=20, cost=0.01)
    return Run(id, turns=[turn], calls=[*calls], answer=answer, **fields)


def extra_refunds(count, every=2):
    """The primary's, the candidate's and the control's runs."""
    return [
        (run(read()), run(write()) if number % every == 0 else run(read()), run(read()))
        for number in range(count)
    ]


class Scene(Service):
    def __init__(self, processes, token=TOKEN, **config):
        nobody = f"http://127.0.0.1:{free_port()}"
        features = {
            "tools": {"refund": "write", "get_order": "read"},
            "canary": {"url": nobody, "stages": [{"share": "5%", "advance": "approval"}, "100%"]},
            "judge": {"url": nobody, "model": "scripted", "min_scored": 1},
            "worker": {"tokens_per_day": 1_000_000},
        }
        super().__init__(processes, token=token, **features | config)
        if token:
            self.env["SHADOWLANE_INGEST_TOKEN"] = INGEST_TOKEN
        self.settings = load_config(self.config_path)
        self.sent = 0
        self.start("hub")

    def clear(self):
        with redis.Redis(port=self.ports["redis"]) as server:
            server.flushall()

    def with_store(self, work):
        """In a thread, since Playwright keeps a loop running in this one."""

        async def opened():
            async with Store(self.settings) as store:
                return await work(store)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: asyncio.run(opened())).result()

    def record(
        self,
        trios,
        version="v2",
        at=None,
        skipped=None,
        message="Refund A-1.",
        conversation=None,
        primary="v1",
    ):
        """Do as a worker does with each trio of runs. Returns the pair's id and the runs' ids."""
        tools = {"refund": DeclaredTool("write")}
        versions = {"primary": primary, "candidate": version, "control": primary}
        agents = {
            side: AgentStatus(time.time(), Handshake("shadow", name, "build", tools))
            for side, name in versions.items()
        }
        pair = pair_of(self.settings, primary, agents["candidate"].handshake, 0)
        ids = [f"run-{self.sent + number}" for number in range(len(trios))]
        self.sent += len(trios) + 1
        body = json.dumps({"message": message}).encode()
        request = Request("POST", "/chat", [("x-note", message)], body)
        mirrored = [Mirrored(id, at or time.time(), request, Response(200), 0.1) for id in ids]

        for each in mirrored:
            each.conversation = conversation and conversation_digest(conversation)

        async def work(store):
            await store.backlog.ensure_group()
            await store.status.report("worker", 3600, agents, pair)
            await store.backlog.publish("gateway", self.sent, mirrored, skipped or {})
            entries = await store.backlog.take("worker", len(trios) or 1, 0.01)
            for entry, runs in zip(entries, trios, strict=True):
                spend = Spend()
                for side, each in zip(versions, runs, strict=True):
                    each.id, each.version = entry.run_id, versions[side]
                    if side != "primary":
                        add_spend(spend, side, each)
                evidence = evidence_of(*runs, self.settings, entry.mirrored().conversation)
                recording = Recordings(self.settings).of(evidence, entry.mirrored(), pair, spend)
                await store.record(entry, recording)
                await PairKeeper(store).offer(evidence, pair.id, recording.record)

        self.with_store(work)
        return pair.id, ids
