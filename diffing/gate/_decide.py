"""From the checks and the traffic's status to one verdict."""

from collections.abc import Iterator, Mapping, Sequence, Set

from diffing.comparing._check_list import GateCheck, checks_of
from diffing.comparing._findings import FindingTotal
from diffing.gate import _grounds, _next_steps
from diffing.gate._accepts import read_accepts
from diffing.gate._checks import ALPHA, Examiner
from diffing.gate._counts import AMONG, CONVERSATIONS, PRIMARY_FAILED, REQUESTS, Source, by_source
from diffing.gate._evidence import CountsByCheck
from diffing.gate._excess import Findings
from diffing.gate._follow_ups import follow_up_notes
from diffing.gate._labels import hear
from diffing.gate._noise import noise_note, slowest_noise
from diffing.gate._reuse import ReuseTally
from diffing.gate._review import Review, as_reason
from diffing.gate._verdict import SKIPPED, Check, TrafficStatus, Verdict, percent, unaccepted
from shadow_core.config.policy import Policy

_ALPHA_SHARE_APART = 0.1  # of the error rate, for a fail on requests that are counted apart
_LONG_WAIT = 1.5  # times gate.min_compared
_LIMITS = {
    "error:turn_cap": ("the turn cap", "worker.max_turns"),
    "error:timeout": ("the deadline", "worker.deadline"),
}


def decide(
    counts: Mapping[str, int],
    findings: Sequence[FindingTotal],
    accepts: Set[str],
    status: TrafficStatus,
    policy: Policy,
) -> Verdict:
    """Each of `accepts` is a key, alone or with the bounds that `_accepts` describes."""
    scopes = read_accepts(accepts)
    by_key = {total.finding.key: total.finding for total in findings}
    sources, reuse = by_source(counts), ReuseTally(counts)
    # An agent whose model calls are not recorded is known only by its writes.
    has_turns = status.has_turns or CONVERSATIONS in sources["agent"]
    main: Source = "agent" if has_turns else "no_model"
    apart = {source: each for source, each in sources.items() if source != main}
    alpha = ALPHA / status.candidates
    heard = hear(sources[main], scopes.keys(), status, policy)
    status = heard.added_to(status)
    scopes |= dict.fromkeys(status.vouched)
    accepted = scopes.keys()

    def examiner(own: Mapping[str, int], alpha: float, among: str) -> Examiner:
        size = own.get(CONVERSATIONS, 0)
        return Examiner(CountsByCheck(own), size, by_key, accepted, status, policy, alpha, among)

    counted = examiner(sources[main], alpha, "conversations")
    checks = {check.name: check for check in (*counted.checks(), *heard.checks)}
    for source in (source for source, each in apart.items() if CONVERSATIONS in each):
        other = examiner(sources[source], alpha * _ALPHA_SHARE_APART, AMONG[source])
        for check in other.checks() if source != "repeat" else ():
            if check.verdict == "fail" and checks[check.name].verdict != "fail":
                checks[check.name] = check
    compared = status.compared
    excused = sum(status.skipped.values()) - sum(unaccepted(status.skipped, accepted).values())
    sampled = status.sampled - excused
    verdict = Verdict(
        "wait",
        "",
        status.primary,
        status.candidate,
        compared,
        [*checks.values()],
        conversations=counted.conversations,
        has_control=status.has_control,
        coverage=min(1.0, compared / status.sampled) if status.sampled else None,
        tainted_share=status.tainted / compared if compared else None,
        accepted=sorted(accepted),
        themes=[*status.themes],
        reused_turns=reuse.reused,
        notes=[*reuse.notes(), *follow_up_notes(counts)],
    )
    seen = Findings(sources, findings, policy)
    verdict.review = Review(seen, counts, [*checks.values()], scopes, status, policy).items()
    verdict.rests_on = [*_grounds.rests_on(verdict, scopes, status)]
    verdict.unseen = [*_grounds.unseen(verdict, counts, seen.totals, status, policy)]
    heard.complete(verdict, by_key)
    undecided = [check for check in checks.values() if check.verdict == "wait"]
    undecided.sort(key=_urgency, reverse=True)
    _hold_reviewed(verdict)
    failed = [check for check in verdict.checks if check.verdict == "fail"]
    if failed and not status.undecidable:
        worst = _most_telling(failed, checks_of(policy))
        verdict.verdict, verdict.reason = "fail", worst.reason
        verdict.next_step = _next_steps.after_fail(worst, verdict.review, status)
        return verdict
    not_evidence = {source: each.get(REQUESTS, 0) for source, each in apart.items()}
    problems = [*filter(None, [status.undecidable]), *status.problems]
    # Before any hold, report a check that is over its limit or that no traffic would settle.
    failing = [c.reason for c in undecided if _overshoot(c) > 0 or (c.n and c.needed is None)]
    # Lost history and skips say that the replays are at fault, and have sentences of their own.
    causes = [item for item in verdict.review if item.kind not in ("history", "skipped")]
    primary_failures = counted.counts.size(PRIMARY_FAILED) / max(counted.conversations, 1)
    faults = [
        *problems,
        *(item.detail for item in verdict.review if item.kind == "history"),
        *_coverage_gaps(status, sampled, accepted, policy),
        *_control_faults(status, findings, primary_failures, policy),
    ]
    stale = dict(_staleness(status, policy))
    reasons = [
        *faults,
        *_long_conversations(status, counted.conversations, policy),
        *stale,
        *(failing if causes else ()),
        *map(as_reason, causes),
        *(_outage(verdict) if undecided else ()),
        *_missing_evidence(status, not_evidence, policy),
        *(check.reason for check in undecided),
        *(
            as_reason(item)
            for item in verdict.review
            if item.kind == "skipped" and item.key in accepted
        ),
    ]
    if not reasons:
        verdict.verdict, verdict.reason = "pass", "every check is below its limit"
        verdict.next_step = _next_steps.SHIP
        if idle := [c.name for c in verdict.checks if c.verdict == "n/a" and c.limit is not None]:
            verdict.reason += f" (nothing to measure for {', '.join(idle)})"
        return verdict
    verdict.waiting_for = list(dict.fromkeys(reasons))
    requests = compared - sum(not_evidence.values())
    verdict.needed = _needed(undecided, verdict, requests, policy)
    noise = slowest_noise(undecided, counted.counts, accepted, verdict.conversations, alpha)
    least = policy.gate.min_compared
    if noise and noise.conversations > max(_LONG_WAIT * least, verdict.conversations):
        in_all, fewer = _rounded_up(noise.conversations), _rounded_up(noise.with_more_trials)
        verdict.noise = noise_note(noise.check, in_all, max(fewer, least), reuse.trials)
        verdict.notes.append(verdict.noise)
        if verdict.needed and not failing:  # early on, a lucky lead promises too short a wait
            verdict.needed = max(verdict.needed, _rounded_up(in_all - verdict.conversations))
    verdict.reason = reasons[0]
    if verdict.needed and not (faults or stale) and (failing or not causes):
        verdict.reason += f"; about {verdict.needed:,} more conversations are needed"
    stuck = next((c for c in undecided if c.n and c.needed is None), None)
    verdict.held = bool(faults or stale or verdict.review or stuck)
    may_fail = any(check.needed and _overshoot(check) > 0 for check in undecided)
    needs_person = any(not item.may_lift for item in verdict.review)
    verdict.stalled = bool(faults or stale or ((stuck or needs_person) and not may_fail))
    verdict.next_step = _next_steps.gather(verdict.needed, status)
    if faults:
        verdict.next_step = status.steps.get(faults[0], _next_steps.MEND)
    elif stale:
        verdict.next_step = next(iter(stale.values()))
    elif causes:
        suspect = next((c.finding for c in undecided if c.reason in failing[:1]), None)
        first = next((item for item in causes if item.key == suspect), causes[0])
        verdict.next_step = _next_steps.work_through(first, verdict.review, status)
    elif verdict.review:
        verdict.next_step = _next_steps.work_through(verdict.review[0], verdict.review, status)
    elif stuck and stuck.reason == reasons[0]:
        verdict.next_step, verdict.stalled = _next_steps.MEND, True
    return verdict


def _hold_reviewed(verdict: Verdict) -> None:
    """A check cannot read `pass` while the review holds the pass under the same name."""
    titles = {item.key: item.title for item in verdict.review}
    for check in verdict.checks:
        if check.verdict == "pass" and check.name in titles:
            check.verdict, check.held, check.reason = "wait", True, titles[check.name]


def _overshoot(check: Check) -> float:
    over = (check.estimate or 0.0) - (check.limit or 0.0)
    # A ratio of a few milliseconds may be over its limit and yet have nothing to answer for.
    return min(over, 0.0) if check.unit == "ratio" and not check.finding else over


def _most_telling(failed: list[Check], gate_checks: Sequence[GateCheck]) -> Check:
    rules = {check.name: check for check in gate_checks}
    # Report a failed check on writes first, since it usually explains the others.
    worst = max(failed, key=lambda check: (rules[check.name].effect, _overshoot(check)))
    # A run that crashes also misses its writes, and then the crash is the thing to fix.
    for check in failed if rules[worst.name].follows_failures else ():
        if rules[check.name].counts_failures and _overshoot(check) > _overshoot(worst) / 2:
            return check
    return worst


def _urgency(check: Check) -> tuple[bool, bool, int]:
    return check.estimate is None or _overshoot(check) > 0, check.needed is None, check.needed or 0


def _needed(undecided: list[Check], verdict: Verdict, requests: int, policy: Policy) -> int | None:
    """Until the first fail, if a check is heading there, or else until the last pass."""
    if failing := [c.needed for c in undecided if c.needed is not None and _overshoot(c) > 0]:
        return _rounded_up(min(failing))
    if any(check.needed is None for check in undecided):
        return None
    per_request = verdict.conversations / requests if requests > 0 else 1
    minimum = round((policy.gate.min_compared - requests) * per_request)
    by_checks = (check.needed or 0 for check in undecided)
    return _rounded_up(max(0, minimum, *by_checks)) or None


def _rounded_up(count: int) -> int:
    unit: int = 10 ** max(0, len(str(count)) - 2)
    return -(-count // unit) * unit


def _coverage_gaps(
    seen: TrafficStatus, sampled: int, accepted: Set[str], policy: Policy
) -> Iterator[str]:
    """`sampled` leaves out the skips that a person has accepted."""
    if seen.compared >= policy.gate.min_coverage * sampled:
        return
    if missed := unaccepted(seen.skipped, accepted):
        why = max(missed, key=missed.__getitem__)
        cause = f": {seen.skip_causes[why]}" if why in seen.skip_causes else ""
        yield (
            f"{missed[why]:,} of {sampled:,} sampled requests were skipped as {why}{cause}; "
            f"to judge without them, accept {SKIPPED}{why}"
        )
    yield (
        f"only {seen.compared:,} of {sampled:,} sampled requests were compared, "
        f"and gate.min_coverage is {percent(policy.gate.min_coverage)}"
    )


def _outage(verdict: Verdict) -> Iterator[str]:
    worked = _grounds.that_worked(verdict)
    if (failed := verdict.conversations - worked) > worked:
        yield (
            f"the primary and the candidate both failed in {failed:,} of "
            f"{verdict.conversations:,} conversations, so those show nothing"
        )


def _long_conversations(seen: TrafficStatus, counted: int, policy: Policy) -> Iterator[str]:
    """Short conversations end first, and would pass a candidate that goes wrong in long ones."""
    if seen.still_open and counted < policy.gate.min_coverage * (counted + seen.still_open):
        yield (
            f"{seen.still_open:,} conversations that began earlier than some of the {counted:,} "
            f"counted are still open, and gate.min_coverage is {percent(policy.gate.min_coverage)}"
        )


def _control_faults(
    seen: TrafficStatus, findings: Sequence[FindingTotal], primary_failures: float, policy: Policy
) -> Iterator[str]:
    """A control may fail as often as the primary does, whose code it runs."""
    if not seen.compared:
        return
    if (outdated := seen.control_outdated / seen.compared) > 0.5:
        yield f"the control was not the primary's version in {percent(outdated)} of comparisons"
    erred = (seen.control_errors - seen.control_outdated) / seen.compared
    if erred - primary_failures <= policy.gate.max_control_errors:
        return
    failures = [total for total in findings if total.finding.kind in ("error", "blocked")]
    top = max(failures, key=lambda total: total.control, default=None)
    if top and top.finding.key in _LIMITS and top.candidate * 2 > top.control:
        what, setting = _LIMITS[top.finding.key]
        share = percent(top.control / seen.compared)
        yield f"{what} stops the control too, in {share} of comparisons: raise {setting}"
    elif top and top.candidate * 2 > top.control:
        title = top.finding.title.replace("`", "")
        yield f"the control erred in {percent(erred)} of comparisons, like the candidate: {title}"
    else:
        yield f"the control erred in {percent(erred)} of comparisons"


def _staleness(seen: TrafficStatus, policy: Policy) -> Iterator[tuple[str, str]]:
    """Each reason, and what to do about it."""
    gate = policy.gate
    if (seen.oldest_pending_seconds or 0) > gate.max_pending_age:
        reason = f"a replay has been pending for {_duration(seen.oldest_pending_seconds or 0)}"
        yield reason, "Add workers or shadow agents, or lower mirror.sample"
    if (seen.seconds_since_compared or 0) > gate.max_silence:
        reason = f"no fresh traffic for {_duration(seen.seconds_since_compared or 0)}"
        yield reason, "Check that traffic still reaches Shadowlane"


def _missing_evidence(
    seen: TrafficStatus, apart: dict[Source, int], policy: Policy
) -> Iterator[str]:
    gate, left_out = policy.gate, sum(apart.values())
    wanted = f"gate.min_compared is {gate.min_compared:,}"
    if left_out and seen.compared - left_out < max(gate.min_compared, 1):
        repeats = apart["repeat"]
        parts = [f"{repeats:,} repeat an earlier one"] if repeats else []
        if left_out > repeats:
            parts.append(f"{left_out - repeats:,} recorded no model call")
        counted = f"{seen.compared - left_out:,} of {seen.compared:,} compared requests count"
        yield f"{counted}, since {' and '.join(parts)}; {wanted}"
    elif seen.compared < gate.min_compared:
        requests = "request" if seen.compared == 1 else "requests"
        yield f"{seen.compared:,} {requests} compared, and {wanted}"
    if seen.seconds_observed is not None and seen.seconds_observed < gate.min_duration:
        observed, wanted = _duration(seen.seconds_observed), _duration(gate.min_duration)
        yield f"observed for {observed}, and gate.min_duration is {wanted}"


def _duration(seconds: float) -> str:
    unit, size = next(
        (u, s) for u, s in (("h", 3600), ("m", 60), ("s", 0)) if seconds >= s or not s
    )
    return f"{round(seconds / (size or 1), 1):g}{unit}"
