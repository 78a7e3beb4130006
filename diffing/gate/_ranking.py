"""Which findings a person should read first, and which look like noise to be configured away."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from types import MappingProxyType

import yaml

from diffing.comparing._check_list import is_major, is_minor
from diffing.comparing._comparison import Comparison
from diffing.comparing._findings import FindingTotal, label
from diffing.gate._accepts import sizes_of
from diffing.gate._counts import USED, USED_BY_BOTH
from shadow_core.config.policy import Policy
from shadow_core.record import Record

_NO_COUNTS: Mapping[str, int] = MappingProxyType({})
_MAX_EXAMPLES = 5
_FEWEST_FOR_NOISE = 3
_FEWEST_FOR_A_RATE = 10
# How often the control must differ on a field: less if the values look generated, or like prose.
_NOISY, _ALWAYS = 0.3, 0.8


@dataclass(slots=True)
class Suggestion(Record):
    tool: str
    line: str  # the tool's whole entry under `tools:`, with what the config already says
    keys: list[str] = field(default_factory=list)  # the findings that it would end


def add_findings(totals: dict[str, FindingTotal], comparison: Comparison) -> None:
    """Count a comparison's findings in memory. Each keeps the detail of its first example."""
    for finding in comparison.candidate_diff.findings:
        total = totals.setdefault(finding.key, FindingTotal(finding))
        if not total.candidate:
            total.finding = finding
        total.candidate += 1
        for size in sizes_of(finding):
            total.sizes.setdefault(size, comparison.id)
        if len(total.examples) < _MAX_EXAMPLES:
            total.examples.append(comparison.id)
    for finding in comparison.control_diff.findings if comparison.control_diff else ():
        if finding.key not in totals:
            totals[finding.key] = FindingTotal(dataclasses.replace(finding, detail=""))
        totals[finding.key].control += 1


def rank(
    totals: Iterable[FindingTotal],
    accepted: Set[str] = frozenset(),
    counts: Mapping[str, int] = _NO_COUNTS,
) -> list[FindingTotal]:
    """The candidate's findings: those in excess of the control first, and among them, writes.

    One comparison cannot tell whether the primary never uses a tool. With `counts`, a `new_tool`
    finding is left out once the primary has used that tool anywhere.
    """

    def still_holds(total: FindingTotal) -> bool:
        if total.finding.kind == "new_tool":
            return not total.control and not counts.get(f"{USED}|{total.finding.tool}|")
        return True

    def order(total: FindingTotal) -> tuple[bool, bool, int, int, bool, int, str]:
        finding = total.finding
        gates = is_major(finding)
        tier = 0 if finding.write and not is_minor(finding) else 1 if gates else 2
        done = finding.key in accepted
        return (
            done,
            # Rank noise last, except a shared crash, which may be the cause of the rest.
            total.excess <= 0 and finding.kind not in ("error", "blocked"),
            tier,
            -total.excess,
            not gates,
            -total.candidate,
            finding.key,
        )

    return sorted((total for total in totals if total.candidate and still_holds(total)), key=order)


def suggestions(
    totals: Iterable[FindingTotal], policy: Policy, counts: Mapping[str, int] = _NO_COUNTS
) -> list[Suggestion]:
    """Config lines for fields that differ about as often for the control. Nothing is applied."""
    noisy = defaultdict(list)
    for total in sorted(totals, key=lambda total: total.finding.key):
        if total.finding.tool and _is_noise(total, counts):
            noisy[total.finding.tool].append(total.finding)
    names = {label(name): name for name in policy.tools}
    offered = []
    for tool, findings in noisy.items():
        name = names.get(tool, tool)
        entry = policy.tools[name].model_dump(exclude_defaults=True) if tool in names else {}
        for finding in findings:
            paths = entry.setdefault(finding.remedy or "ignore", [])
            if finding.path not in paths:
                paths.append(finding.path)
        keys = [finding.key for finding in findings]
        offered.append(Suggestion(name, config_line(name, entry), keys))
    return offered


def config_line(tool: str, entry: Mapping[str, object]) -> str:
    flow: str = yaml.safe_dump(
        {tool: entry}, default_flow_style=True, sort_keys=False, width=10**6, allow_unicode=True
    )
    return flow.strip()[1:-1]


def _is_noise(total: FindingTotal, counts: Mapping[str, int]) -> bool:
    finding = total.finding
    if finding.kind not in ("changed_effect", "changed_call") or finding.path == "$":
        return False
    if total.control < max(_FEWEST_FOR_NOISE, total.candidate / 2):
        return False
    # An amount that the agent sometimes gets wrong differs for the control too, and must stay.
    chances = counts.get(f"{USED_BY_BOTH}|{finding.tool}|", 0)
    if finding.remedy in ("unordered", "case_insensitive"):
        return True
    if finding.remedy:
        return total.control >= _NOISY * chances
    if finding.write:  # to ignore such a field would leave an amount or a target unchecked
        return False
    return chances >= _FEWEST_FOR_A_RATE and total.control >= _ALWAYS * chances
