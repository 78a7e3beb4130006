"""A backtest's evidence and pairs, sent to the hub so that people can label them there."""

import json
import math
import time
from dataclasses import dataclass, replace

from diffing import FindingTotal, TrafficStatus, Verdict, decide
from shadow_core.config.policy import Policy
from shadow_core.record import Json, Record
from shadow_store.erasing import Erasure
from shadow_store.stored import StoredComparison
from shadow_store.types import Latest
from shadowlane.config import Link
from shadowlane.review.labels.records import JudgeReason
from shadowlane.review.labels.sampling import Offer
from shadowlane.review.labels.store import Labels


@dataclass(slots=True)
class SentEvidence(Record):
    """All that the gate needs to decide again."""

    counts: dict[str, int]
    findings: list[FindingTotal]
    accepted: list[str]
    status: TrafficStatus
    policy: dict[str, Json]
    judge: str = ""


@dataclass(slots=True)
class SentPair(Record):
    offer: Offer
    stored: StoredComparison
    judge: str = ""
    reason: JudgeReason | None = None


def pair_id_of(backtest: str, candidate: int) -> str:
    return f"{backtest}{candidate:04x}"


class Sent:
    """It holds users' text, so it goes after retention.max_age as comparisons do."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._labels = Labels(link)

    async def put(self, pair_id: str, evidence: SentEvidence) -> None:
        await self._evidence(pair_id).put(evidence, math.ceil(self._link.config.retention.max_age))

    async def add(self, pair_id: str, pair: SentPair) -> None:
        labels, stored = self._labels, pair.stored
        about = stored.id, stored.conversation, stored.to_json()
        await labels.pools.offer(pair_id, pair.offer, time.time() - 1, *about)
        if pair.reason and pair.judge == labels.judge:
            await labels.judged.finish(pair_id + pair.offer.digest, pair.reason)

    async def verdict(self, pair_id: str) -> Verdict | None:
        """With the labels so far. None if no such evidence is kept."""
        if not (sent := await self._evidence(pair_id).get()):
            return None
        opinions = await self._labels.opinions(pair_id)
        judge = sent.status.opinions.judge
        if judge and opinions.judge and sent.judge == self._labels.judge:
            judge.record = opinions.judge.record
        status = replace(sent.status, opinions=replace(opinions, judge=judge))
        policy = Policy.model_validate(sent.policy)
        return decide(sent.counts, sent.findings, set(sent.accepted), status, policy)

    def _evidence(self, pair_id: str) -> Latest[SentEvidence]:
        return Latest(self._link, SentEvidence, "review", "sent", pair_id)

    async def erase(self, pair_id: str, erasure: Erasure) -> None:
        if sent := await self._evidence(pair_id).get():
            kept = json.dumps(erasure.without(json.loads(sent.to_json())))
            await self._evidence(pair_id).replace(SentEvidence.from_json(kept))
