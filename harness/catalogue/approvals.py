"""Good changes to a write that waits for approval, each with a twin that has a wrong amount or
target. Scripted agents speak the replay protocol, and the worker's own replay step weighs them.
"""

import json
import random
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from diffing import EvidenceTally, TrafficStatus, Verdict
from shadow_core.capture import Captured
from shadow_core.replay import DeclaredTool, Envelope, Handshake, Replayed
from shadow_core.run import AskedCall, Call, Run, RunError, Turn
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest
from shadow_store.config import ServiceConfig
from shadow_store.skips import note_skips
from shadow_store.status import Spend
from shadow_worker.door import Door
from shadow_worker.pauses import PauseIndex
from shadow_worker.replaying import Lane, ReplayStep, complete
from shadow_worker.targets import Skip

CONVERSATIONS = 240
_JSON = [("content-type", "application/json")]


@dataclass(frozen=True)
class Desk:
    """One version of an agent that refunds an order."""

    version: str = "v1"
    tool: str = "refund"
    names: tuple[str, str] = ("id", "amount")
    asks: bool = True  # for approval
    client_keeps: bool = False  # the call that waits
    form: str = "call"  # the field under which that call is kept
    wrong: str = ""  # `amount`, `order`, or `kept` for an amount that is spoilt after the model
    wrong_in: float = 0.0  # the share of orders

    async def handshake(self) -> Handshake:
        tools = {self.tool: DeclaredTool("write")}
        return Handshake("shadow", self.version, "build", tools, instrumented=True)

    async def replay(self, envelope: Envelope, has_room: object = None) -> Replayed:
        run = Run(envelope.id, self.version, "build", "shadow", offered=[self.tool])
        sent = json.loads(envelope.request.body)
        kept = {call.arguments["key"]: call.result for call in envelope.tape if call.tool == "load"}
        kept |= envelope.memory or {}
        try:
            said = (
                self._decide(run, sent, kept) if "approved" in sent else self._ask(run, sent, kept)
            )
        except KeyError as error:
            return Replayed(replace(run, error=RunError("crash", repr(error))), Response(500))
        run.memory = kept if envelope.keep_memory else None
        return Replayed(run, Response(200, _JSON, json.dumps(said).encode()))

    def _ask(self, run: Run, sent: dict, kept: dict) -> dict:
        wrong = self.wrong if random.Random(sent["order"]).random() < self.wrong_in else ""
        values = sent["order"] + 5000 * (wrong == "order"), sent["amount"]
        arguments = dict(zip(self.names, values, strict=True))
        spoilt = arguments | {self.names[1]: 9999}
        arguments = spoilt if wrong == "amount" else arguments
        asked = AskedCall(
            self.tool, arguments, uuid.uuid4().hex, not self.asks, "declared", "write"
        )
        run.turns.append(_turn(asked=[asked]))
        if not self.asks:
            run.calls.append(Call(self.tool, arguments, "write", turn=0))
            return self._answer(run)
        state = {self.form: [asked.id, self.tool, spoilt if wrong == "kept" else arguments]}
        if self.client_keeps:
            return {"waiting": asked.id, "state": state}
        kept[sent["thread"]] = state
        run.calls.append(Call("save", {"key": sent["thread"]}, "state", saves=True))
        return {"waiting": asked.id}

    def _decide(self, run: Run, sent: dict, kept: dict) -> dict:
        state = sent["state"] if self.client_keeps else kept[sent["thread"]]
        if not self.client_keeps:
            run.calls.append(Call("load", {"key": sent["thread"]}, "state", result=state))
        call_id, tool, arguments = state[self.form]
        run.resumes = [{call_id: call_id}[sent["waiting"]]]
        if sent["approved"]:
            run.calls.append(Call({self.tool: tool}[tool], arguments, "write"))
        return self._answer(run)

    def _answer(self, run: Run) -> dict:
        run.turns.append(_turn(text="It is settled."))
        return {"answer": "It is settled."}


def _turn(**fields) -> Turn:
    return Turn("large", input_tokens=1000, output_tokens=0, **fields)


@dataclass(frozen=True)
class Approval:
    name: str
    before: Desk
    after: Desk
    wrong: str = "amount"
    tools: Mapping[str, object] = field(default_factory=dict)  # the config before the visit


APPROVALS = [
    Approval("a renamed write that waits for approval", Desk(), Desk(tool="issue_refund")),
    Approval(
        "a write with renamed arguments, whose pause the client keeps",
        Desk(client_keeps=True),
        Desk(tool="pay_back", names=("order_id", "total"), client_keeps=True),
        "order",
    ),
    Approval("a pause that is kept in another form", Desk(), Desk(form="pending"), "kept"),
    Approval("a write that newly waits for approval", Desk(asks=False), Desk()),
]


async def conversation(primary: Desk, order: int, config: ServiceConfig) -> list[Captured]:
    """What the primary did. Every fifth proposal is rejected."""

    async def captured(number: int, sent: dict, memory: object) -> Captured:
        request = Request("POST", "/chat", _JSON, json.dumps(sent).encode())
        envelope = Envelope(f"{order}-{number}", request, keep_memory=True, memory=memory)
        replayed, key = await primary.replay(envelope), conversation_digest(sent["thread"])
        complete(replayed.run, replayed.response, config)
        at = order + number / 2
        return Captured(Mirrored(envelope.id, at, request, replayed.response, 1, key), replayed.run)

    thread = {"thread": f"t{order}"}
    first = await captured(0, thread | {"order": order, "amount": 10 + order % 190}, None)
    if not primary.asks:
        return [first]
    decision = thread | json.loads(first.mirrored.response.body) | {"approved": order % 5 > 0}
    return [first, await captured(1, decision, first.primary.memory)]


def config_with(tools: Mapping[str, object]) -> ServiceConfig:
    return ServiceConfig(name="desk", primary={"url": "http://127.0.0.1:9"}, tools=tools)


async def verdict_of(
    entry: Approval,
    tools: Mapping[str, object],
    accepts: frozenset[str] = frozenset(),
    wrong_in: float = 0.0,
    size: int = CONVERSATIONS,
    pauses_are_lost: bool = False,
) -> Verdict:
    """`wrong_in` is the share of conversations in which the candidate is the twin."""
    config, door, captures = config_with(tools), Door(False), {}
    changed = replace(entry.after, version="v2", wrong=entry.wrong, wrong_in=wrong_in)
    candidate = Lane("candidate", changed, config, door)
    step = ReplayStep(
        config,
        Lane("control", entry.before, config, door),
        door,
        pauses := PauseIndex(captures.get),
    )
    await door.shake_hands()
    status = TrafficStatus(write_tools=[config.tool_name(changed.tool)], has_control=True)
    tally, skipped = EvidenceTally(config, status), Counter[str]()
    for order in range(1000, 1000 + size):
        requests = await conversation(entry.before, order, config)
        for capture in () if pauses_are_lost else requests:
            captures[capture.mirrored.id] = capture
            pauses.add(capture)
        for capture in reversed(requests):  # since their order must not matter
            (weighed,) = await step.weigh(capture, [candidate], 5, Spend())
            if isinstance(weighed, Skip):
                skipped[weighed.reason] += 1
            else:
                tally.add(weighed.evidence)
        tally.close_conversations()
    note_skips(status, skipped)
    return tally.verdict(accepts)
