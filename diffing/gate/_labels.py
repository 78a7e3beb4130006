"""The checks that rest on blind comparisons: people's labels, and the judge's.

Both measure the net share of conversations in which the candidate is worse. Pairs are drawn only
among the conversations that differ, so the mean score is scaled by the share of those.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from diffing.answers._departures import ANSWERS
from diffing.comparing._check_list import JUDGE, LABELS, is_about_effects
from diffing.comparing._findings import Finding
from diffing.gate._checks import ALPHA
from diffing.gate._counts import CONVERSATIONS, DIFFERING
from diffing.gate._opinions import (
    SCORES,
    Agreement,
    DrawnPair,
    JudgeOpinion,
    agreement_of,
    still_agrees,
)
from diffing.gate._verdict import Check, ReviewItem, TrafficStatus, Verdict, percent
from diffing.stats._assisted import LABEL_BETS, is_shown_above, is_shown_below
from diffing.stats._betting import PASS_BETS, Below
from shadow_core.config.policy import Policy

_JUDGE_DOWN = "judge:down"

_FEWEST = 10  # labels that can pass anything
_SPOT_CHECKS = 15  # find a fault that the judge misses in a fifth of pairs, 19 times in 20
_MOST_WORSE = 0.5  # however few conversations differ, a pass may not be worse in more of them, net
_SHARE_ALPHA = 0.1  # of the error rate, for the share of conversations that differ
_LEANING_ALPHA = 0.25
_GROWTH, _FRESH = 5, 5  # once traffic is this many times what labels were drawn from, so many more
_MOST_NEEDED = 1000
_USUALLY_NEEDED, _FORESIGHT = 50, 5  # an estimate looks this many labels ahead for each so far


@dataclass(frozen=True)
class _Differing:
    """The conversations that pairs are drawn from."""

    count: int
    conversations: int
    alpha: float

    @property
    def share(self) -> float:
        return self.count / self.conversations if self.count else 0.0

    @property
    def most(self) -> float:
        if self.count >= self.conversations:
            return 1.0
        seen = {1.0: self.count, 0.0: self.conversations - self.count}
        return Below(seen, 1, self.alpha * _SHARE_ALPHA, PASS_BETS).bound()

    def pass_limit(self, limit: float) -> float:
        return min(limit / self.most, max(limit, _MOST_WORSE))

    def fail_limit(self, limit: float) -> float:
        """A fail is a statement about the conversations compared, so their share is exact."""
        return limit / self.share if self.count else math.inf

    def check(self, name: str, scores: Mapping[float, int], limit: float | None) -> Check:
        check = Check(name, "wait", limit=limit, n=sum(scores.values()))
        if check.n:
            below = Below(scores, 1, self.alpha, LABEL_BETS)
            above = Below(_negated(scores), 1, self.alpha, LABEL_BETS)
            figures = below.mean, -above.bound(), below.bound(), scores.get(1, 0) / check.n
            scaled = [round(self.share * each, 5) + 0.0 for each in figures]
            check.estimate, check.low, check.high, check.candidate = scaled
        return check

    def in_words(self, scores: Mapping[float, int]) -> str:
        worse, same, better = (scores.get(score, 0) for score in (1, 0, -1))
        return (
            f"worse in {worse:,} of {worse + same + better:,} pairs and better in {better:,}, "
            f"among the {percent(self.share)} of conversations that differ"
        )


class _Labels:
    """One sample of labels. A pair that was passed over may have been of any kind."""

    def __init__(self, drawn: Sequence[DrawnPair], predicted: Mapping[int, int]) -> None:
        self.known = [each for each in drawn if each.label is not None]
        self.scores: Counter[float] = Counter(each.label or 0 for each in self.known)
        self._predicted = predicted
        ended = [i for i, each in enumerate(drawn) if each.label is not None or each.skipped]
        self._drawn = drawn[: max(ended, default=-1) + 1]  # the rest are still being read
        self.passed_over = len(self._drawn) - len(self.known)
        gaps = (i for i, each in enumerate(drawn) if each.label is None)
        self._unbroken = drawn[: next(gaps, len(drawn))]

    def shown_below(self, limit: float, alpha: float) -> bool:
        return len(self.known) >= _FEWEST and self._shown(limit, alpha, unknown=1)

    def shown_above(self, limit: float, alpha: float) -> bool:
        return limit < 1 and self._shown(limit, alpha, unknown=-1)

    def _shown(self, limit: float, alpha: float, unknown: int) -> bool:
        test = is_shown_below if unknown > 0 else is_shown_above

        def shown(pairs: Sequence[DrawnPair]) -> bool:
            seen = Counter(
                (unknown, None) if each.label is None else (each.label, each.judged)
                for each in pairs
            )
            return test(seen, self._predicted, limit, alpha)

        if shown(self._drawn):
            return True
        # What was shown before the first gap stands, unless later labels tell against it.
        return bool(self.passed_over) and shown(self._unbroken) and shown(self.known)

    def needed(self, pass_limit: float, fail_limit: float, alpha: float) -> int:
        """More labels until either is shown, if they are like those so far."""
        scores = self.scores + Counter({0.0: 2})  # so that the first label does not set the pace
        hopeful = scores + Counter({1.0: self.passed_over})
        growth = _growth(hopeful, pass_limit, alpha) or _growth(
            _negated(scores), -fail_limit, alpha
        )
        most = min(_MOST_NEEDED, _USUALLY_NEEDED + _FORESIGHT * len(self.known))
        if growth is None:
            return most
        more = math.ceil(growth * scores.total()) - len(self.known)
        return min(max(more, _FEWEST - len(self.known), 1), most)


def _negated(scores: Mapping[float, int]) -> dict[float, int]:
    return {-score: times for score, times in scores.items()}


def _growth(scores: Mapping[float, int], limit: float, alpha: float) -> float | None:
    return Below(scores, 1, alpha, LABEL_BETS).growth_needed(limit) if scores else None


def _leans_worse(scores: Mapping[float, int], alpha: float) -> bool:
    return Below(_negated(scores), 1, alpha, LABEL_BETS).shown(0)


def _only_reported(check: Check) -> Check:
    check.verdict, check.limit, check.reason = "n/a", None, "reported only"
    return check


def _how_to_label(is_live: bool) -> str:
    return "run `shadowlane label`" if is_live else "add `--label`"


@dataclass
class Heard:
    """What labels and the judge add to a verdict."""

    is_live: bool
    checks: list[Check] = field(default_factory=list)
    vouched: dict[str, str] = field(default_factory=dict)
    review: list[ReviewItem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    better: bool = False
    agreement: Agreement | None = None
    open_labels: Check | None = None  # the check on labels while it is undecided
    # More labels, by the key that they could release. ANSWERS is there while any would count.
    needed: dict[str, int] = field(default_factory=dict)

    def hold(self, key: str, title: str, remedy: str = "") -> None:
        remedy = remedy or f"Label pairs ({_how_to_label(self.is_live)})"
        accept = f"run `shadowlane accept {key}`" if self.is_live else f"add `--accept {key}`"
        self.review.append(
            ReviewItem(key, title, key.partition(":")[0], action=f"{remedy}, or {accept}")
        )

    def added_to(self, status: TrafficStatus) -> TrafficStatus:
        vouched, review = status.vouched | self.vouched, [*status.review, *self.review]
        return replace(status, vouched=vouched, review=review)

    def complete(self, verdict: Verdict, findings: Mapping[str, Finding]) -> None:
        """Say what a verdict, with its checks and its review list, wants labels for."""
        failed = [check for check in verdict.checks if check.verdict == "fail"]
        verdict.notes += self.notes
        verdict.better = self.better and not failed
        verdict.judge_agreement = self.agreement
        held = [item.key for item in verdict.review]
        held += [check.finding for check in verdict.checks if check.finding]
        is_wanted = bool({ANSWERS, LABELS.name, JUDGE.name} & {*held}) and ANSWERS in self.needed
        wanted = {ANSWERS: self.needed[ANSWERS]} if is_wanted else {}
        on_writes = (key for key in held if key in findings and is_about_effects(findings[key]))
        wanted |= {key: self.needed.get(key, _FEWEST) for key in on_writes}
        if all(check.name != LABELS.name for check in failed):
            verdict.labels_for = [key for key, more in wanted.items() if more]
        if verdict.labels_for:
            verdict.labels_needed = wanted[verdict.labels_for[0]]
        if (check := self.open_labels) and is_wanted:
            verdict.checks.append(check)
            if all(each.name in (ANSWERS, JUDGE.name) for each in failed):  # they lift no other
                verdict.notes.append(f"{check.reason}: {_how_to_label(self.is_live)}")
        elif check and check.n:
            verdict.checks.append(_only_reported(check))


def hear(
    counts: Mapping[str, int], accepted: Set[str], status: TrafficStatus, policy: Policy
) -> Heard:
    """`counts` are those of the conversations that count toward a pass."""
    heard, opinions = Heard(status.is_live), status.opinions
    alpha = ALPHA / status.candidates
    differing = _Differing(counts.get(DIFFERING, 0), counts.get(CONVERSATIONS, 0), alpha)
    judge, predicted = opinions.judge, Counter[int]()
    if judge:
        heard.agreement = agreement_of(judge.record)
        for result in judge.said.keys() & SCORES.keys():
            predicted[SCORES[result]] += judge.said[result]
        labelled = (each for each in opinions.drawn if each.label is not None)
        predicted -= Counter(each.judged for each in labelled if each.judged is not None)
    labels = _Labels(opinions.drawn, predicted)
    if differing.count:
        _hear_labels(heard, labels, differing, judge, policy)
    if judge:
        _hear_judge(heard, judge, differing, accepted, policy)
    for key, drawn in opinions.on_findings.items():
        _hear_finding(heard, key, _Labels(drawn, {}), policy.gate.limits.labels, alpha)
    return heard


def _hear_labels(
    heard: Heard, labels: _Labels, differing: _Differing, judge: JudgeOpinion | None, policy: Policy
) -> None:
    limit, alpha = policy.gate.limits.labels, differing.alpha
    to_pass, to_fail = differing.pass_limit(limit), differing.fail_limit(limit)
    pass_alpha = alpha * (1 - _SHARE_ALPHA)
    check = differing.check(LABELS.name, labels.scores, limit)
    found = f"blind labels find the candidate {differing.in_words(labels.scores)}"
    if labels.shown_above(to_fail, alpha):
        check.verdict, check.reason = "fail", found
        heard.checks.append(check)
        return
    needed = labels.needed(to_pass, to_fail, pass_alpha)
    passes = labels.shown_below(to_pass, pass_alpha)
    trust = heard.agreement.trust if heard.agreement else 0.0
    if not passes and judge and _can_stand_in(judge, trust, labels, to_pass, pass_alpha):
        lacking = _SPOT_CHECKS - sum(each.judged is not None for each in labels.known)
        if passes := lacking <= 0:
            found += f"; the judge stands in for the rest, since it {heard.agreement}"
        needed = min(needed, max(lacking, 1))
    stale = _lacking_fresh(labels, differing.conversations, policy) if passes else 0
    if passes and not stale:
        check.verdict, check.reason = "pass", found
        heard.checks.append(check)
        heard.vouched[ANSWERS] = found
        heard.better = labels.shown_below(0, alpha)
        return
    heard.needed[ANSWERS] = needed = stale or needed
    heard.open_labels = check
    check.reason = f"about {needed:,} more {'label is' if needed == 1 else 'labels are'} needed"
    if stale:
        check.reason += ", since most of the traffic came after those so far"
    elif labels.passed_over:
        check.reason += f", and {labels.passed_over:,} passed over count as worse until labelled"
    if _leans_worse(labels.scores, _LEANING_ALPHA):
        heard.hold(LABELS.name, found)


def _lacking_fresh(labels: _Labels, conversations: int, policy: Policy) -> int:
    if conversations <= _GROWTH * policy.gate.min_compared:
        return 0
    return max(0, _FRESH - sum(each.among * _GROWTH >= conversations for each in labels.known))


def _can_stand_in(
    judge: JudgeOpinion, trust: float, labels: _Labels, limit: float, alpha: float
) -> bool:
    """A judge that is right in only part of the pairs sees only that part of a net share."""
    scores: Counter[float] = Counter()
    for result, times in judge.said.items():
        scores[SCORES.get(result, 1)] += times
    if not trust or not Below(scores, 1, alpha, LABEL_BETS).shown(trust * limit):
        return False
    # Agreement on earlier candidates need not carry over, so this one's labels must bear it out.
    both = [(each.label or 0, each.judged) for each in labels.known if each.judged is not None]
    allowed = limit * len(labels.known) - labels.passed_over
    return (
        still_agrees([label * judged for label, judged in both if label])
        and sum(label - judged for label, judged in both) <= allowed
        and sum(each.label or 0 for each in labels.known) <= allowed
    )


def _hear_judge(
    heard: Heard, judge: JudgeOpinion, differing: _Differing, accepted: Set[str], policy: Policy
) -> None:
    limit, alpha = policy.gate.limits.judge, differing.alpha
    # A choice by position is left out: as a tie, it would pass any candidate.
    scores: Counter[float] = Counter(
        {SCORES[each]: judge.said.get(each, 0) for each in ("better", "same", "worse")}
    )
    check = differing.check(JUDGE.name, +scores, limit)
    heard.checks += [check] if differing.count else []
    unknown, by_position = judge.said.get("unknown", 0), judge.said.get("contradictory", 0)
    trouble = judge.trouble
    if not trouble and unknown:
        trouble = f"{unknown:,} pairs got no usable reply"
    elif not trouble and by_position > 2 * check.n + _FEWEST:
        trouble = f"it chose by position in {by_position:,} of {by_position + check.n:,} pairs"
    if trouble:
        trouble = f"the judge, {judge.model}, is not working: {trouble}"
        heard.notes.append(trouble)
    if heard.agreement and heard.agreement.labels:
        standing = "may" if heard.agreement.trust else "may not"
        heard.notes.append(f"the judge {heard.agreement}, so it {standing} stand in for people")
    by_people = any(each.name == LABELS.name and each.verdict == "pass" for each in heard.checks)
    if limit is None or JUDGE.name in accepted or not differing.count:
        _only_reported(check)
        return
    to_fail, to_pass = differing.fail_limit(limit), limit / differing.most
    wary = scores + Counter({1.0: unknown})
    below = Below(wary, 1, alpha * (1 - _SHARE_ALPHA), LABEL_BETS)
    found = f"a worse answer: the judge finds the candidate {differing.in_words(scores)}"
    if below.shown(differing.pass_limit(limit)):
        check.verdict = "pass"
    elif by_people:
        _only_reported(check)
    elif to_fail < 1 and Below(_negated(scores), 1, alpha, LABEL_BETS).shown(-to_fail):
        check.verdict, check.reason = "fail", found
        heard.hold(JUDGE.name, found)
    elif _leans_worse(scores, alpha):
        _only_reported(check)
        heard.hold(JUDGE.name, found)
    elif trouble:
        _only_reported(check)
        heard.hold(_JUDGE_DOWN, trouble, "Mend it: `shadowlane doctor` tries the judge")
    elif (to_pass >= 1 or below.shown(to_pass)) and check.n + by_position >= min(
        differing.count, _FEWEST
    ):
        check.verdict = "pass"  # too few conversations differ to reach the limit
    else:
        check.reason = f"it is too early to be sure that the candidate {JUDGE.claim} (judge)"
        growth = _growth(wary, min(to_pass, _MOST_WORSE), alpha)
        growth = growth or _growth(_negated(+scores), -to_fail, alpha) or 2
        # The judge may only be behind with the conversations that have come.
        enough = growth * (check.n + by_position) / differing.share
        check.needed = max(1, math.ceil(enough - differing.conversations))


def _hear_finding(heard: Heard, key: str, labels: _Labels, limit: float, alpha: float) -> None:
    """A write matters however rare it is, so the limit applies among those that show it."""
    worse, better, size = labels.scores[1], labels.scores[-1], len(labels.known)
    found = f"worse in {worse:,} of {size:,} pairs with {key}, and better in {better:,}"
    if labels.shown_below(limit, alpha):
        heard.vouched[key] = f"blind labels find the candidate {found}"
    elif labels.shown_above(limit, alpha):
        heard.needed[key] = 0
        heard.notes.append(f"blind labels find the candidate {found}")
    else:
        heard.needed[key] = labels.needed(limit, limit, alpha)
