"""How a verdict is headed, and which of its checks a finding counts towards."""

from typing import NamedTuple

from diffing import Check, Finding, Verdict, is_about_effects
from shadowlane.verdict.reports.content import cause, word

_TONES = dict.fromkeys(("passed", "rolling_out", "rolled_out", "shipped"), "pass")
_TONES |= dict.fromkeys(("ended", "superseded"), "idle")


class Heading(NamedTuple):
    word: str
    tone: str
    step: str
    why: str
    others: list[str]  # further reasons to wait


def heading(verdict: Verdict) -> Heading:
    tone = "fail" if verdict.verdict == "fail" else _TONES.get(verdict.standing, verdict.verdict)
    step, why = verdict.next_step, cause(verdict)
    return Heading(word(verdict), tone, step or why, step and why, verdict.waiting_for[1:])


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
