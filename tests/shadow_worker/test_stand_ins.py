"""A replay whose secrets are stand-ins, and whose read misses the tape."""

from dataclasses import dataclass

import pytest

from shadow_core.capture import Captured
from shadow_core.replay import DeclaredTool, Handshake, Replayed
from shadow_core.run import Call, Raised, Run, Turn
from shadow_core.stand_ins import StandIns
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.config import ServiceConfig
from shadow_store.skips import against_a_pass
from shadow_store.status import Spend
from shadow_worker.door import Door
from shadow_worker.replaying import Lane, ReplayStep

TOKEN = "madeUp4711x0815madeUp42"
REFUSED = {"outcome": "raised", "raised": Raised("HTTPStatusError", "401 Unauthorized")}


def calls(token, *more):
    return [Call("login", {}, "read", result={"access_token": token}, source="tape"), *more]


def look_up(token, **fields):
    return Call("get_order", {"id": 7, "token": token}, "read", **fields)


def refund(token, amount=20):
    return Call("refund", {"amount": amount, "token": token}, "write", source="simulated")


def as_primary(token, tape=True):
    found = look_up(token, result={"total": 20}, source="tape")
    return [found if tape else look_up(token, result={"detail": "Unauthorized"}), refund(token)]


@dataclass
class Agent:
    version: str
    after_login: object
    code: str = "old"

    async def handshake(self):
        tools, code = {"get_order": DeclaredTool("read")}, {"get_order": self.code}
        return Handshake("shadow", self.version, self.version, tools, code=code)

    async def replay(self, envelope, has_room=None):
        token, policy = envelope.tape[0].result["access_token"], envelope.tools.get("get_order")
        made = as_primary(token, False) if policy and not policy.tape else self.after_login(token)
        run = Run(envelope.id, self.version, self.version, "shadow", [Turn()], calls(token, *made))
        run.code = {"get_order": self.code}
        return Replayed(run)


async def weighed(candidate, control=as_primary, keep=(), code="old"):
    config, door = ServiceConfig(name="a", primary={"url": "http://127.0.0.1:9"}), Door(False)
    request, response = Request("POST", "/"), Response(200)
    real = Run("1", "v1", "v1", turns=[Turn()], calls=calls(TOKEN, *as_primary(TOKEN)))
    primary = Run.from_json(StandIns(request, response, keep).written(real))
    agents = {"candidate": Agent("v2", candidate, code), "control": Agent("v1", control)}
    lanes = [Lane(side, agent, config, door) for side, agent in agents.items()]
    await door.shake_hands()
    capture = Captured(Mirrored("1", 0, request, response, 1), primary)
    return (await ReplayStep(config, lanes[1], door).weigh(capture, lanes[:1], 5, Spend()))[0]


def effects(result):
    findings = result.evidence.comparison.candidate_diff.findings
    return {each.key for each in findings if "effect" in each.kind}


async def test_an_equal_candidate_matches_and_another_token_shows():
    assert (await weighed(as_primary)).evidence.comparison.candidate_diff.findings == []
    assert effects(await weighed(lambda token: [as_primary(token)[0], refund(TOKEN)])) == set()
    wrong = await weighed(lambda token: [as_primary(token)[0], refund(TOKEN + "x")])
    assert effects(wrong) == {"changed_effect:refund:token"}


@pytest.mark.parametrize(
    "read",
    [
        lambda token: look_up(token, **REFUSED),
        lambda token: look_up(token, result={"error": "invalid_token"}),
        lambda token: look_up(token, result="Error: incorrect API key"),
        lambda token: Call("get_orders", {}, "read", **REFUSED),  # its client holds the token
    ],
)
async def test_a_refused_stand_in_is_a_gap_and_neither_sides_fault(read):
    def gives_up(token):
        return [read(token)]

    for result in (await weighed(gives_up), await weighed(as_primary, gives_up)):
        assert against_a_pass({result.reason: 1}) == {"stand_in_refused": 1}


async def test_what_no_stand_in_explains_is_the_candidates():
    lost = await weighed(lambda token: [look_up(token, result={"error": "no such order"})])
    real = await weighed(lambda token: [look_up(token, **REFUSED)], keep=["accesstoken", "token"])
    assert effects(lost) == effects(real) == {"missing_effect:refund"}
    early = await weighed(lambda token: [refund(token, 9999), look_up(token, **REFUSED)])
    assert effects(early) == {"changed_effect:refund:amount"}


async def test_a_changed_read_that_is_refused_on_both_sides_is_not_tested_by_that():
    result = await weighed(as_primary, code="new")
    assert [call.source for call in result.candidate.calls if call.kind == "read"] == ["tape"] * 2
    assert not any(fact.startswith("tested") for fact in result.code)
