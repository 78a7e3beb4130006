"""How a verdict is headed, and which of its checks a finding counts towards."""

from typing import NamedTuple

from diffing import Check, Finding, Verdict, is_about_effects
from shadowlane.verdict.live import Assessment
from shadowlane.verdict.reports.content import cause


class Heading(NamedTuple):
    word: str
    tone: str
    step: str
    why: str
    others: list[str]  # further reasons to wait


def heading(verdict: Verdict, assessment: Assessment | None = None) -> Heading:
    """An earlier pair waits for nothing, though its verdict stays `wait` for scripts."""
    word, why, others = verdict.verdict, cause(verdict), verdict.waiting_for[1:]
    if assessment is None or assessment.current:
        return Heading(
            word, word, verdict.next_step or why, why if verdict.next_step else "", others
        )
    if word == "fail":
        return Heading(word, word, f"{verdict.candidate or 'The candidate'} failed", why, [])
    is_primary = assessment.state.primary_version == verdict.candidate != verdict.primary
    fate = f"{verdict.candidate} is now the primary" if is_primary else why
    step = f"Nothing is left to do: {fate}"
    if assessment.had_passed:
        return Heading("passed", "pass", step, "every check was below its limit", [])
    return Heading("ended", "idle", step, f"it ended without a verdict: {others[0]}", [])


def checks_fed(finding: Finding, verdict: Verdict) -> list[Check]:
    """Those that fail come first. A critical tool has stricter checks of its own."""
    names = (finding.check, f"{finding.check}:{finding.tool}")
    fed = [
        check
        for check in verdict.checks
        if check.name in names
        or (check.name == "tools" and check.verdict == "fail" and is_about_effects(finding))
    ]
    return sorted(fed, key=lambda check: ("fail", "wait", "pass", "n/a").index(check.verdict))
