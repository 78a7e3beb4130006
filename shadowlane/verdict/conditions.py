"""The verdict, findings on writes, the replay budget and the health of the pipeline."""

import math
import time
from collections.abc import Iterator
from urllib.parse import quote

from diffing import Finding, critical_tools, is_minor
from shadow_store.evidence import FindingRow
from shadow_store.skips import against_coverage, explain_skip
from shadowlane.alerts.records import Alert
from shadowlane.config import Config, Store
from shadowlane.verdict.live import Assessment, assess

NAME = "shadowing"

_STANDARD_DEVIATIONS = 3


async def firing(store: Store) -> list[Alert]:
    config, assessment = store.config, await assess(store)
    alerts = [*_verdict(assessment), *_findings(config, assessment)]
    if _is_budget_spent(config, assessment):
        detail = (
            f"All {config.worker.tokens_per_day:,} tokens of worker.tokens_per_day are used. "
            "Requests are skipped until midnight UTC."
        )
        alerts.append(Alert("budget_spent", "replays", "The replay budget is spent", detail=detail))
    if stall := next(_stalls(config, assessment), None):
        # One alert with the first cause, since each cause brings on those after it.
        cause, after = stall
        title = "Shadowing has stalled"
        alerts.append(Alert("pipeline_stalled", "pipeline", title, detail=cause, after=after))
    return alerts


def _versions(assessment: Assessment) -> dict[str, str]:
    return {"primary": assessment.verdict.primary, "candidate": assessment.verdict.candidate}


def _verdict(assessment: Assessment) -> Iterator[Alert]:
    verdict, pair = assessment.verdict, assessment.pair_id
    facts = _versions(assessment) | {"verdict": verdict.verdict, "compared": str(verdict.compared)}
    if verdict.standing == "rolled_back":
        return  # the rollback has an alert of its own
    if verdict.verdict == "fail":
        title, link = f"{verdict.candidate} fails the gate", f"/findings?pair={pair}"
        yield Alert("verdict", f"{pair}:fail", title, "critical", verdict.reason, link, facts)
    elif verdict.verdict == "pass":
        title = f"{verdict.candidate} passes the gate"
        yield Alert("verdict", f"{pair}:pass", title, "info", verdict.reason, "/", facts)


def _findings(config: Config, assessment: Assessment) -> Iterator[Alert]:
    evidence, pair = assessment.evidence, assessment.pair_id
    critical = critical_tools(config)
    for row in sorted(evidence.findings, key=lambda row: (row.control - row.candidate, row.key)):
        finding = Finding.from_json(row.record)
        if row.key in evidence.accepted:
            continue
        if finding.kind == "blocked":
            kind = "blocked_side_effect"
        elif _is_on_a_write(finding) and _is_new(row):
            kind = "write_finding"
        else:
            continue
        shown = f"The candidate showed it in {row.candidate:,} of {evidence.compared:,} comparisons"
        if assessment.verdict.has_control:
            shown += f", and the control in {row.control:,}"
        version = evidence.pair.candidate if row.candidate else evidence.pair.primary
        yield Alert(
            kind,
            f"{pair}:{row.key}",
            f"{version}: {finding.title.replace('`', '')}",
            "critical" if finding.tool in critical else "warning",
            shown + ".",
            f"/comparisons/{quote(row.examples[0])}" if row.examples else f"/findings?pair={pair}",
            _versions(assessment) | {"finding": row.key},
        )


def _is_on_a_write(finding: Finding) -> bool:
    # A new tool that wrote also shows as an extra effect, which is the same news.
    return finding.write and not is_minor(finding) and finding.kind != "new_tool"


def _is_new(row: FindingRow) -> bool:
    """The control has never shown it, or shows it far less often than chance would explain."""
    noise = _STANDARD_DEVIATIONS * math.sqrt(row.candidate + row.control)
    return not row.control or row.candidate - row.control > noise


def _is_budget_spent(config: Config, assessment: Assessment) -> bool:
    budget = config.worker.tokens_per_day
    return budget is not None and assessment.state.tokens_today >= budget


def _stalls(config: Config, assessment: Assessment) -> Iterator[tuple[str, float]]:
    """Each cause, with the seconds for which it must yet hold."""
    state, ledger, evidence = assessment.state, assessment.ledger, assessment.evidence
    patience = config.alerts.stalled_after
    backed_up = ledger.pending and ledger.oldest_pending_seconds > patience
    after = 0 if backed_up else patience
    comparing = not (
        state.paused
        or _is_budget_spent(config, assessment)
        or (config.judge and config.judge.primary_only)
    )
    if not state.workers:
        yield "No worker is running.", after
    for side in ("candidate", "control") if comparing else ():
        if (agent := state.agents.get(side)) and agent.problem:
            yield f"Replays wait: {agent.problem}.", after
    if backed_up:
        waited = _span(ledger.oldest_pending_seconds)
        yield f"{ledger.pending:,} pending, the oldest for {waited}.", 0
    if not comparing:
        return
    missed = against_coverage(evidence.skipped)
    if missed and not evidence.compared:
        reason = max(missed, key=missed.__getitem__)
        yield f"Every request is skipped, most as {reason}: {explain_skip(reason)}.", patience
    if evidence.last_at and (silence := time.time() - evidence.last_at) > config.gate.max_silence:
        yield f"Nothing has been compared for {_span(silence)}.", 0


def _span(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
