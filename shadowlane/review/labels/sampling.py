"""Which pairs are kept to draw from. No I/O or clock.

Each conversation that differs gets a rank from a hash of its key, and a pool keeps the lowest
ranks. So a pool is a random sample however much traffic has come, and whatever retention drops.
"""

import hashlib
import json
import math
import re
from dataclasses import dataclass

from diffing import ANSWERS, CaptureEvidence, Comparison, Verdict, is_about_effects, told

MOST_FINDINGS = 20  # that have a pool of their own
_POOL, _FINDING_POOL = 1000, 100
_FIGURE = re.compile(r"\d+")


@dataclass(frozen=True)
class Offer:
    """One request, as the pair that would stand for its conversation in one pool."""

    pool: str  # ANSWERS, or the key of a finding on writes
    digest: str  # of the pool and the conversation
    place: float  # of a conversation's requests, that with the lowest is kept

    @property
    def rank(self) -> int:
        return int(self.digest[:12], 16)

    @property
    def room(self) -> int:
        return _POOL if self.pool == ANSWERS else _FINDING_POOL


def offers_of(evidence: CaptureEvidence, salt: str) -> list[Offer]:
    if not evidence.request_counts.differs:
        return []
    comparison = evidence.comparison
    unit = evidence.conversation or evidence.request_digest or comparison.id
    place = 0.0  # so that no repeat of a request replaces it
    if evidence.conversation:
        luck = (int(digest_of(salt, comparison.id), 16) + 1) / 2**64
        place = -math.log(luck) / _weight(comparison)
    on_writes = (f.key for f in comparison.candidate_diff.findings if is_about_effects(f))
    return [Offer(pool, digest_of(salt, pool, unit), place) for pool in (ANSWERS, *on_writes)]


def keys_to_label(verdict: Verdict, more: bool = False) -> list[str]:
    """The pools to draw from, in order. A verdict that waits for traffic may yet need labels."""
    is_decided = any(c.name == "labels" and c.verdict in ("pass", "fail") for c in verdict.checks)
    is_open = more or (verdict.verdict == "wait" and not is_decided)
    return list(dict.fromkeys([*verdict.labels_for, *[ANSWERS] * is_open]))


def digest_of(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).hexdigest()


def _weight(comparison: Comparison) -> float:
    """The requests that differ most are the likeliest to be shown. It favours neither side."""
    if not comparison.candidate_diff.effects_match:
        return 1000.0
    first, second = told(comparison.primary), told(comparison.candidate, comparison.primary)
    words, others = set(first.split()), set(second.split())
    distance = len(words ^ others) / max(1, len(words | others))
    return 0.05 + distance**4 + (set(_FIGURE.findall(first)) != set(_FIGURE.findall(second)))
