"""Recorded answers as traffic, labelled pair by pair through the product's own drawing and gate.

`answers` has no labels by people, so its pairs are model-labelled: by the recorded judge's scores.
`preferences` has the labels of LLMBar's authors and of those who labelled MT-Bench and FairEval.
"""

import asyncio
import functools
import json
import random
from dataclasses import dataclass, replace

from diffing import EvidenceTally, TrafficStatus, decide, evidence_of
from harness.processes import SHARED_DATA
from shadow_core.config.policy import Policy
from shadow_core.run import Run, Turn
from shadow_store.status import Pair
from shadow_store.stored import StoredComparison, StoredRequest
from shadowlane.judge._questions import preference
from shadowlane.judge.config import JudgeConfig
from shadowlane.judge.offline import OfflineJudge
from shadowlane.review.labels.offline import Sitting
from shadowlane.review.labels.records import JudgeReason

_PAIR = Pair("v1", "v2", "", "", 0)
_CLEAR = 0.15  # the least difference of two scores that is no tie


@dataclass(frozen=True)
class Conversation:
    request: str
    primary: str
    candidate: str
    control: str
    truth: str  # better, same or worse
    judged: str = "unknown"


@functools.cache
def _rows(name):
    return [
        json.loads(line) for line in (SHARED_DATA / name).read_text("utf-8").split("\n") if line
    ]


def answers(name, seed, share=1.0, others="clone"):
    """The candidate answers as `name` in `share` of conversations, and as `others` in the rest."""
    files = {each: _rows(f"answers/{each}.jsonl") for each in ("base", "clone", name, others)}
    count = len(files["base"])
    changed = set(random.Random(seed).sample(range(count), round(share * count)))
    conversations = []
    for index, base in enumerate(files["base"]):
        theirs = files[name if index in changed else others][index]
        assert theirs["id"] == base["id"]
        gain = theirs["judge_score"] - base["judge_score"]
        truth = "same" if abs(gain) < _CLEAR else "better" if gain > 0 else "worse"
        texts = (each["messages"][-1]["content"] for each in (base, theirs, files["clone"][index]))
        conversations.append(Conversation(base["messages"][0]["content"], *texts, truth))
    return conversations


def preferences(name, seed, wins, judge=None, count=None):
    """The candidate gets the better answer of `wins` of the pairs. With `count`, pairs repeat."""
    rows, luck = _rows(f"preferences/{name}.jsonl"), random.Random(seed)
    rows = luck.choices(rows, k=count) if count else rows
    winners = set(luck.sample(range(len(rows)), round(wins * len(rows))))
    conversations = []
    for index, row in enumerate(rows):
        own = row["label"] if index in winners else 3 - row["label"]
        first, second = row["judges"][judge] if judge else (None, None)
        judged = preference(
            first and ("B" if first == own else "A"), second and ("A" if second == own else "B")
        )
        primary, candidate = row[f"output_{3 - own}"], row[f"output_{own}"]
        truth = "better" if index in winners else "worse"
        conversations.append(Conversation(row["input"], primary, candidate, primary, truth, judged))
    return conversations


@functools.lru_cache(maxsize=8192)
def _evidence(*texts):
    runs = (Run("", turns=[Turn(text=text)], answer=text, status=200) for text in texts)
    return evidence_of(*runs, Policy())


@functools.lru_cache(maxsize=16)
def _counted(conversations):
    """Whatever is on the review list besides the answers is accepted, so that labels decide."""
    tally, kept = EvidenceTally(Policy(), TrafficStatus(sampled=len(conversations))), []
    for index, each in enumerate(conversations):
        tally.add(evidence := _evidence(each.primary, each.candidate, each.control))
        kept.append(replace(evidence, request_digest=str(index)))
    return tally, {item.key for item in tally.verdict().review} - {"answers"}, kept


class _RecordedJudge(OfflineJudge):
    def __init__(self, conversations):
        self.config = JudgeConfig(url="http://127.0.0.1:1", model="recorded", concurrency=100)
        self._conversations, self._trouble, self._failed = conversations, "", 0

    async def _compare(self, sitting, entry):
        judged = self._conversations[int(entry.stored().id)].judged
        sitting.note_judged(entry, JudgeReason("recorded", judged, ""))


class Review:
    """`file` carries labels, and so the judge's trust, from one candidate to the next."""

    def __init__(self, conversations, seed, judged=False, file=None, **limits):
        policy = Policy(gate={"limits": limits, "min_compared": min(200, len(conversations))})
        self.conversations, self.labels = conversations, 0
        self.sitting = Sitting(policy, file, seed)
        self._tally, self._accepted, kept = _counted(tuple(conversations))
        for index, (each, evidence) in enumerate(zip(conversations, kept, strict=True)):
            request = StoredRequest("POST", "/", body=f"{seed} {each.request}")
            stored = StoredComparison(str(index), 0, _PAIR, request, evidence.comparison)
            self.sitting.offer(evidence, lambda s=stored: s)
        if judged:
            judge = _RecordedJudge(conversations)
            judge.join(self.sitting)
            asyncio.run(judge.compare(self.sitting, self.verdict))

    def verdict(self):
        tally, policy = self._tally, self.sitting.policy
        status = replace(tally.status, opinions=self.sitting.opinions())
        return decide(tally.counts, [*tally.totals.values()], self._accepted, status, policy)

    def label(self, most=1000, skips=()):
        """Until a pass or a fail, read after every label. Answers the last verdict."""
        while True:
            verdict = self.verdict()
            if verdict.verdict != "wait" or self.labels >= most:
                return verdict
            if (label := self.sitting.draw(verdict)) is None:
                return verdict
            truth, own = self.conversations[int(label.comparison)].truth, label.candidate_shown_as
            choice = {"same": "same", "better": own, "worse": "b" if own == "a" else "a"}[truth]
            self.sitting.choose(label.id, "skip" if truth in skips else choice)
            self.labels += 1
