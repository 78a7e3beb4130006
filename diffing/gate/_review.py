"""Findings that a person must see before a pass, however far below its limit their check is."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from diffing.comparing._check_list import CHECKS, critical_tools, is_major
from diffing.comparing._findings import Finding, FindingTotal
from diffing.gate._checks import ALPHA
from diffing.gate._counts import AMONG, USED, USED_BY_BOTH, USED_BY_CANDIDATE, Source
from diffing.gate._evidence import CountsByCheck
from diffing.gate._scores import UNLISTED
from diffing.gate._verdict import TrafficStatus
from diffing.stats._betting import PASS_BETS, Below
from shadow_core.config.policy import Policy

# A quiet agent could pass before a rare finding has been seen often enough to be shown at 5%. So a
# pass also waits while one is shown at this level, which chance does not keep up for long.
_HOLDING_ALPHA = 0.25


def unreviewed(
    counts: Mapping[str, int],
    totals: Sequence[FindingTotal],
    accepted: Set[str],
    status: TrafficStatus,
    policy: Policy,
) -> Iterator[tuple[str, str]]:
    """The key and the cause of each finding that one sighting is enough to hold a pass for."""
    critical = critical_tools(policy)
    keys = {total.finding.key for total in totals if total.candidate}
    for total in sorted(totals, key=lambda total: -total.candidate):
        finding, tool = total.finding, total.finding.tool
        if not finding.write or not total.candidate or total.control or finding.key in accepted:
            continue
        # Each finding that only explains comes with one that feeds a check.
        if is_major(finding) and tool in critical:
            cause = "is on a critical tool and the control never showed it"
            yield finding.key, f"{_title(finding)} {cause}"
        elif finding.kind == "blocked":
            yield finding.key, f"only the candidate has a {_title(finding)}"
        elif finding.kind == "new_tool" and not counts.get(f"{USED}|{tool}|"):
            effect = f"extra_effect:{tool}"
            key = effect if effect in keys else finding.key
            if key not in accepted:
                yield key, f"{tool} is a write that only the candidate uses"
        elif finding.kind == "missing_effect":
            usual = counts.get(f"{USED_BY_BOTH if status.has_control else USED}|{tool}|")
            if usual and not counts.get(f"{USED_BY_CANDIDATE}|{tool}|"):
                yield finding.key, f"{tool} is a write that the candidate never uses"


def commoner_than_control(
    counts: CountsByCheck,
    source: Source | None,
    findings: Mapping[str, Finding],
    accepted: Set[str],
    status: TrafficStatus,
) -> Iterator[tuple[str, str]]:
    """As `unreviewed`, for the findings on writes that a test shows to be in excess.

    With `source`, the counts are of requests that no limit covers, so any finding will do.
    """
    samples = {
        key: sample
        for check in CHECKS
        if not check.minor and not check.is_ratio
        for key, sample in counts.findings(
            check.name, uncontrolled_fails=not status.has_control
        ).items()
        if key != UNLISTED and key not in accepted
        if source or check.effect or (key in findings and findings[key].write)
    }
    for key, sample in sorted(samples.items(), key=lambda item: -item[1].excess):
        negated = {-value: weight for value, weight in sample.to_fail.items()}
        likely = Below(negated, 1, _HOLDING_ALPHA / len(samples), PASS_BETS)
        if sample.excess <= 0 or not likely.shown(0):
            continue
        title = _title(findings[key]) if key in findings else key
        more = sum(weight for value, weight in negated.items() if value < 0)
        fewer = sum(weight for value, weight in negated.items() if value > 0)
        among = AMONG[source] if source else "conversations"
        cause = f"{title}: the candidate showed it "
        if status.has_control:
            cause += f"more often than the control in {more:,.0f} {among}, and less in {fewer:,.0f}"
        else:
            cause += f"in {more:,.0f} {among}, with no control to excuse it"
        if not replace(likely, alpha=ALPHA / len(samples)).shown(0):
            cause += ", which more traffic may show to be chance"
        yield key, cause


def _title(finding: Finding) -> str:
    return finding.title.replace("`", "")
