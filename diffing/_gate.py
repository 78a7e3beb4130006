"""From the checks and the traffic's status to one verdict."""

from collections.abc import Iterator, Mapping, Sequence, Set

from diffing._checks import Examiner, percent
from diffing._counts import CONVERSATIONS
from diffing._findings import FindingTotal
from diffing._gate_checks import GateCheck, checks_of, critical_tools, is_major
from diffing._verdict import Check, TrafficStatus, Verdict
from shadow_core.config.policy import Policy


def decide(
    counts: Mapping[str, int],
    findings: Sequence[FindingTotal],
    accepted: Set[str],
    status: TrafficStatus,
    policy: Policy,
) -> Verdict:
    by_key = {total.finding.key: total.finding for total in findings}
    checks = Examiner(counts, by_key, accepted, status, policy).checks()
    compared = status.compared
    verdict = Verdict(
        "wait",
        "",
        status.primary,
        status.candidate,
        compared,
        checks,
        conversations=counts.get(CONVERSATIONS, 0),
        has_control=status.has_control,
        coverage=min(1.0, compared / status.sampled) if status.sampled else None,
        tainted_share=status.tainted / compared if compared else None,
        accepted=sorted(accepted),
    )
    if failed := [check for check in checks if check.verdict == "fail"]:
        verdict.verdict, verdict.reason = "fail", _most_telling(failed, checks_of(policy)).reason
        return verdict
    undecided = sorted((c for c in checks if c.verdict == "wait"), key=_urgency, reverse=True)
    reasons = [
        *status.problems,
        *_faults(status, policy),
        *_unreviewed(findings, accepted, policy),
        *_too_little(status, policy),
        *(check.reason for check in undecided),
    ]
    if not reasons:
        verdict.verdict, verdict.reason = "pass", "every check is below its limit"
        if skipped := [c.name for c in checks if c.verdict == "n/a" and c.limit is not None]:
            verdict.reason += f" (nothing to measure for {', '.join(skipped)})"
        return verdict
    verdict.waiting_for = list(dict.fromkeys(reasons))
    verdict.needed = _needed(undecided, verdict, policy)
    verdict.reason = reasons[0]
    if verdict.needed and not status.problems:
        verdict.reason += f"; about {verdict.needed:,} more conversations are needed"
    return verdict


def _overshoot(check: Check) -> float:
    return (check.estimate or 0.0) - (check.limit or 0.0)


def _most_telling(failed: list[Check], gate_checks: Sequence[GateCheck]) -> Check:
    rules = {check.name: check for check in gate_checks}
    # A lost or unasked-for write says more than the tokens that went with it.
    worst = max(failed, key=lambda check: (rules[check.name].effect, _overshoot(check)))
    # A run that crashes also misses its writes, and then the crash is the thing to fix.
    for check in failed if rules[worst.name].follows_failures else ():
        if rules[check.name].counts_failures and _overshoot(check) > _overshoot(worst) / 2:
            return check
    return worst


def _urgency(check: Check) -> tuple[bool, bool, int]:
    return check.estimate is None or _overshoot(check) > 0, check.needed is None, check.needed or 0


def _needed(undecided: list[Check], verdict: Verdict, policy: Policy) -> int | None:
    """Until the first fail, if a check is heading there, or else until the last pass."""
    if failing := [c.needed for c in undecided if c.needed is not None and _overshoot(c) > 0]:
        return _rough(min(failing))
    if any(check.needed is None for check in undecided):
        return None
    per_request = verdict.conversations / verdict.compared if verdict.compared else 1
    minimum = round((policy.gate.min_compared - verdict.compared) * per_request)
    return _rough(max(0, minimum, *(check.needed or 0 for check in undecided))) or None


def _rough(count: int) -> int:
    unit: int = 10 ** max(0, len(str(count)) - 2)
    return -(-count // unit) * unit


def _faults(seen: TrafficStatus, policy: Policy) -> Iterator[str]:
    gate = policy.gate
    if seen.compared and seen.control_errors / seen.compared > gate.max_control_errors:
        yield f"the control erred in {percent(seen.control_errors / seen.compared)} of comparisons"
    if seen.sampled and seen.compared / seen.sampled < gate.min_coverage:
        yield (
            f"only {seen.compared:,} of {seen.sampled:,} sampled requests were compared, "
            f"and gate.min_coverage is {percent(gate.min_coverage)}"
        )
    if (seen.oldest_pending_seconds or 0) > gate.max_pending_age:
        yield f"a replay has been pending for {_duration(seen.oldest_pending_seconds or 0)}"
    if (seen.seconds_since_compared or 0) > gate.max_silence:
        yield f"no fresh traffic for {_duration(seen.seconds_since_compared or 0)}"


def _unreviewed(
    findings: Sequence[FindingTotal], accepted: Set[str], policy: Policy
) -> Iterator[str]:
    critical = critical_tools(policy)
    for total in sorted(findings, key=lambda total: -total.candidate) if critical else ():
        finding = total.finding
        # Each finding that only explains comes with one that feeds a check.
        gates = is_major(finding) and finding.tool in critical
        if gates and total.candidate and not total.control and finding.key not in accepted:
            yield (
                f"{finding.title.replace('`', '')} is on a critical tool and the control never "
                f"showed it: review it, then fix it or accept {finding.key}"
            )


def _too_little(seen: TrafficStatus, policy: Policy) -> Iterator[str]:
    gate = policy.gate
    if seen.compared < gate.min_compared:
        yield f"{seen.compared:,} requests compared, and gate.min_compared is {gate.min_compared:,}"
    if seen.seconds_observed is not None and seen.seconds_observed < gate.min_duration:
        observed, wanted = _duration(seen.seconds_observed), _duration(gate.min_duration)
        yield f"observed for {observed}, and gate.min_duration is {wanted}"


def _duration(seconds: float) -> str:
    unit, size = next(
        (u, s) for u, s in (("h", 3600), ("m", 60), ("s", 0)) if seconds >= s or not s
    )
    return f"{round(seconds / (size or 1), 1):g}{unit}"
