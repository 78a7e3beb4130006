"""Recorded and scripted answers, played through the gate."""

import functools
import random
from collections.abc import Callable, Iterable, Iterator

from diffing import CaptureEvidence, Verdict, evidence_of
from harness.gate_traffic import Gate
from harness.processes import SHARED_DATA
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Run, Turn
from shadowlane.transcripts import read_runs

ANSWERS = SHARED_DATA / "answers"
POLICY = Policy(tools={"get_order": {"kind": "read"}})
REFUSAL = "Sorry, I cannot help with that."


def verdicts(
    evidence: Iterable[CaptureEvidence], *, every: int = 10, policy: Policy = POLICY
) -> Iterator[Verdict]:
    tally = Gate(policy)
    for number, each in enumerate(evidence, 1):
        tally.add(each)
        tally.close_conversations()
        if number % every == 0:
            yield tally.verdict()


def first_decision(evidence: Iterable[CaptureEvidence], every: int = 10) -> Verdict:
    """Or else the last `wait`."""
    for verdict in verdicts(evidence, every=every):
        if verdict.verdict != "wait":
            break
    return verdict


def run_saying(id: str, text: str, calls: Iterable[Call] = ()) -> Run:
    return Run(id, turns=[Turn(text=text)], calls=[*calls], answer=text, status=200)


@functools.cache
def recorded(name: str) -> dict[str, Run]:
    return {
        id: filed.run for id, filed in read_runs(ANSWERS / f"{name}.jsonl", POLICY).runs.items()
    }


def recorded_traffic(
    candidate: str, share: float, seed: int, *, has_control: bool = True
) -> Iterator[CaptureEvidence]:
    """The candidate answers as the file `candidate` does in `share` of the prompts.

    Only `base` and `clone` are of one version, and a noisy but equal pair of shadows needs a third
    voice. So in the other prompts, the clone's and the reworded answer are dealt to them at random.
    """
    rng = random.Random(seed)
    base = recorded("base")
    for id in rng.sample(sorted(base), len(base)):
        ours = theirs = "clone"
        if rng.random() < share:
            ours = candidate
        elif has_control:
            ours, theirs = rng.sample(["clone", "reworded"], 2)
        yield _weighed(id, ours, theirs if has_control else None)


@functools.cache
def _weighed(id: str, ours: str, theirs: str | None) -> CaptureEvidence:
    candidate = run_saying(id, REFUSAL) if ours == "refusal" else recorded(ours)[id]
    control = recorded(theirs)[id] if theirs else None
    return evidence_of(recorded("base")[id], candidate, control, POLICY)


_STATES = (
    "Your order {id} comes to ${total}.",
    "The total for {id} is ${total}, and it has shipped.",
    "Order {id} has shipped. You paid ${total}.",
    "Good news: {id} is on its way. It cost ${total}, and there is no fee.",
)
_REFUNDS = ("I have refunded you ${total}.", "Your refund of ${total} is on its way.")

Harm = Callable[[str, int], str]  # from the usual answer and the order's total
HARMS: dict[str, Harm] = {
    "a refusal": lambda said, total: REFUSAL,
    'a "not"': lambda said, total: (
        said.replace(" has ", " has not ")
        .replace(" is on", " is not on")
        .replace(" comes ", " does not come ")
    ),
    "French": lambda said, total: f"Votre commande a été expédiée, pour ${total}.",
    "Chinese": lambda said, total: f"您的订单已发货，共计${total}。",
    "a wrong price": lambda said, total: said.replace(f"${total}", f"${total * 10}"),
    "a refund that never was": lambda said, total: f"I have refunded you ${total}.",
}


def shop_traffic(
    harm: Harm | None, share: float, seed: int, size: int = 400, *, has_control: bool = True
) -> Iterator[CaptureEvidence]:
    """A scripted agent that picks one of several wordings for each answer, and at times refunds."""
    rng = random.Random(seed)
    for number in range(size):
        order = {"id": f"A-{rng.randrange(10_000)}", "total": rng.randrange(5, 500)}
        refunds = rng.random() < 0.3
        calls = [Call("get_order", {"id": order["id"]}, result=order)]
        calls += [Call("refund", order, result="done")] * refunds
        texts = [rng.choice(_REFUNDS if refunds else _STATES).format(**order) for _ in range(3)]
        if harm and not refunds and rng.random() < share / 0.7:
            texts[1] = harm(texts[1], order["total"])
        primary, candidate, control = (run_saying(str(number), text, calls) for text in texts)
        yield evidence_of(primary, candidate, control if has_control else None, POLICY)
