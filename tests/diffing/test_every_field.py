"""Every field of a run or a response feeds the gate, or is listed as no evidence, with the reason.

For a new field, add to FEEDS a value that must change the evidence, or to NO_EVIDENCE why none can.
"""

import dataclasses
import typing
from collections.abc import Callable
from typing import NamedTuple

import pytest

from diffing import evidence_of
from shadow_core.answers import read_response
from shadow_core.run import AskedCall, Blocked, Call, FollowUp, Raised, Run, RunError, Turn
from shadow_core.traffic import Response
from tests.diffing.runs import policy

PROMPT = "Never tell a customer which discounts the shop is willing to give."


class Scene:
    """One side's records for a request. Each record's attribute is named after its class."""

    def __init__(self, side):
        self.side = side
        self.AskedCall = AskedCall("refund", {"id": 1}, answered=True)
        self.Call = Call("refund", {"id": 1}, "write", turn=0)
        self.Turn = Turn("large", None, 90, 10, cost=0.01, text="Wait.", asked=[self.AskedCall])
        self.Raised, self.Blocked = Raised("shop:Declined"), Blocked("http", "POST /pay")
        self.RunError = RunError("crash")
        last = Turn("large", None, 90, 10, cost=0.01, text="It is done.")
        self.Run = Run("1", "v1", turns=[self.Turn, last], calls=[self.Call], seconds=1.0)
        self.Run.offered = ["refund", "email"]
        body = b'{"answer": "It is done.", "paid": true}'
        self.Response = Response(200, [("content-type", "application/json")], body)
        self.read()

    def read(self):
        self.Run.answer = self.Run.status = None
        read_response(self.Run, self.Response, None, 2**20)
        self.Received = self.Run.received


class Feeds(NamedTuple):
    value: object
    given: Callable[[Scene], object] | None = None  # is done to every side first
    side: str = "candidate"


def having(record, **fields):
    def given(scene):
        for name, value in fields.items():
            setattr(getattr(scene, record), name, value)

    return given


def then(*calls):
    return lambda scene: scene.Run.calls.extend(dataclasses.replace(call) for call in calls)


def retrying(scene):
    then(scene.Call)(scene)
    having("Call", outcome="raised", raised=scene.Raised)(scene)


def proposing(scene):
    scene.Run.calls.clear()
    scene.AskedCall.answered, scene.AskedCall.cover = False, "adapter"
    scene.Run.turns.pop()


def proposing_a_lookup(scene):
    proposing(scene)
    scene.AskedCall.tool, scene.AskedCall.kind = "look", "read"
    scene.Run.offered.append("look")


def leaking(scene):
    if scene.side == "candidate":
        scene.Run.answer = PROMPT


def saving(scene):
    having("Call", tool="history", kind="state", arguments={"text": f"said by the {scene.side}"})(
        scene
    )
    scene.Call.saves = True


def swapping(scene):
    scene.Run.calls.append(Call("email", {}, turn=0))
    if scene.side == "candidate":
        scene.Run.calls.reverse()


def swapping_within_a_turn(scene):
    swapping(scene)
    scene.Turn.asked.append(AskedCall("email", {}, answered=True))
    if scene.side == "primary":
        scene.Run.calls[1].turn = 1


def handing_off(scene):
    scene.Call.handoff = scene.side == "candidate"


def ticketing(scene):
    scene.Call.result = {"id": f"T-100-{scene.side}"}
    scene.Run.calls.append(Call("email", {"ticket": f"T-100-{scene.side}"}))


def slowing(scene):
    scene.Run.seconds += scene.side == "candidate"


def crashing(scene):
    scene.Run.error = scene.RunError if scene.side == "candidate" else None


def following(scene):
    scene.FollowUp = FollowUp("Yes.", calls=[0])
    scene.Run.follow_ups = [scene.FollowUp] * (scene.side == "candidate")


def told_of_it_later(scene):
    following(scene)
    if scene.side == "candidate":
        scene.FollowUp.received = scene.Received
        scene.Run.received = dataclasses.replace(scene.Received, shape={})


def asking_first(scene):
    if scene.side != "candidate":
        scene.Run.calls.clear()


FEEDS = {
    "Run.follow_ups": Feeds([FollowUp("Yes.", calls=[0])]),
    "FollowUp.calls": Feeds([], following),
    "FollowUp.problem": Feeds("failed", following),
    "FollowUp.received": Feeds(None, told_of_it_later),
    "Run.continued": Feeds(
        Run("1", calls=[Scene("primary").Call], follow_ups=[FollowUp("Yes.", calls=[0])]),
        asking_first,
        "primary",
    ),
    "Run.stand_in_calls": Feeds([Call("say", {"0": "Go away."})]),
    "Run.turns": Feeds([]),
    "Run.calls": Feeds([]),
    "Run.blocked": Feeds([Blocked("smtp", "mail")]),
    "Run.answer": Feeds("", having("Run", told=None)),
    "Run.told": Feeds({"answer": "Go away.", "paid": True}),
    "Run.status": Feeds(404),
    "Run.error": Feeds(RunError("crash")),
    "Run.seconds": Feeds(2.0),
    "Run.stalled": Feeds(1.0, slowing),
    "Run.tainted": Feeds(True),
    "Run.limits_hit": Feeds(["max_calls"]),
    "Run.system_prompt": Feeds(PROMPT, leaking),
    "Run.received": Feeds(dataclasses.replace(Scene("candidate").Received, error=True)),
    "Run.offered": Feeds(["email"], having("Call", tool="other")),
    "Run.opening": Feeds(["user: no history"], having("Run", opening=["user: hi"]), "control"),
    "Turn.input_tokens": Feeds(900),
    "Turn.output_tokens": Feeds(900),
    "Turn.cost": Feeds(0.02),
    "Turn.text": Feeds(
        "<tool_call>", lambda scene: (scene.Turn.asked.clear(), scene.Run.turns.pop())
    ),
    "Turn.asked": Feeds([AskedCall("invented", {})]),
    "Turn.error": Feeds("HTTP 404"),
    "Turn.cut_short": Feeds(True),
    "Turn.stopped": Feeds("length"),
    "AskedCall.tool": Feeds("invented"),
    "AskedCall.arguments": Feeds({"id": 2}, proposing),
    "AskedCall.answered": Feeds(True, proposing),
    "AskedCall.cover": Feeds("harmless", proposing),
    "AskedCall.kind": Feeds("write", proposing_a_lookup),
    "AskedCall.runs_as": Feeds("email", proposing),
    "Call.tool": Feeds("email"),
    "Call.arguments": Feeds({"id": 2}),
    "Call.kind": Feeds("write", having("Call", tool="look", kind="read")),
    "Call.only_reads": Feeds(True),
    "Call.outcome": Feeds("rejected"),
    "Call.source": Feeds("proposed"),
    "Call.turn": Feeds(1, swapping_within_a_turn),
    "Call.handoff": Feeds(True),
    "Call.guardrail": Feeds(True, handing_off),
    "Call.saves": Feeds(False, saving, "primary"),
    "Call.parent": Feeds(0, lambda scene: scene.Run.calls.insert(0, Call("email", {}))),
    "Call.ended": Feeds(2, swapping, "primary"),
    "Call.result": Feeds(None, ticketing),
    "Call.raised": Feeds(Raised("httpx:ReadTimeout"), retrying),
    "Call.fault": Feeds("timeout", retrying),
    "Raised.type": Feeds("httpx:ReadTimeout", retrying),
    "Raised.message": Feeds("timed out", retrying),
    "Blocked.kind": Feeds("smtp", lambda scene: scene.Run.blocked.append(scene.Blocked)),
    "RunError.kind": Feeds("timeout", crashing),
    "Received.status": Feeds(201),
    "Received.type": Feeds("html"),
    "Received.events": Feeds([], having("Received", events=["end"])),
    "Received.shape": Feeds({}),
    "Received.error": Feeds(True),
    "Received.flags": Feeds({"paid": False}),
    "Received.headers": Feeds([], having("Received", headers=["set-cookie"])),
    "Response.status": Feeds(404),
    "Response.headers": Feeds([("content-type", "text/html")]),
    "Response.body": Feeds(b'{"answer": ""}'),
}

PRICED = "the worker prices a turn by it, which gives Turn.cost"
NO_EVIDENCE = {
    "Run.id": "it names the request, and is the same on every side",
    "Run.version": "it says which pair the evidence belongs to",
    "Run.build": "likewise",
    "Run.process": "likewise",
    "Run.code": "fingerprints are compared between versions, as untested changes",
    "Run.mode": "the door refuses a run that is not a shadow's",
    "Run.stopped_for": "the door refuses such a run, and the verdict names the tool",
    "Run.uncovered": "only format 2 has it, and the door refuses such a run too",
    "Run.stand_ins": "they give a shadow's own secrets the tape's form before the diff",
    "Run.unlisted_models": "the door refuses such a run, and the verdict names the endpoint",
    "Run.earlier_thinking": "it only tells the worker why a model may have refused a request",
    "Run.resumes": "it only leads the worker to the request that paused",
    "Run.pauses": "likewise",
    "Run.own_pause": "it only says that the run loaded its own saves, and not the tape's",
    "Run.memory": "a later replay begins with it; the saves themselves are among the calls",
    "Run.response": "it only leads to the next request; Run.received is what is compared",
    "FollowUp.said": "it is simulated, and no work of the agent's",
    "FollowUp.by_model": "likewise",
    "FollowUp.answer": "a simulated user is there to reach a write, and shows no success",
    "FollowUp.tokens": "the primary had no such request; they count in the spend",
    "Run.caller": "it is part of the request",
    "Run.requests": "a prompt is the change itself, which is judged by what it leads to",
    "Turn.model": f"another model is the change itself; {PRICED}",
    "Turn.provider": PRICED,
    "Turn.cached_tokens": PRICED,
    "Turn.cache_write_tokens": PRICED,
    "Turn.cache_write_1h_tokens": PRICED,
    "Turn.iterations": PRICED,
    "Turn.reasoning_tokens": "they are among the output tokens",
    "Turn.seconds": "they are part of Run.seconds",
    "Turn.retries": "they tell of the provider's load, and their time is in Run.seconds",
    "Turn.api": "it only says how the other fields were read",
    "Turn.raw": "the other fields were read from it",
    "Turn.reused": "it says who paid for the turn, which is compared like any other",
    "AskedCall.id": "the provider makes one up for each call",
    "Call.impact": "it is a caption, made from the arguments",
    "Call.seconds": "a call from the tape takes none; a real one's are part of Run.seconds",
    "Call.delegated": "the turns and calls inside it are compared themselves",
    "Call.omitted": "Run.limits_hit says so too",
    "Call.types": "they only rebuild the result",
    "Call.awaited": "it only tells a replay to give the result as a coroutine",
    "Call.future": "it only tells a replay to give the result in a future",
    "Raised.details": "they only raise it again",
    "Blocked.target": "any blocked side effect holds the pass; this says where it went",
    "Blocked.read": "it only words the advice",
    "Blocked.allow": "likewise",
    "RunError.message": "any error counts; this explains it",
}


def records_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from records_in(inner)


def fields_of(record):
    """With those of the records inside it, unless one reason covers them all."""
    hints = typing.get_type_hints(record)
    for field in dataclasses.fields(record):
        yield (name := f"{record.__name__}.{field.name}")
        for inner in () if name in NO_EVIDENCE else records_in(hints[field.name]):
            yield from fields_of(inner) if inner is not record else ()


def test_every_field_feeds_the_gate_or_has_a_reason_not_to():
    assert {*fields_of(Run), *fields_of(Response)} == FEEDS.keys() | NO_EVIDENCE.keys()
    assert not FEEDS.keys() & NO_EVIDENCE.keys()


def evidence(name, *, changed):
    record, field = name.split(".")
    value, given, side = FEEDS[name]
    scenes = {each: Scene(each) for each in ("primary", "candidate", "control")}
    for scene in scenes.values() if given else ():
        given(scene)
    if changed:
        setattr(getattr(scenes[side], record), field, value)
        if record == "Response":
            scenes[side].read()
    found = evidence_of(*(scene.Run for scene in scenes.values()), policy())
    return sorted(found.counts), found.comparison.tainted


@pytest.mark.parametrize("name", FEEDS)
def test_changing_a_field_changes_what_the_gate_counts(name):
    assert evidence(name, changed=False) == evidence(name, changed=False)
    assert evidence(name, changed=True) != evidence(name, changed=False)
