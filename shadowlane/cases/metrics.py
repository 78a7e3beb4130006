"""The metrics of recorded cases and smoke runs."""

from shadow_worker.door import HALT_REASONS
from shadowlane.cases.store import CaseResults
from shadowlane.config import Store
from shadowlane.hub.families import Families


async def collect(store: Store, out: Families) -> None:
    await _recorded(store, out)
    if store.config.smoke:
        await _smoke(store, (await store.status.read()).totals, out)


async def _recorded(store: Store, out: Families) -> None:
    if (summary := await CaseResults(store.link).reported()) is None:
        return
    total = summary.total
    out.gauge("cases_info", "The version that cases last ran on.", 1, version=summary.version)
    out.gauge("cases_last_run_timestamp_seconds", "When cases were last reported.", summary.at)
    out.gauge("cases_pass_ratio", "The share of that run's trials that passed.", total.pass_rate)
    for result, count in (("passed", total.passed), ("failed", total.trials - total.passed)):
        out.gauge("cases_trials", "The trials of that run.", count, result=result)
    for group in summary.categories:
        about = "The share of a category's trials that passed."
        out.gauge("cases_category_pass_ratio", about, group.pass_rate, category=group.name)


async def _smoke(store: Store, totals: dict[str, float], out: Families) -> None:
    if store.config.smoke is None:
        return
    out.gauge("smoke_interval_seconds", "smoke.every.", store.config.smoke.every)
    for end in ("passed", "failed"):
        out.counter("smoke_runs", "Smoke runs.", totals.get(f"smoke_runs|{end}", 0), result=end)
    for reason in HALT_REASONS:
        count = totals.get(f"smoke_skipped|{reason}", 0)
        out.counter("smoke_skipped", "Rounds of smoke runs left out.", count, reason=reason)
    for result in await CaseResults(store.link).smoke():
        for name, about, value in (
            ("passing", "1 if the case's latest smoke run passed.", int(result.passed)),
            ("consecutive_failures", "The case's failures in a row.", result.failures),
            ("duration_seconds", "How long its latest smoke run took.", result.seconds),
            ("last_run_timestamp_seconds", "When its latest smoke run began.", result.at),
        ):
            out.gauge(f"smoke_{name}", about, value, case=result.name)
