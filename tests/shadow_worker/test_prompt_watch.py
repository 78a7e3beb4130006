"""When a new process restarts the evidence, and when it must not."""

import random

import pytest

from shadow_core.model_requests import ModelRequests, Setup
from shadow_core.run import Run
from shadow_core.traffic import Mirrored, Request, Response
from shadow_worker.prompt_watch import PromptWatch, sighting_of

BASE = "You support a shop. Refund up to 50 dollars. Never guess."
WRITER = "Write a short letter that sums up what was done for the customer."
DAYS = ["Monday 3 May 2027, 09:15", "Tuesday, June 14th 2027 at 5:01 pm", "2027-12-31T23:59:59Z"]


def run(process, *asked):
    setups = [Setup(str(i), model=model, system=text) for i, (model, text) in enumerate(asked)]
    return Run("r", process=process, requests=ModelRequests(setups))


class Traffic:
    def __init__(self, seed=0):
        self.watch, self.random, self.sent = PromptWatch(), random.Random(seed), 0

    def send(self, process, asks, count, primary=lambda _: [("big", BASE)], at="p-1"):
        """How many requests it took to end the evidence, or None."""
        for number in range(1, count + 1):
            self.sent += 1
            user = "".join(self.random.choices("abcdefgh", k=6))
            mirrored = Mirrored(str(self.sent), 0, Request("POST", "/"), Response(200), 1)
            seen = sighting_of(mirrored, run(at, *primary(user)), run(process, *asks(user)))
            before, has_news = self.watch.to_json(), self.watch.has_news(seen)
            found = self.watch.see(seen)
            assert has_news or (found, self.watch.to_json()) == ("same", before)
            if found != "same":
                return number
        return None


def fixed(text=BASE, model="big"):
    return lambda _: [(model, text)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (fixed(), fixed(model="small")),
        (fixed(model="small"), fixed()),
        (fixed(), fixed(BASE + " Be generous.")),
        (fixed(BASE + " Be generous."), fixed()),
        (fixed(), fixed(BASE.replace("50", "500"))),
        (fixed(BASE + " Be kind."), fixed(BASE + " Be rude.")),
    ],
)
def test_another_model_or_prompt_is_told_at_the_first_request(before, after):
    traffic = Traffic()
    assert traffic.send("a-1", before, 30) is None
    assert traffic.send("b-2", after, 30) == 1


def test_a_change_is_told_beside_a_name_and_in_a_later_step():
    def named(extra):
        return lambda user: [("big", f"{BASE} This is {user}."), ("big", WRITER + extra)]

    def primary(_):
        return [("big", BASE), ("big", WRITER)]

    traffic = Traffic()
    assert traffic.send("a-1", named(""), 30, primary) is None
    assert traffic.send("a-2", named(" Promise a voucher."), 30, primary) == 1
    traffic = Traffic()
    traffic.send("a-1", lambda user: [("big", f"{BASE} This is {user}.")], 30)
    assert traffic.send("a-2", lambda user: [("big", f"Hurry. {BASE} This is {user}.")], 9) == 3


def test_a_primary_that_restarts_with_another_prompt_ends_the_evidence_too():
    traffic = Traffic()
    traffic.send("a-1", fixed(), 30)
    assert traffic.send("a-1", fixed(), 9, fixed(BASE + " Be brief."), at="p-2") == 3


@pytest.mark.parametrize("seed", range(10))
def test_restarts_and_replicas_of_an_agent_whose_prompts_vary_end_nothing(seed):
    traffic = Traffic(seed)

    def steps(user):
        return [("big", f"{BASE} Greet {user}."), ("small", WRITER)][: 1 + (user < "c")]

    def asks(user):
        model = "big" if user < "e" else "router"
        first = f"{BASE} Greet {user}. Be kind to {user}. It is {DAYS[traffic.sent // 70]}."
        return [(model, first), *steps(user)[1:]]

    assert traffic.send("a-0", asks, 20, steps) is None
    for _ in range(180):
        process = f"a-{traffic.random.randrange(1 + traffic.sent // 10)}"
        assert traffic.send(process, asks, 1, steps) is None


def test_a_new_date_at_a_restart_ends_nothing():
    traffic = Traffic()
    for number, day in enumerate(DAYS):
        prompt = f"{BASE} Today: {day.replace(' at', '')}"
        assert traffic.send(f"a-{number}", fixed(prompt), 20) is None


def test_the_pass_waits_for_a_process_with_another_environment_until_it_has_replayed():
    traffic = Traffic()
    traffic.send("a-1", fixed(), 20)
    assert not traffic.watch.why_wait("a-2")
    assert traffic.watch.why_wait("b-2")
    traffic.send("b-2", fixed(), 1)
    assert not traffic.watch.why_wait("b-2")


def test_a_replica_that_is_left_from_before_never_restarts_the_evidence_again():
    traffic = Traffic()
    traffic.send("a-1", fixed(), 20)
    traffic.send("b-2", fixed(model="small"), 1)
    traffic.watch = PromptWatch(earlier=traffic.watch.retired())
    for _ in range(20):
        assert traffic.send("b-2", fixed(model="small"), 1) is None
        assert traffic.send("a-1", fixed(), 1) == 1  # it goes to the earlier evidence
    assert not traffic.watch.ended_by
