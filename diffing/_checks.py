"""Each check's figures and verdict."""

import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from diffing._betting import FAIL_BETS, PASS_BETS, Below
from diffing._comparison import EFFECT_CHECKS, MEASURES, RUNAWAY_CHECKS
from diffing._counts import CONVERSATIONS, UNLISTED, critical_tools
from diffing._evidence import (
    Entry,
    Evidence,
    entries_by_check,
    failures_alone,
    ratio_evidence,
    share_evidence,
    top_finding,
)
from diffing._findings import Finding
from diffing._verdict import Check, Circumstances
from shadow_core._config._policy import Policy

ALPHA = 0.05

# Nothing but a control tells these from noise.
_NEED_CONTROL = (*EFFECT_CHECKS, "tools", "judge", "latency")
_NOTHING_TO_MEASURE = {
    "tokens": "no pair of runs has token usage",
    "token_runaways": "no pair of runs has token usage",
    "turns": "no pair of runs has recorded turns",
    "turn_runaways": "no pair of runs has recorded turns",
    "latency": "no pair of runs has a duration",
    "cost": "no pair of runs has a known cost",
    "answers": "no run has an answer",
}


@dataclass(frozen=True, slots=True)
class _Plan:
    name: str  # a critical tool's checks are named `extra_effects:TOOL`
    setting: str  # under gate.limits
    limit: float | None

    @property
    def family(self) -> str:
        return self.name.partition(":")[0]


def _plans(policy: Policy) -> Iterator[_Plan]:
    limits = policy.gate.limits
    for name in EFFECT_CHECKS:
        yield _Plan(name, name, getattr(limits, name))
    for tool in critical_tools(policy):
        yield from (_Plan(f"{name}:{tool}", "critical", limits.critical) for name in EFFECT_CHECKS)
    yield _Plan("errors", "errors", limits.errors)
    yield _Plan("answers", "answers", limits.answers)
    for name, runaways in RUNAWAY_CHECKS.items():
        yield _Plan(name, name, getattr(limits, name))
        yield _Plan(runaways, "runaways", limits.runaways)
    for name in ("tools", "latency", "cost", "judge"):
        yield _Plan(name, name, getattr(limits, name))


@dataclass(frozen=True, slots=True)
class Examiner:
    counts: Mapping[str, int]
    findings: Mapping[str, Finding]
    accepted: Set[str]
    circumstances: Circumstances
    policy: Policy

    def checks(self) -> list[Check]:
        entries = entries_by_check(self.counts)
        plans = list(_plans(self.policy))
        fail_alpha = ALPHA / sum(plan.limit is not None for plan in plans)
        # A tool that nobody declared is a write too, and shows up only once it is called.
        has_writes = bool(
            self.circumstances.write_tools
            or entries["missing_effects"]
            or any(ours for ours, _, _ in entries["extra_effects"])
        )
        return [self._check(plan, entries[plan.name], fail_alpha, has_writes) for plan in plans]

    def _check(
        self, plan: _Plan, entries: list[Entry], fail_alpha: float, has_writes: bool
    ) -> Check:
        is_ratio = plan.name in MEASURES
        check = Check(plan.name, "wait", limit=plan.limit, unit="ratio" if is_ratio else "share")
        if plan.family in EFFECT_CHECKS and not has_writes:
            check.verdict, check.reason = "n/a", "the agent has no write tool"
            return check
        if not entries:
            return self._unmeasured(check, plan)
        evidence = self._evidence(plan, entries)
        offset = 1.0 if is_ratio else 0.0
        samples = [evidence.to_pass]
        if plan.name == "errors":  # a rule that the control breaks must not pay for a crash
            samples.append(self._evidence(plan, failures_alone(entries)).to_pass)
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
        if plan.limit is None:
            check.verdict, check.reason = "n/a", "reported only, since it has no limit"
            return check
        limit = plan.limit - offset
        can_fail = bool(negated) and (self.circumstances.has_control or self._fails_alone(plan))
        if can_fail and above.shown(-limit):
            check.verdict, check.reason = "fail", self._cause(check, entries, evidence)
        elif all(claim.shown(limit) for claim in claims):
            check.reason = (
                "" if is_ratio else self._hidden_by_noise(check, limit, entries, evidence)
            )
            check.verdict = "wait" if check.reason else "pass"
        else:
            growth = below.growth_needed(limit) or (above.growth_needed(-limit) if can_fail else 0)
            if growth:
                check.needed = math.ceil((growth - 1) * self.counts.get(CONVERSATIONS, check.n))
            over = below.mean > limit
            check.reason = self._why_undecided(check, plan, entries, evidence, over)
        return check

    def _hidden_by_noise(
        self, check: Check, limit: float, entries: list[Entry], evidence: Evidence
    ) -> str:
        """Why a small excess proves nothing, if the control's own differences keep it small."""
        usual = check.control or 0.0
        if check.name.startswith(("missing_effects", "answers")) and usual > 1 - limit:
            return (
                f"the control shows {check.name} in {percent(usual)} too, so no candidate could "
                "fail it: find out why replays go otherwise than the primary's runs"
            )
        # A field that always differs, such as a timestamp, would excuse any wrong amount.
        key, shown, noise = top_finding(entries, self.accepted)
        if key != UNLISTED and shown - noise > limit * evidence.size:
            return (
                f"{self._cause(check, entries, evidence)}, which the control's other differences "
                f"hide: give its noisy fields rules under tools, or accept {key}"
            )
        unlisted = sum(weight for ours, theirs, weight in entries if ours == UNLISTED and theirs)
        if "_effects" in check.name and max(shown - noise, 0) + unlisted > limit * evidence.size:
            return (
                f"too many counts of {check.name} no longer name their findings to tell them from "
                "the control's: give noisy fields rules, or raise retention.max_count_keys"
            )
        return ""

    def _evidence(self, plan: _Plan, entries: list[Entry]) -> Evidence:
        # With a control configured, a request that it failed on says nothing about noise. But one
        # that has never worked must not hold up what would fail with no control at all.
        seen = self.circumstances
        never_worked = seen.control_errors == seen.compared > 0
        uncontrolled_fails = not (seen.has_control and plan.family in _NEED_CONTROL) or (
            never_worked and self._fails_alone(plan)
        )
        if plan.name in MEASURES:
            return ratio_evidence(entries, plan.limit or 1, uncontrolled_fails=uncontrolled_fails)
        rescored = any(self._feeds(key, plan) for key in self.accepted)
        return share_evidence(
            entries, self.accepted, rescored=rescored, uncontrolled_fails=uncontrolled_fails
        )

    def _feeds(self, key: str, plan: _Plan) -> bool:
        """Whether an accepted finding could be among a check's unlisted ones."""
        if plan.name == "judge":
            return False
        if (finding := self.findings.get(key)) is None:
            return True
        if plan.name == "tools":
            return finding.check in ("tools", *EFFECT_CHECKS)
        return plan.name in (finding.check, f"{finding.check}:{finding.tool}")

    def _fails_alone(self, plan: _Plan) -> bool:
        chosen = plan.setting in self.policy.gate.limits.model_fields_set
        return chosen or plan.family not in _NEED_CONTROL

    def _unmeasured(self, check: Check, plan: _Plan) -> Check:
        if not self.counts.get(CONVERSATIONS):
            check.reason = "no conversation has been counted yet"
            if self.circumstances.compared:
                check.reason += ": one counts after worker.conversation_idle without a request"
        elif plan.name in _NOTHING_TO_MEASURE:
            check.verdict, check.reason = "n/a", _NOTHING_TO_MEASURE[plan.name]
        elif plan.name == "judge":
            check.reason = "no answer has been judged"
        elif plan.family in ("missing_effects", "changed_effects"):
            check.reason = "the agent has write tools, and the primary has not used one yet"
        else:
            check.reason = "no run has worked yet"
        if plan.limit is None:
            check.verdict = "n/a"
        return check

    def _cause(self, check: Check, entries: list[Entry], evidence: Evidence) -> str:
        """Names the finding with the most excess over the control."""
        if check.unit == "ratio":
            return f"{check.name} at {check.estimate:.2f} times the primary's"
        key, shown, noise = top_finding(entries, self.accepted)
        if key in self.findings:
            title = self.findings[key].title.replace("`", "")
        else:
            title = {"judge": "a worse answer", "tools": "other calls"}.get(check.name, check.name)
            title = title if key == UNLISTED else key
        among = "conversations"
        if check.name.startswith(("missing_effects", "changed_effects")):
            among += " with a write"
        cause = f"{title} in {percent(shown / evidence.size)} of {among}"
        if noise:
            cause += f", against {percent(noise / evidence.controlled)} for the control"
        return cause

    def _why_undecided(
        self, check: Check, plan: _Plan, entries: list[Entry], evidence: Evidence, over: bool
    ) -> str:
        if not over:
            return f"{check.name} is not yet shown to be below its limit"
        cause = self._cause(check, entries, evidence)
        if check.needed is not None:
            return f"{cause}, but {check.name} is not yet shown to be above its limit"
        if not self.circumstances.has_control:
            remedy = "" if self._fails_alone(plan) else f", or set gate.limits.{plan.setting}"
            return f"{cause}, which cannot be told from noise: add a control{remedy}"
        if evidence.controlled < evidence.size:
            return f"{cause}, and the control's run is missing or failed too often to tell why"
        return f"{cause}, so {check.name} can neither pass nor fail"


def _rounded(value: float) -> float:
    return round(value, 5) + 0.0  # never -0.0


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.0995 else f"{share:.1%}".replace(".0%", "%")
