"""Each check's figures and verdict."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from diffing._betting import FAIL_BETS, PASS_BETS, Below
from diffing._counts import CONVERSATIONS, UNLISTED
from diffing._evidence import (
    CheckSamples,
    Entry,
    entries_by_check,
    failures_alone,
    ratio_evidence,
    share_evidence,
    top_finding,
)
from diffing._findings import Finding
from diffing._gate_checks import CHECKS, GateCheck, checks_of
from diffing._verdict import Check, TrafficStatus
from shadow_core.config.policy import Policy

ALPHA = 0.05


@dataclass(frozen=True, slots=True)
class Examiner:
    counts: Mapping[str, int]
    findings: Mapping[str, Finding]
    accepted: Set[str]
    status: TrafficStatus
    policy: Policy

    def checks(self) -> list[Check]:
        entries = entries_by_check(self.counts)
        rules = checks_of(self.policy)
        fail_alpha = ALPHA / sum(rule.limit(self.policy) is not None for rule in rules)
        # A tool that nobody declared is a write too, and shows up only once it is called.
        has_writes = bool(self.status.write_tools) or any(
            ours or rule.needs_primary_write
            for rule in CHECKS
            if rule.effect
            for ours, _, _ in entries[rule.name]
        )
        return [self._check(rule, entries[rule.name], fail_alpha, has_writes) for rule in rules]

    def _check(
        self, rule: GateCheck, entries: list[Entry], fail_alpha: float, has_writes: bool
    ) -> Check:
        is_ratio = rule.is_ratio
        check = Check(rule.name, "wait", unit="ratio" if is_ratio else "share")
        check.limit = rule.limit(self.policy)
        if rule.effect and not has_writes:
            check.verdict, check.reason = "n/a", "the agent has no write tool"
            return check
        if not entries:
            return self._unmeasured(check, rule)
        evidence = self._evidence(rule, entries)
        offset = 1.0 if is_ratio else 0.0
        samples = [evidence.to_pass]
        if rule.counts_failures:  # a rule that the control breaks must not pay for a crash
            samples.append(self._evidence(rule, failures_alone(entries)).to_pass)
        claims = [Below(sample, evidence.span, ALPHA, PASS_BETS) for sample in samples]
        below = max(claims, key=Below.bound) if claims[1:] else claims[0]
        negated = {-value: weight for value, weight in evidence.to_fail.items()}
        above = Below(negated, evidence.span, fail_alpha, FAIL_BETS)
        estimate = evidence.excess / evidence.size
        lowest = -above.bound() if negated else -evidence.span
        check.n = round(evidence.size)
        check.estimate = _rounded(offset + estimate)
        check.low = _rounded(max(offset + min(lowest, estimate), 0 if is_ratio else -1))
        check.high = _rounded(offset + below.bound())
        if not is_ratio:
            check.candidate = _rounded(evidence.candidate / evidence.size)
            if evidence.controlled:
                check.control = _rounded(evidence.control / evidence.controlled)
        if check.limit is None:
            check.verdict, check.reason = "n/a", "reported only, since it has no limit"
            return check
        limit = check.limit - offset
        can_fail = bool(negated) and (self.status.has_control or rule.fails_alone(self.policy))
        if can_fail and above.shown(-limit):
            check.verdict, check.reason = "fail", self._cause(check, rule, entries, evidence)
        elif all(claim.shown(limit) for claim in claims):
            check.reason = (
                "" if is_ratio else self._hidden_by_noise(check, rule, limit, entries, evidence)
            )
            check.verdict = "wait" if check.reason else "pass"
        else:
            growth = below.growth_needed(limit) or (above.growth_needed(-limit) if can_fail else 0)
            if growth:
                check.needed = math.ceil((growth - 1) * self.counts.get(CONVERSATIONS, check.n))
            over = below.mean > limit
            check.reason = self._why_undecided(check, rule, entries, evidence, over)
        return check

    def _hidden_by_noise(
        self,
        check: Check,
        rule: GateCheck,
        limit: float,
        entries: list[Entry],
        evidence: CheckSamples,
    ) -> str:
        """Why a small excess proves nothing, if the control's own differences keep it small."""
        usual = check.control or 0.0
        if rule.saturates and usual > 1 - limit:
            return (
                f"the control shows {check.name} in {percent(usual)} too, so no candidate could "
                "fail it: find out why replays go otherwise than the primary's runs"
            )
        # A field that always differs, such as a timestamp, would excuse any wrong amount.
        key, shown, noise = top_finding(entries, self.accepted)
        if key != UNLISTED and shown - noise > limit * evidence.size:
            return (
                f"{self._cause(check, rule, entries, evidence)}, which the control's other "
                f"differences hide: give its noisy fields rules under tools, or accept {key}"
            )
        unlisted = sum(weight for ours, theirs, weight in entries if ours == UNLISTED and theirs)
        if rule.effect and max(shown - noise, 0) + unlisted > limit * evidence.size:
            return (
                f"too many counts of {check.name} no longer name their findings to tell them from "
                "the control's: give noisy fields rules, or raise retention.max_count_keys"
            )
        return ""

    def _evidence(self, rule: GateCheck, entries: list[Entry]) -> CheckSamples:
        # With a control configured, a request that it failed on says nothing about noise. But one
        # that has never worked must not hold up what would fail with no control at all.
        seen = self.status
        never_worked = seen.control_errors == seen.compared > 0
        uncontrolled_fails = not (seen.has_control and rule.needs_control) or (
            never_worked and rule.fails_alone(self.policy)
        )
        if rule.is_ratio:
            limit = rule.limit(self.policy) or 1
            return ratio_evidence(entries, limit, uncontrolled_fails=uncontrolled_fails)
        rescored = any(self._feeds(key, rule) for key in self.accepted)
        return share_evidence(
            entries, self.accepted, rescored=rescored, uncontrolled_fails=uncontrolled_fails
        )

    def _feeds(self, key: str, rule: GateCheck) -> bool:
        """Whether an accepted finding could be among a check's unlisted ones."""
        finding = self.findings.get(key)
        return rule.has_findings and (finding is None or rule.is_fed_by(finding))

    def _unmeasured(self, check: Check, rule: GateCheck) -> Check:
        if not self.counts.get(CONVERSATIONS):
            check.reason = "no conversation has been counted yet"
            if self.status.compared:
                check.reason += ": one counts after worker.conversation_idle without a request"
        elif rule.nothing_to_measure:
            check.verdict, check.reason = "n/a", rule.nothing_to_measure
        else:
            check.reason = rule.not_counted_yet
        if check.limit is None:
            check.verdict = "n/a"
        return check

    def _cause(
        self, check: Check, rule: GateCheck, entries: list[Entry], evidence: CheckSamples
    ) -> str:
        """Names the finding with the most excess over the control."""
        if rule.is_ratio:
            return f"{check.name} at {check.estimate:.2f} times the primary's"
        key, shown, noise = top_finding(entries, self.accepted)
        if key in self.findings:
            title = self.findings[key].title.replace("`", "")
        else:
            title = (rule.unlisted_title or check.name) if key == UNLISTED else key
        among = "conversations"
        if rule.needs_primary_write:
            among += " with a write"
        cause = f"{title} in {percent(shown / evidence.size)} of {among}"
        if noise:
            cause += f", against {percent(noise / evidence.controlled)} for the control"
        return cause

    def _why_undecided(
        self,
        check: Check,
        rule: GateCheck,
        entries: list[Entry],
        evidence: CheckSamples,
        over: bool,
    ) -> str:
        if not over:
            return f"{check.name} is not yet shown to be below its limit"
        cause = self._cause(check, rule, entries, evidence)
        if check.needed is not None:
            return f"{cause}, but {check.name} is not yet shown to be above its limit"
        if not self.status.has_control:
            remedy = "" if rule.fails_alone(self.policy) else f", or set gate.limits.{rule.setting}"
            return f"{cause}, which cannot be told from noise: add a control{remedy}"
        if evidence.controlled < evidence.size:
            return f"{cause}, and the control's run is missing or failed too often to tell why"
        return f"{cause}, so {check.name} can neither pass nor fail"


def _rounded(value: float) -> float:
    return round(value, 5) + 0.0  # never -0.0


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.0995 else f"{share:.1%}".replace(".0%", "%")
