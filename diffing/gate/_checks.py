"""Each check's figures and verdict."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from diffing.comparing._answers import ERROR_RESPONSE
from diffing.comparing._check_list import CHECKS, GateCheck, checks_of
from diffing.comparing._comparison import RUNAWAY, UNMEASURED
from diffing.comparing._findings import Finding
from diffing.gate._counts import PRIMARY_FAILED, UNKNOWN
from diffing.gate._evidence import (
    FAILURES,
    CheckSamples,
    CountsByCheck,
    failures_alone,
    ratio_evidence,
    share_evidence,
)
from diffing.gate._ratios import HIGHER, Totals, totals_of
from diffing.gate._scores import UNLISTED
from diffing.gate._verdict import SKIPPED, Check, TrafficStatus, percent, unaccepted
from diffing.stats._betting import FAIL_BETS, PASS_BETS, Below
from shadow_core.config.policy import Policy

ALPHA = 0.05
_PRICED = 0.95  # of the requests with token usage, for cost to decide in place of tokens
_TOO_EARLY = "it is too early to be sure that the candidate"


@dataclass(frozen=True, slots=True)
class Examiner:
    counts: CountsByCheck
    conversations: int
    findings: Mapping[str, Finding]
    accepted: Set[str]
    status: TrafficStatus
    policy: Policy
    alpha: float
    among: str = "conversations"  # what the counts are of

    def checks(self) -> list[Check]:
        rules = [rule for rule in checks_of(self.policy) if self._is_shown(rule)]
        fail_alpha = self.alpha / sum(self._limit(rule) is not None for rule in rules)
        # A tool that nobody declared is a write too, and shows up only once it is called.
        has_writes = bool(self.status.write_tools) or any(
            ours or rule.needs_primary_write
            for rule in CHECKS
            if rule.effect
            for ours, _, _ in self.counts.conversations(rule.name)
        )
        return [self._check(rule, fail_alpha, has_writes) for rule in rules]

    def _limit(self, rule: GateCheck) -> float | None:
        """A default limit gives way where its figure is unknown, or a better one is known."""
        if not rule.has_findings:
            return None
        limit = rule.limit(self.policy)
        if not rule.is_ratio or rule.is_set(self.policy):
            return limit
        own = self._totals(rule)
        if rule.waits_if_unknown and not own:
            return None
        better = rule.gives_way_to
        if own and better and self._limit(better) is not None and (known := self._totals(better)):
            return None if known.requests >= _PRICED * own.requests else limit
        return limit

    def _totals(self, rule: GateCheck) -> Totals | None:
        return totals_of(self.counts.amounts, rule.name) if rule.is_ratio else None

    def _is_shown(self, rule: GateCheck) -> bool:
        if not rule.has_findings:  # only evidence of formats 1 and 2 has counts of these
            return bool(self.counts.conversations(rule.name))
        if not rule.optional or rule.limit(self.policy) is not None:
            return True
        return any(ours for ours, _, _ in self.counts.conversations(rule.name))

    def _check(self, rule: GateCheck, fail_alpha: float, has_writes: bool) -> Check:
        is_ratio = rule.is_ratio
        check = Check(rule.name, "wait", unit="ratio" if is_ratio else "share")
        check.limit = self._limit(rule)
        if rule.effect and not has_writes:
            check.verdict, check.reason = "n/a", "the agent declares no write tool"
            return check
        if not self.counts.conversations(rule.name):
            return self._unmeasured(check, rule)
        evidence = self._evidence(rule, self.accepted)
        offset = 1.0 if is_ratio else 0.0
        views = [evidence, *self._without_failures(rule)]
        samples = [*(view.to_pass for view in views), *self._failures_alone(rule)]
        known = [Below(sample, evidence.span, self.alpha, PASS_BETS) for sample in samples]
        unknown = self._unknown(rule) if check.limit is not None else 0
        claims = [_with_harmful(claim, unknown, is_ratio) for claim in known]
        highest, below = max(((claim.bound(), claim) for claim in claims), key=lambda each: each[0])
        negations = [{-value: n for value, n in view.to_fail.items()} for view in views]
        negated = min(negations, key=lambda each: sum(value * n for value, n in each.items()))
        above = Below(negated, evidence.span, fail_alpha / len(views), FAIL_BETS)
        estimate = evidence.excess / evidence.size
        lowest = -above.bound() if negated else -evidence.span
        check.n = round(evidence.size)
        check.estimate = _rounded(offset + estimate)
        check.low = _rounded(max(offset + min(lowest, estimate), 0 if is_ratio else -1))
        check.high = _rounded(offset + highest)
        if totals := self._totals(rule):
            check.estimate = _rounded(totals.ratio)
            check.low, check.high = min(check.low, check.estimate), max(check.high, check.estimate)
        if not is_ratio:
            check.candidate = _rounded(evidence.candidate / evidence.size)
            if evidence.controlled:
                check.control = _rounded(evidence.control / evidence.controlled)
        if check.limit is None:
            check.verdict, check.reason = "n/a", "it has no limit"
            if rule.gives_way_to:
                check.reason = f"{rule.gives_way_to.name} decides in its place"
            elif not is_ratio:
                check.reason += ", so each finding above the control's holds the pass instead"
            return check
        limit = check.limit - offset
        can_fail = bool(negated) and (self.status.has_control or rule.fails_alone(self.policy))
        if can_fail and above.shown(-limit):
            check.verdict, check.reason = "fail", self._cause(check, rule, evidence)
            check.finding = self._culprit(rule)
        elif all(claim.shown(limit) for claim in claims):
            check.reason = "" if is_ratio else self._hidden_by_noise(check, rule, limit)
            check.verdict = "wait" if check.reason else "pass"
        else:
            growth = below.growth_needed(limit) or (above.growth_needed(-limit) if can_fail else 0)
            if growth:
                check.needed = math.ceil((growth - 1) * (self.conversations or check.n))
            if any(claim.mean > limit for claim in known):
                check.reason = self._why_undecided(check, rule, evidence)
                check.finding = self._culprit(rule)
            elif unknown and (below.mean >= limit or all(claim.shown(limit) for claim in known)):
                check.reason = self._why_unknown(rule)
            else:
                check.reason = f"{_TOO_EARLY} {rule.claim} ({check.name})"
        if totals:
            self._hold_to_totals(check, rule, totals, check.limit)
        return check

    def _hold_to_totals(self, check: Check, rule: GateCheck, totals: Totals, limit: float) -> None:
        """The bets saw capped ratios, so a verdict stands only if the totals agree with it."""
        is_over, key = totals.is_over(limit, rule.slack), HIGHER + check.name
        cause = f"{check.name} at {totals.ratio:.2f} times the primary's"
        if is_over:
            check.finding = key
        if key in self.accepted:  # the review holds it to what was accepted
            check.verdict, check.reason, check.needed = "pass", f"accepted as {key}", None
        elif check.verdict == "pass" and is_over:
            check.verdict, check.reason = "wait", f"{cause} in total, through a few of its requests"
        elif check.verdict == "fail" and not is_over:
            check.verdict, check.reason = "wait", f"{cause} in total, but more in a typical request"
        elif check.verdict == "pass" and totals.ratio > limit:
            check.reason = f"it is within {rule.slack:g}s a request, which may be jitter"

    def _culprit(self, rule: GateCheck) -> str | None:
        if rule.is_ratio:
            return HIGHER + rule.name if self._totals(rule) else None
        key = _top_finding(self._findings(rule))
        return None if key == UNLISTED else key

    def _without_failures(self, rule: GateCheck) -> list[CheckSamples]:
        """The control's crashes offset the candidate's, and must not pay for anything else."""
        if not (rule.counts_failures or rule.follows_failures):
            return []
        failures = {k: each for k, each in self._findings(rule).items() if k.startswith(FAILURES)}
        if not any(each.control for each in failures.values()):
            return []
        return [self._evidence(rule, {*failures, *self.accepted})]

    def _failures_alone(self, rule: GateCheck) -> list[dict[float, float]]:
        """However often the control crashes, the candidate must not do so more than the primary."""
        if not rule.counts_failures or not (requests := self.counts.requests(rule.name)):
            return []
        alone = failures_alone(requests)
        own = share_evidence(alone, self.accepted, rescored=False, uncontrolled_fails=False).to_pass
        if spared := min(self.counts.size(PRIMARY_FAILED), own[0]):
            own[0] -= spared
            own[-1] += spared
        return [own]

    def _unknown(self, rule: GateCheck) -> float:
        """Conversations that may have been harmful, for all that is known."""
        skipped = sum(unaccepted(self.status.unknown, self.accepted).values())
        return skipped + self.status.overtaken + self._lacking(rule)

    def _lacking(self, rule: GateCheck) -> float:
        """Conversations whose figure only the candidate lacks. A default limit allows that."""
        return self.counts.size(rule.name + UNKNOWN) if rule.is_set(self.policy) else 0

    def _why_unknown(self, rule: GateCheck) -> str:
        skipped = unaccepted(self.status.unknown, self.accepted)
        why = max(skipped, key=skipped.__getitem__, default="")
        most, overtaken = skipped.get(why, 0), self.status.overtaken
        if self._lacking(rule) > max(most, overtaken):
            return f"the candidate's {rule.name} is unknown where the primary's is known"
        if overtaken > most:
            return (
                f"{overtaken:,} replays that later ones overtook count as harmful until they are in"
            )
        cause = f" ({self.status.skip_causes[why]})" if why in self.status.skip_causes else ""
        return (
            f"{most:,} requests skipped as {why}{cause} count as harmful: "
            f"fix that, or accept {SKIPPED}{why}"
        )

    def _hidden_by_noise(self, check: Check, rule: GateCheck, limit: float) -> str:
        """Why a small excess proves nothing, if the control's own differences keep it small."""
        requests = self.counts.requests(rule.name)
        each = share_evidence(requests, self.accepted, rescored=False, uncontrolled_fails=False)
        usual = each.control / each.controlled if each.controlled else 0.0
        if rule.saturates and usual > 1 - limit:
            return (
                f"the control shows {check.name} in {percent(usual)} of a conversation's requests "
                "too, so no candidate could fail it: find out why replays go otherwise than the "
                "primary's runs"
            )
        both = sum(n for *sides, n in requests if all(ERROR_RESPONSE in side for side in sides))
        too_often = both > self.policy.gate.max_control_errors * each.size
        if too_often and ERROR_RESPONSE not in self.accepted:
            check.finding = ERROR_RESPONSE
            return (
                f"both shadows answer with an error in {percent(both / each.size)} of a "
                "conversation's requests, where the primary does not: find out what they lack"
            )
        return ""

    def _findings(self, rule: GateCheck) -> dict[str, CheckSamples]:
        found = self.counts.findings(rule.name, uncontrolled_fails=False)
        return {key: samples for key, samples in found.items() if key not in self.accepted}

    def _evidence(self, rule: GateCheck, left_out: Set[str]) -> CheckSamples:
        # With a control configured, a request that it failed on says nothing about noise. But one
        # that has never worked must not hold up what would fail with no control at all.
        seen, entries = self.status, self.counts.conversations(rule.name)
        never_worked = seen.control_errors == seen.compared > 0
        uncontrolled_fails = not (seen.has_control and rule.needs_control) or (
            never_worked and rule.fails_alone(self.policy)
        )
        if rule.is_ratio:
            limit = rule.limit(self.policy) or 1
            return ratio_evidence(entries, limit, uncontrolled_fails=uncontrolled_fails)
        rescored = any(self._may_be_unlisted(key, rule) for key in self.accepted)
        return share_evidence(
            entries, left_out, rescored=rescored, uncontrolled_fails=uncontrolled_fails
        )

    def _may_be_unlisted(self, key: str, rule: GateCheck) -> bool:
        """Whether an accepted finding could be among a check's unlisted ones."""
        if key.startswith((SKIPPED, HIGHER)):
            return False
        return key not in self.findings or rule.is_fed_by(self.findings[key])

    def _unmeasured(self, check: Check, rule: GateCheck) -> Check:
        if not self.conversations:
            check.reason = "no conversation has been counted yet"
            if self.status.compared:
                check.reason += ": one counts after worker.conversation_idle without a request"
        elif self._lacking(rule):
            check.reason = self._why_unknown(rule)
        elif rule.nothing_to_measure:
            check.verdict, check.reason = "n/a", rule.nothing_to_measure
        else:
            check.reason = rule.not_counted_yet
            if rule.needs_primary_write and (tools := self.status.write_tools):
                check.reason += f" ({', '.join(tools[:5])}{', ...' * (len(tools) > 5)})"
        if check.limit is None:
            check.verdict = "n/a"
        return check

    def _cause(self, check: Check, rule: GateCheck, evidence: CheckSamples) -> str:
        """Names the finding with the most excess over the control."""
        if rule.is_ratio:
            return f"{check.name} at {check.estimate:.2f} times the primary's"
        findings = self._findings(rule)
        key = _top_finding(findings)
        shown = evidence if key == UNLISTED else findings[key]
        if key in self.findings:
            title = self.findings[key].title.replace("`", "")
        else:
            title = (rule.unlisted_title or check.name) if key == UNLISTED else key
        among = self.among + " with a write" * rule.needs_primary_write
        cause = f"{title} in {percent(shown.candidate / evidence.size)} of {among}"
        if shown.control:
            cause += f", against {percent(shown.control / evidence.controlled)} for the control"
        if shown.excess > shown.candidate - shown.control + 0.01 * evidence.size:
            more = sum(weight for value, weight in shown.to_pass.items() if value > 0)
            cause += f", and more often than for the control in {percent(more / evidence.size)}"
        return cause

    def _why_undecided(self, check: Check, rule: GateCheck, evidence: CheckSamples) -> str:
        cause = self._cause(check, rule, evidence)
        if rule.runaways_of and (key := _top_finding(self._findings(rule))) in UNMEASURED:
            return f"{cause}, so a runaway would go unseen: fix that, or accept {key}"
        if check.needed is not None:
            return f"{cause}, but it is too early to be sure that this fails {check.name}"
        if not self.status.has_control:
            remedy = "" if rule.fails_alone(self.policy) else f", or set gate.limits.{rule.setting}"
            return f"{cause}, which cannot be told from noise: add a control{remedy}"
        if evidence.controlled < evidence.size:
            return f"{cause}, and the control's run is missing or failed too often to tell why"
        return f"{cause}, so {check.name} can neither pass nor fail"


def _top_finding(findings: Mapping[str, CheckSamples]) -> str:
    named = (key for key in sorted(findings) if key != UNLISTED and findings[key].candidate)
    return max(named, key=lambda key: findings[key].excess, default=UNLISTED)


def _with_harmful(claim: Below, conversations: float, is_ratio: bool) -> Below:
    if not conversations:
        return claim
    worst = RUNAWAY - 1.0 if is_ratio else 1.0
    return replace(
        claim, weights={**claim.weights, worst: claim.weights.get(worst, 0) + conversations}
    )


def _rounded(value: float) -> float:
    return round(value, 5) + 0.0  # never -0.0
