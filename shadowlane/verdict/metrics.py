"""The pipeline's metrics, and those of the current pair, which start again with each new pair."""

from collections import Counter

from diffing import Verdict
from shadow_core.follow_ups import FOLLOW_UP_PROBLEMS
from shadow_store.skips import SKIP_REASONS
from shadow_worker.recordings import DURATION_BUCKETS
from shadowlane.config import Store
from shadowlane.hub.families import Families
from shadowlane.verdict.live import Assessment, assess

_TOP_FINDINGS = 20
_ERROR_KINDS = ("crash", "timeout", "turn_cap", "status")
_REVIEW_KINDS = (
    *("finding", "answers", "untested", "unexercised", "reshaped", "ratio"),
    *("skipped", "history", "unseen", "labels", "judge"),
)

# By the name of a sum: the metric, its help, the label after `side`, and its values from 0.
_SUMS: dict[str, tuple[str, str, str | None, tuple[str, ...]]] = {
    "divergences": (
        *("divergences", "Comparisons in which a side differed from the primary."),
        *("aspect", ("effects", "tools")),
    ),
    "results": (
        *("tool_results", "Tool results given to a shadow run, by where they came from."),
        *("source", ("tape", "simulated", "live")),
    ),
    "blocked": (
        "blocked_side_effects",
        "Side effects that the tripwire stopped.",
        "kind",
        ("http",),
    ),
    "errors": ("run_errors", "Runs that ended in an error.", "kind", _ERROR_KINDS),
    "follow_ups": (
        "follow_ups",
        "Simulated requests that let a shadow go on, and those that could not be sent.",
        *("outcome", ("wrote", "no_write", *FOLLOW_UP_PROBLEMS)),
    ),
    "calls": ("tool_calls", "Tool calls in compared runs.", "tool", ()),
    "effects": ("effects", "Writes that succeeded, or were pretended to.", "tool", ()),
    "tokens": ("tokens", "Tokens that compared runs reported.", "direction", ()),
    "cost": ("cost_dollars", "Cost of compared runs, where the price is known.", None, ()),
    "turns": ("turns", "Model calls in compared runs.", None, ("",)),
    "runs_without_usage": ("runs_without_usage", "Runs whose tokens are unknown.", None, ("",)),
}
_SHADOW_ONLY = ("divergences", "results", "blocked", "follow_ups")
_TOTALS = {
    "shadow_tokens": ("shadow_tokens", "Tokens spent on replays.", "side"),
    "shadow_cost": ("shadow_cost_dollars", "Cost of replays, where the price is known.", "side"),
    "shadow_unpriced_turns": ("shadow_unpriced_turns", "Replayed turns of unknown cost.", "side"),
    "limit": ("limits_hit", "Times that a limit was hit.", "limit"),
}


async def collect(store: Store, out: Families) -> None:
    assessment = await assess(store)
    _requests(assessment, out)
    _pipeline(store, assessment, out)
    out.gauge(
        "open_conversations",
        "Conversations that the gate will count once they are idle.",
        await store.evidence.open_conversations(),
    )
    is_mirroring = await store.runs.last_sender() is not None
    out.gauge(
        "primary_mirroring", "Whether a primary sent captures in the last minute.", is_mirroring
    )
    verdict = assessment.verdict
    versions = {"primary": verdict.primary, "candidate": verdict.candidate}
    _verdict(assessment, out, versions)
    _review(verdict, out, versions)
    if assessment.pair_id is not None:
        _comparisons(assessment, out, versions)


def _requests(assessment: Assessment, out: Families) -> None:
    ledger = assessment.ledger
    out.counter("requests_seen", "Requests that gateways reported.", ledger.seen)
    out.counter("requests_compared", "Requests compared, over all pairs.", ledger.compared)
    for reason, count in (dict.fromkeys(SKIP_REASONS, 0) | ledger.skipped).items():
        out.counter("requests_skipped", "Requests not compared.", count, reason=reason)
    out.gauge("requests_pending", "Requests in the backlog or being replayed.", ledger.pending)
    out.gauge("oldest_pending_seconds", "Age of the oldest one.", ledger.oldest_pending_seconds)


def _pipeline(store: Store, assessment: Assessment, out: Families) -> None:
    state = assessment.state
    out.gauge("workers", "Workers with a recent heartbeat.", state.workers)
    out.gauge("paused", "Whether shadowing is paused.", state.paused)
    out.gauge("budget_spent_tokens", "Tokens spent on replays today, in UTC.", state.tokens_today)
    out.gauge("budget_tokens", "worker.tokens_per_day.", store.config.worker.tokens_per_day)
    for side, status in state.agents.items():
        up = status.problem is None and state.workers > 0
        out.gauge("agent_up", "Whether the latest handshake succeeded.", up, side=side)
        for event, count in status.handshake.counters.items() if status.handshake else ():
            help = "Limits hit and runs dropped in the process that answered the handshake."
            out.gauge("agent_events", help, count, side=side, event=event)
    for key, amount in ({"limit|max_bytes": 0.0} | state.totals).items():
        name, _, value = key.partition("|")
        if name in _TOTALS:
            metric, help, label = _TOTALS[name]
            out.counter(metric, help, amount, **{label: value})


def _verdict(assessment: Assessment, out: Families, versions: dict[str, str]) -> None:
    verdict = assessment.verdict
    for each in ("pass", "fail", "wait"):
        out.gauge(
            "verdict", "1 for the verdict.", verdict.verdict == each, **versions, verdict=each
        )
    help = "Whether the verdict waits for a person, and not only for traffic."
    out.gauge("pass_held", help, verdict.held and not assessment.shipped, **versions)
    help = "The candidate's turns that were the primary's own, in the conversations counted."
    out.gauge("reused_turns", help, verdict.reused_turns, **versions)
    out.gauge("conversations", "Conversations counted.", verdict.conversations, **versions)
    out.gauge("conversations_needed", "Estimate of those to go.", verdict.needed, **versions)
    out.gauge("coverage_ratio", "Share of sampled requests compared.", verdict.coverage, **versions)
    for check in verdict.checks:
        labels = versions | {"check": check.name}
        out.gauge("check_verdict", "1 for a check's verdict.", 1, **labels, verdict=check.verdict)
        out.gauge("check_estimate", "Excess over the control.", check.estimate, **labels)
        out.gauge("check_low", "Lower end of the interval.", check.low, **labels)
        out.gauge("check_high", "Upper end of the interval.", check.high, **labels)
        out.gauge("check_limit", "The limit.", check.limit, **labels)
    for total in assessment.findings[:_TOP_FINDINGS]:
        for side, count in (("candidate", total.candidate), ("control", total.control)):
            labels = versions | {"finding": total.finding.key, "side": side}
            out.gauge("finding_comparisons", "Comparisons showing a top finding.", count, **labels)


def _review(verdict: Verdict, out: Families, versions: dict[str, str]) -> None:
    """Only kinds are labels. Keys and titles grow with the traffic, and titles quote answers."""
    items = dict.fromkeys(_REVIEW_KINDS, 0) | Counter(item.kind for item in verdict.review)
    for kind, count in items.items():
        help = "Items on the review list, each of which holds the pass until it is accepted."
        out.gauge("review_items", help, count, **versions, kind=kind)
    # Shares of one kind overlap and cannot be added, so the commonest theme stands for its kind.
    commonest = {theme.kind: theme for theme in sorted(verdict.themes, key=lambda t: t.candidate)}
    for kind, theme in commonest.items():
        for side, share in (("candidate", theme.candidate), ("control", theme.control)):
            help = "Share of conversations whose answers show the commonest theme of a kind."
            out.gauge("theme_ratio", help, share, **versions, theme=kind, side=side)


def _comparisons(assessment: Assessment, out: Families, versions: dict[str, str]) -> None:
    sums = assessment.evidence.sums
    out.counter("comparisons", "Comparisons of this pair.", sums.get("compared", 0), **versions)
    help = "Comparisons in which a read ran for real after a write."
    out.counter("tainted_comparisons", help, sums.get("tainted", 0), **versions)
    sides = ["primary", "candidate", *(["control"] if assessment.verdict.has_control else [])]
    # A series that appears at 1 hides its first increase from rate().
    zeros = {
        f"{name}|{side}|{value}".rstrip("|"): 0.0
        for name, (*_, values) in _SUMS.items()
        for side in (sides[1:] if name in _SHADOW_ONLY else sides)
        for value in values
    }
    for key, amount in (zeros | sums).items():
        name, side, value = [*key.split("|", 2), "", ""][:3]
        if name in _SUMS:
            metric, help, label, _ = _SUMS[name]
            labels = versions | {"side": side} | ({label: value} if label else {})
            out.counter(metric, help, amount, **labels)
    for side in sides:
        counts = {
            bound: sums.get(f"durations|{side}|{index}", 0)
            for index, bound in enumerate(DURATION_BUCKETS)
        }
        total, help = sums.get(f"seconds|{side}", 0), "Duration of compared runs."
        out.histogram("run_duration_seconds", help, counts, total, **versions, side=side)
