"""The time and the money that a `wait` still needs."""

from dataclasses import dataclass

from diffing import Verdict
from shadow_store.evidence import PairEvidence
from shadowlane._money import dollars
from shadowlane.config import Store
from shadowlane.pacing.plan import Intake
from shadowlane.pacing.store import Paces

_LEAST_WINDOW_SECONDS = 1.0


@dataclass
class Rates:
    """Each is for one second."""

    conversations: float
    tokens: float
    cost: float | None  # None if a turn had no price


async def add_forecast(store: Store, verdict: Verdict, evidence: PairEvidence, now: float) -> None:
    """For the pair that is being shadowed."""
    config, pair_id = store.config, evidence.pair.id
    if verdict.verdict == "fail" and config.mirror.is_paced:
        verdict.notes.append("no new conversation is replayed while it fails (mirror.sample: auto)")
    if verdict.verdict != "wait" or verdict.stalled or not evidence.compared:
        return
    pace = await Paces(store.link).read(evidence)
    if not (conversations := verdict.conversations + pace.progress.open):
        return
    if config.mirror.is_paced and pace.rate and pace.since:
        offered = pace.offered / max(now - pace.since, _LEAST_WINDOW_SECONDS)
        rate = min(pace.rate, offered) * pace.progress.yield_of(verdict)
    else:
        compared, since = await Paces(store.link).compared_lately(pair_id, now)
        window = max(now - max(since, evidence.first_at or 0), _LEAST_WINDOW_SECONDS)
        rate = compared / window * conversations / evidence.compared
    sums, each = evidence.sums, rate / conversations
    is_priced = sums.get("spent|cost") and not sums.get("spent|unpriced_turns")
    cost = sums["spent|cost"] * each if is_priced else None
    rates = Rates(rate, sums.get("spent|tokens", 0) * each, cost)
    idle = config.worker.conversation_idle if evidence.last_began or pace.progress.open else 0
    forecast(verdict, pace.progress, rates, config.gate.min_duration, idle)


def forecast(
    verdict: Verdict, progress: Intake, rates: Rates, min_duration: float, idle: float
) -> None:
    """Fill in the verdict, by whichever condition is furthest off."""
    if not rates.conversations:
        return
    waiting = [check for check in verdict.checks if check.verdict == "wait"]
    is_failing = any(c.needed and (c.estimate or 0) > (c.limit or 0) for c in waiting)
    needed = verdict.needed or max((check.needed or 0 for check in waiting), default=0)
    conditions = {
        "gate.min_duration": 0 if is_failing else min_duration - progress.seconds_observed,
        f"{needed:,} more conversations": (
            max(0, needed - progress.open) / rates.conversations + idle if needed else 0
        ),
    }
    furthest = max(conditions, key=conditions.__getitem__)
    if (seconds := conditions[furthest]) <= 0:
        return
    verdict.seconds_needed = round(seconds, 1)
    verdict.tokens_needed = round(rates.tokens * seconds)
    spend = f" and {float(f'{verdict.tokens_needed:.2g}'):,.0f} tokens" if rates.tokens else ""
    if rates.cost is not None:
        verdict.cost_needed = round(rates.cost * seconds, 4)
        spend = f" and {dollars(rates.cost * seconds)}"
    elif rates.tokens:
        spend += " (not every model has a known price)"
    # A check with no estimate may take any time.
    about = "at least" if not is_failing and any(c.needed is None for c in waiting) else "about"
    verdict.notes.insert(
        0, f"at the present rate it takes {about} {_span(seconds)}{spend}, for {furthest}"
    )


def _span(seconds: float) -> str:
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 1), ("m", 60, 1)):
        if seconds >= size * least:
            return f"{round(seconds / size, 1):g}{unit}"
    return f"{max(1, round(seconds))}s"
