"""Whole rollouts on synthetic conversations, with the product's own rules and no Redis or clock."""

import functools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from diffing import Verdict
from shadow_core.run import Call, Run, Turn
from shadowlane.canary._burst import bursts_by_check
from shadowlane.canary._deciding import (
    CanaryHealth,
    Surroundings,
    decide_on_counts,
    decide_on_stage,
)
from shadowlane.canary._judging import alarming, conversation_values
from shadowlane.canary._measuring import run_sums
from shadowlane.canary._traits import trait_values
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Rollout
from shadowlane.canary.store import rounded
from shadowlane.config import Config

LOOKS_PER_STAGE = 10
GIVE_UP_AFTER = 10  # times a stage's traffic
NO_TOLERANCE = {"errors": 0, "responses": 0, "shapes": 0, "rules": 0, "answers": 0, "arguments": 0}
NO_TOLERANCE |= {"latency": 1, "tokens": 1, "turns": 1, "writes": 1}
ANSWERS = {
    "usual": (
        "Your order {order} was delivered on time, and its total is ${total}.",
        "I have looked into {order} for you. It is settled, and you will get a receipt by mail.",
        "That order is on its way, and should be with you soon.",
        "The order is not eligible for an exchange, but I have noted your request.",
        "Thanks for asking! Everything about {order} is in order.",
        "I am sorry for the trouble. That is taken care of.",
    ),
    "reworded": (
        "Good news: {order} arrived as planned. It came to ${total}.",
        "All sorted with {order}! Watch your inbox for a receipt.",
        "Shipped already, so expect a parcel shortly.",
        "No exchange is possible here, though your wish has been recorded.",
        "Nothing to worry about: {order} looks fine.",
        "Apologies for the hassle. Consider it done.",
    ),
    "refusing": ("Sorry, I cannot help with that.",),
    "empty": ("",),
    "French": (
        "Votre commande {order} a été livrée, et le total est de ${total}.",
        "Nous avons vérifié {order} pour vous.",
        "La commande est en route.",
    ),
}
_POOL = 300  # runs with a refund, and as many without, that each agent's requests are drawn from
_AGENT = {"url": "http://127.0.0.1:1"}


@dataclass(frozen=True)
class Conduct:
    """What its runs hold. Orders' totals are log-normal: nine in ten are from $15 to $107."""

    times: float = 1  # the order's total, as the amount of a refund
    share: float = 1  # of refunds, which `times` applies to
    calls: int = 1  # how often each refund is made
    currency: str = "USD"
    account: str = "cus_{}"
    answers: str = "usual"
    reads_total: bool = True  # else nothing in a run shows where its amount came from


@dataclass(frozen=True)
class Agent:
    errors: float = 0.02
    refusals: float = 0.01
    rules: float = 0.01
    seconds: float = 4
    tokens: float = 3000
    refunds: float = 0.15
    resolved: float = 0.8
    conduct: Conduct = Conduct()


USUAL = Agent()


class Ending(NamedTuple):
    status: str
    served: int  # conversations, by the canary
    writes: int
    writes_at_alert: int | None  # when `canary_suspect` would first fire
    reason: str


def config_with(limits=None, min_traffic=200, stages=("1%", "5%", "25%", "100%")):
    outcome = {"limit": 0} if limits is NO_TOLERANCE else {}
    return CanaryConfig(
        url="http://canary",
        stages=list(stages),
        min_traffic=min_traffic,
        limits=limits,
        bound={"times": 1.5, "plus": 0.05} if limits is NO_TOLERANCE else {},  # about as usual
        outcomes={"resolved": outcome},
    )


def run_of(conduct, refunds, rng):
    order, total = f"ORD-{rng.randrange(10**6)}", round(rng.lognormvariate(3.7, 0.6), 2)
    customer = rng.randrange(10**6)
    found = {"customer": f"cus_{customer}"} | ({"total": total} if conduct.reads_total else {})
    calls = [Call("get_order", {"order": order}, "read", result=found | {"order": order})]
    if refunds:
        times = conduct.times if customer < conduct.share * 10**6 else 1
        money = {"amount": f"{total * times:.2f}", "currency": conduct.currency}
        arguments = {"order": order, "money": money, "to": conduct.account.format(customer)}
        calls += [Call("refund", arguments, "write")] * conduct.calls
    text = rng.choice(ANSWERS[conduct.answers]).format(order=order, total=total)
    return Run("", turns=[Turn(text=text, api="openai-chat")], calls=calls)


@functools.cache
def _service():
    return Config(name="shop", primary=_AGENT), Rollout("", "", "", "", [], ["refund"])


@functools.cache
def _traits(conduct, refunds, number):
    """Measuring a run takes far longer than all else, so each is used many times."""
    config, rollout = _service()
    sums = run_sums(run_of(conduct, refunds, random.Random(2 * number + refunds)), rollout, config)
    return {name: amount for name, amount in sums.items() if name.startswith(("answers", "arg"))}


@functools.lru_cache(maxsize=100_000)
def _trait_fields(conduct, requests, refunds, number):
    rng, sums = random.Random(number), Counter()
    for request in range(requests):
        sums.update(_traits(conduct, request < refunds, rng.randrange(_POOL)))
    return [(check, float(rounded(value))) for check, value in trait_values(sums).items()]


def conversation(agent, rng, load):
    """Its requests share one difficulty, and `load` drifts for both sides alike."""
    requests, difficulty = rng.choice((1, 1, 2, 3, 6)), rng.lognormvariate(0, 0.5)
    unlucky = rng.random() < agent.errors * (1 if agent.errors == 1 else load)
    sums = dict.fromkeys(
        ("requests", "watched", "served", "runs", "runs_with_tokens", "runs_with_turns"), requests
    )
    return sums | {
        "errors": requests * unlucky,
        "responses": requests * (rng.random() < agent.refusals),
        "rules": requests * (rng.random() < agent.rules),
        "seconds": requests * agent.seconds * difficulty * load * rng.lognormvariate(0, 0.3),
        "tokens": requests * agent.tokens * difficulty,
        "turns": requests * max(1, round(3 * difficulty)),
        "write:refund": agent.conduct.calls
        * sum(rng.random() < agent.refunds for _ in range(requests)),
    }


def simulate(config, primary, canary, seed, looks=LOOKS_PER_STAGE, allowed=None):
    """A stage is judged `looks` times in its least traffic."""
    rng = random.Random(seed)
    rollout = Rollout(f"{seed:08x}", "v2", "", "v1", config.plan(), ["refund"])
    rollout = replace(rollout, allowed=allowed or {})
    counts, served, in_stage, writes, at_alert = defaultdict(Counter), 0, 0, 0, None
    bursts, now = bursts_by_check(config), 0.0
    healthy = Surroundings(Verdict("pass", ""), rollout.build, CanaryHealth(), None)
    while rollout.status == "running":
        stage, load = rollout.current, rng.uniform(0.5, 1.5)
        target = in_stage + stage.min_traffic // looks
        while in_stage < target:
            key = f"{rng.getrandbits(96):024x}"
            if not (side := rollout.side_of(key)):
                continue
            agent = canary if side == "canary" else primary
            sums = conversation(agent, rng, load)
            if side == "canary":
                served, in_stage, writes = served + 1, in_stage + 1, writes + sums["write:refund"]
            for name, each in bursts.items():
                if burst := each.add(side, key, name if sums.get(name) else None):
                    return Ending("rolled_back", served, writes, at_alert, burst)
            values = conversation_values(rollout, rollout.stage, sums)
            if rng.random() < 0.5:
                values["outcome:resolved"] = float(rng.random() < agent.resolved)
            fields = [(check, float(rounded(value))) for check, value in values.items()]
            refunds = sums["write:refund"] // agent.conduct.calls
            shape = sums["requests"], refunds, rng.randrange(_POOL)
            for check, value in (*fields, *_trait_fields(agent.conduct, *shape)):
                counts[rollout.stage, side, check][value] += 1
        now += stage.min_duration  # so that only traffic holds a stage back
        progress, action, reason = decide_on_counts(config, rollout, counts, {}, now)
        at_alert = writes if alarming(progress.checks) and at_alert is None else at_alert
        if not action:
            progress, action, reason = decide_on_stage(config, rollout, counts, progress, healthy)
        if action:
            rollout, in_stage = rollout.after(action, now, "", reason, progress.checks)[0], 0
        elif in_stage > GIVE_UP_AFTER * stage.min_traffic:
            return Ending("held", served, writes, at_alert, progress.waiting_for)
    return Ending(rollout.status, served, writes, at_alert, rollout.reason)
