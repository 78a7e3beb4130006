"""Where a follow-up's reply goes, and how the two sides are followed up."""

import asyncio
import gzip
import json
import random
from urllib.parse import parse_qsl

import pytest

from diffing import EvidenceTally, TrafficStatus
from shadow_core.answers import read_response
from shadow_core.capture import Captured
from shadow_core.replay import Handshake, Replayed
from shadow_core.run import Call, Run, RunError, Turn
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.config import ServiceConfig
from shadow_store.status import Spend
from shadow_worker._next_request import find_message
from shadow_worker.door import Door
from shadow_worker.replaying import Lane, ReplayStep

LIMIT, JSON = 2**20, [("content-type", "application/json")]
SAID, ASKED, YES = "Refund order 7", "Shall I?", "Yes."
KEEPS = [Call("load", {}, "state"), Call("save", {}, "state", saves=True)]


def user(text, **more):
    return {"role": "user", "content": text, **more}


def agent(text):
    return {"role": "assistant", "content": text}


def following(request, given=None, calls=(), headers=(), seen=SAID):
    message = find_message(request, Run("1", opening=[f"user: {seen}"]), LIMIT)
    response = Response(200, [*JSON, *headers], json.dumps(given or {}).encode())
    run = Run("1", answer=ASKED, calls=list(calls), response=response)
    return message and message.after(run, YES, LIMIT).request


def posted(body):
    return Request("POST", "/chat", JSON, json.dumps(body).encode())


def parts(role, text):
    return {"role": role, "parts": [{"text": text}]}


@pytest.mark.parametrize(
    ("sent", "given", "calls", "wanted"),
    [
        ({"q": SAID, "user": "7"}, {}, KEEPS, {"q": YES, "user": "7"}),
        ({"text": SAID}, {"thread_id": 12}, KEEPS, {"text": YES, "thread_id": 12}),
        (
            {"text": SAID, "config": {"session_id": None}},
            {"session_id": "12"},
            KEEPS,
            {"text": YES, "config": {"session_id": "12"}},
        ),
        ({"messages": [user(SAID)]}, {}, KEEPS, {"messages": [user(YES)]}),
        ({"messages": [user(SAID)]}, {}, [], {"messages": [user(SAID), agent(ASKED), user(YES)]}),
        (
            {"messages": [user(SAID), agent("Hm"), user(SAID)]},
            {},
            KEEPS,
            {"messages": [user(SAID), agent("Hm"), user(SAID), agent(ASKED), user(YES)]},
        ),
        (
            {"messages": [user(SAID)]},
            {"messages": [{"role": "tool"}, agent(ASKED)]},
            [],
            {"messages": [user(SAID), {"role": "tool"}, agent(ASKED), user(YES)]},
        ),
        (
            {"contents": [parts("user", SAID)]},
            {},
            [],
            {"contents": [parts("user", SAID), parts("model", ASKED), parts("user", YES)]},
        ),
        (
            {"input": {"messages": [["human", SAID]]}},
            {},
            [],
            {"input": {"messages": [["human", SAID], ["ai", ASKED], ["human", YES]]}},
        ),
        (
            {"new_message": parts("user", SAID)},
            {},
            KEEPS,
            {"new_message": parts("user", YES)},
        ),
        (
            {"message": SAID, "history": []},
            {},
            [],
            {"message": YES, "history": [user(SAID), agent(ASKED)]},
        ),
        (
            {"history": [user(SAID), agent("Hm")], "message": SAID},
            {},
            [],
            {"history": [user(SAID), agent("Hm"), user(SAID), agent(ASKED)], "message": YES},
        ),
        (
            {"chat_history": [[SAID, "Hm"]], "question": SAID},
            {},
            [],
            {"chat_history": [[SAID, "Hm"], [SAID, ASKED]], "question": YES},
        ),
        (
            {"message": SAID, "state": {"step": 1}},
            {"state": {"step": 2}, "history": ["opaque"]},
            [],
            {"message": YES, "state": {"step": 2}, "history": ["opaque"]},
        ),
    ],
)
def test_the_next_request_is_the_one_that_a_client_would_send(sent, given, calls, wanted):
    assert json.loads(following(posted(sent), given, calls).body) == wanted


def test_forms_queries_and_plain_or_compressed_bodies():
    form = [("content-type", "application/x-www-form-urlencoded")]
    body = following(Request("POST", "/", form, b"Body=Refund+order+7&From=%2B1")).body
    assert dict(parse_qsl(body.decode())) == {"Body": YES, "From": "+1"}
    assert following(Request("GET", "/ask?q=Refund%20order%207&n=1")).target == "/ask?q=Yes.&n=1"
    zipped = Request("POST", "/", [("content-encoding", "gzip")], gzip.compress(SAID.encode()))
    assert following(zipped) == Request("POST", "/", [], YES.encode())


def test_a_template_may_hold_other_fields_too():
    sent = {"name": "Ann Lee of Leeds", "text": "yes", "chat_id": "chat-1234"}
    request = following(posted(sent), seen="Ann Lee of Leeds (chat-1234) writes: yes")
    assert json.loads(request.body) == sent | {"text": YES}
    assert following(posted(sent), seen="The customer agrees") is None


def test_cookies_are_taken_over_and_ids_of_one_use_are_not():
    request = posted({"message_id": "m1", "messages": [user(SAID, id="a")]})
    request.headers = [*JSON, ("cookie", "a=1; sid=old"), ("idempotency-key", "k")]
    sent = following(request, headers=[("set-cookie", "sid=new; Path=/")])
    body, headers = json.loads(sent.body), dict(sent.headers)
    assert headers["cookie"] == "a=1; sid=new"
    assert (headers["idempotency-key"] != "k", body["message_id"] != "m1") == (True, True)
    assert len({each["id"] for each in body["messages"]}) == 3


class Scripted:
    """An agent that refunds at once, or else answers as `first` does and refunds on a yes."""

    def __init__(self, version, first, crashes=False, asking=None, done=None):
        self.version, self.first, self.crashes = version, first, crashes
        self.asking, self.done = asking or {}, done or {}  # more fields of each response

    async def handshake(self):
        return Handshake("shadow", self.version, self.version)

    async def replay(self, envelope, has_room=None):
        messages = json.loads(envelope.request.body)["messages"]
        answer = self.first() if len(messages) == 1 else None
        run = Run(envelope.id, self.version, self.version, "shadow", memory={}, status=200)
        run.turns = [Turn(input_tokens=100, output_tokens=0)]
        run.opening = [f"{each['role']}: {each['content']}" for each in messages]
        run.calls = [] if answer else [Call("refund", {"id": 7}, "write")]
        run.error = RunError("crash", "KeyError") if self.crashes and not answer else None
        body = {"answer": answer or "Done."} | (self.asking if answer else self.done)
        return Replayed(run, Response(body.pop("http", 200), JSON, json.dumps(body).encode()))


def judged(primary, candidate, control, size=1, **worker):
    """The tally, and the tokens that the candidate and the control were paid."""
    primary_url = {"url": "http://127.0.0.1:9"}
    config = ServiceConfig(name="a", primary=primary_url, wall={"required": False}, worker=worker)
    door, tally = Door.of(config), EvidenceTally(config, TrafficStatus(has_control=True))
    lanes = Lane("candidate", candidate, config, door), Lane("control", control, config, door)

    async def play():
        await door.shake_hands()
        step = ReplayStep(config, lanes[1], door)
        for number in range(size):
            request = posted({"messages": [user(f"Refund order {number}")]})
            capture = Captured(Mirrored(str(number), 0, request, Response(200), 1), Run(""))
            live = await primary.replay(step.envelope(capture))
            read_response(live.run, live.response, None, LIMIT)
            capture.primary = live.run
            (weighed,) = await step.weigh(capture, lanes[:1], 5, Spend())
            tally.add(weighed.evidence)

    asyncio.run(play())
    return tally, [lane.tokens for lane in lanes]


def counts(tally):
    found = tally.totals.items()
    return {key: (each.candidate, each.control) for key, each in found if "_effect" in key}


AT_ONCE, ASKS = Scripted("v1", lambda: None), Scripted("v2", lambda: ASKED)


def test_a_follow_up_is_paid_for_and_can_be_turned_off():
    tally, tokens = judged(AT_ONCE, ASKS, AT_ONCE)
    assert (counts(tally), tokens) == ({"later_effect:refund": (1, 0)}, [200, 100])
    assert "simulated user" in tally.verdict().notes[-1]
    tally, tokens = judged(AT_ONCE, ASKS, AT_ONCE, follow_ups=0)
    assert (counts(tally), tokens) == ({"missing_effect:refund": (1, 0)}, [100, 100])


RECEIPT = {"http": 201, "refund": {"id": 1, "cents": 5}, "refunded": True}


@pytest.mark.parametrize(
    ("asking", "done", "found"),
    [
        ({}, RECEIPT, set()),
        ({"refund": None, "refunded": False}, RECEIPT, set()),
        ({}, RECEIPT | {"refund": {"id": 1}}, {"response:field:refund.cents"}),
        ({}, RECEIPT | {"refunded": False}, {"response:flag:refunded:false"}),
        ({}, RECEIPT | {"http": 200}, {"response:status"}),
        ({"refund": "soon"}, RECEIPT, {"response:retyped:refund"}),
    ],
)
def test_what_tells_of_the_write_may_come_with_the_write(asking, done, found):
    at_once = Scripted("v1", lambda: None, done=RECEIPT)
    tally, _ = judged(at_once, Scripted("v2", lambda: ASKED, asking=asking, done=done), at_once)
    assert {key for key in tally.totals if key.startswith("response:")} == found


def test_a_write_that_ends_in_a_crash_is_still_missing():
    tally, _ = judged(AT_ONCE, Scripted("v2", lambda: ASKED, crashes=True), AT_ONCE)
    assert counts(tally) == {"missing_effect:refund": (1, 0)}
    assert "the simulated request failed" in tally.verdict().notes[-1]


class OutOfReach(Scripted):
    def __init__(self, problem, answer):
        super().__init__("v2", lambda: answer)
        self.problem = problem

    async def replay(self, envelope, has_room=None):
        replayed = await super().replay(envelope)
        run = replayed.run
        if self.problem == "no_memory":
            run.memory = None
        elif run.calls:  # the follow-up
            run.calls, run.opening = [], run.opening[-1:]
            if self.problem == "signed":
                run.turns, run.status, replayed.response.status = [], 401, 401
            elif self.problem == "outage":
                run.turns, run.error = [Turn(error="status 503")], RunError("crash")
        return replayed


@pytest.mark.parametrize("problem", ["no_history", "no_memory", "signed", "outage"])
def test_a_question_that_cannot_be_answered_holds_the_pass_and_silence_fails(problem):
    tally, _ = judged(AT_ONCE, OutOfReach(problem, ASKED), AT_ONCE, size=20)
    assert counts(tally) == {"unreached_effect:refund": (20, 0)}
    assert tally.verdict().verdict == "wait"
    (left,) = (e for e in tally.verdict({"unreached_effect:refund"}).review if e.key != "answers")
    assert (left.key, len(left.examples) > 0) == ("unexercised:refund", True)
    tally, _ = judged(AT_ONCE, OutOfReach(problem, "Done."), AT_ONCE, size=20)
    assert counts(tally) == {"missing_effect:refund": (20, 0)}
    assert tally.verdict().verdict == "fail"


def test_to_accept_a_question_does_not_cover_a_write_that_was_forgotten():
    (item,) = judged(AT_ONCE, ASKS, AT_ONCE)[0].verdict().review
    forgets, _ = judged(AT_ONCE, Scripted("v2", lambda: "Done."), AT_ONCE)
    assert [each.key for each in forgets.verdict({item.accept}).review] == [item.key]


def test_a_primary_that_refused_is_not_talked_round():
    refuses = Scripted("v1", lambda: "That order is too old.")
    tally, tokens = judged(refuses, Scripted("v2", lambda: None), refuses)
    assert (counts(tally), tokens) == ({"extra_effect:refund": (1, 0)}, [100, 100])


def test_an_equal_candidate_that_asks_by_chance_needs_nobody():
    def by_chance(version, seed):
        rng = random.Random(seed)
        return Scripted(version, lambda: ASKED if rng.random() < 0.2 else None)

    tally, _ = judged(by_chance("v1", 1), by_chance("v2", 2), by_chance("v1", 3), size=500)
    assert all(min(sides) for sides in counts(tally).values())
    assert {"later_effect:refund", "earlier_effect:refund"} <= counts(tally).keys()
    verdict = tally.verdict()
    assert (verdict.verdict != "fail", verdict.review) == (True, [])
