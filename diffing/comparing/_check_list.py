"""Every check of the gate: what it counts, its limit, its wording and its special rules.

A new check is one object in CHECKS, and its default limit under `gate.limits`. A finding feeds the
check that it names. Names are stored in count keys, so they never change.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from diffing.comparing._findings import Finding, label
from shadow_core.config.policy import Policy
from shadow_core.run import Run


class ComparedRequest(NamedTuple):
    """What decides whether a request counts towards a check."""

    primary: Run
    candidate: Run
    primary_wrote: bool
    found: bool  # the candidate showed one of the check's findings


def _recorded(request: ComparedRequest) -> bool:
    return not (request.primary.recorded_nothing and request.candidate.recorded_nothing)


def _failed(run: Run) -> bool:
    return bool(run.error or (run.received and run.received.error))


def _shows_work(seen: ComparedRequest) -> bool:
    """Two failures of one request, as in an outage of the model, show nothing of the candidate."""
    return seen.found or not (_failed(seen.primary) and _failed(seen.candidate))


@dataclass(frozen=True, slots=True, kw_only=True)
class GateCheck:
    family: str
    tool: str | None = None  # the one critical tool that it is narrowed to
    setting: str  # its limit, under gate.limits

    # What it counts: the share of conversations with a finding, or a ratio to the primary's.
    applies: Callable[[ComparedRequest], bool] = _recorded
    measure: Callable[[Run], float | None] | None = None  # makes it a ratio
    runaways_of: "GateCheck | None" = None  # its findings are runs far past this ratio
    gives_way_to: "GateCheck | None" = None  # a ratio that decides in its place, where it is known
    slack: float = 0.0  # of a ratio: a difference this small, in one request, is none
    effect: bool = False  # about writes: repeated for each critical tool, and reported first
    needs_primary_write: bool = False
    includes_effects: bool = False  # counts the effect checks' findings too
    has_findings: bool = True  # else it rests on blind comparisons; see diffing.gate._labels

    # Its special rules.
    needs_control: bool = False  # without a control, it fails only on a limit that the user set
    saturates: bool = False  # it waits if the control shows it so often that none could fail
    counts_failures: bool = False  # crashes, which the control's other findings must not offset
    follows_failures: bool = False  # a run that crashes shows it too
    waits_if_unknown: bool = False  # of a ratio: a figure that only the candidate lacks is harmful
    # Its findings are too many and too harmless to rank high, or to list without a limit.
    minor: bool = False

    # Its wording.
    promise: str  # what a pass says of the candidate; `{}` stands for the writes that it covers
    optional: bool = False  # left out of the verdict until it has a limit or a finding
    unlisted_title: str = ""  # for findings that the counts do not name
    nothing_to_measure: str = ""  # with no counts it is `n/a`, for this reason
    not_counted_yet: str = "no run has worked yet"  # or else it waits, for this one

    @property
    def name(self) -> str:
        return self.family if self.tool is None else f"{self.family}:{self.tool}"

    @property
    def claim(self) -> str:
        return self.promise.format(f"calls of {self.tool}" if self.tool else "writes")

    @property
    def is_ratio(self) -> bool:
        return self.measure is not None

    def limit(self, policy: Policy) -> float | None:
        limit: float | None = getattr(policy.gate.limits, self.setting)
        return limit

    def is_set(self, policy: Policy) -> bool:
        """Whether the user gave its limit."""
        return self.setting in policy.gate.limits.model_fields_set

    def fails_alone(self, policy: Policy) -> bool:
        """Whether it can fail with no control."""
        return self.is_set(policy) or not self.needs_control

    def ratio(self, run: Run, primary: Run) -> float | None:
        """None unless both are known. A run that failed early gets no credit for being short."""
        if self.measure is None:
            return None
        ours, theirs = self.measure(primary), self.measure(run)
        if not ours or theirs is None or primary.error or not (ours > 0 and theirs >= 0):
            return None
        return max(theirs / ours, 1.0) if run.error else theirs / ours

    def has_share_of(self, request: ComparedRequest) -> bool:
        if self.is_ratio or not self.has_findings:
            return False
        if self.needs_primary_write and not request.primary_wrote:
            return False
        if self.effect and not (request.primary_wrote or _shows_work(request)):
            return False
        if self.runaways_of and not request.found:
            return self.runaways_of.ratio(request.candidate, request.primary) is not None
        return self.applies(request)

    def is_fed_by(self, finding: Finding, *, calls_differ: bool = True) -> bool:
        if finding.check == self.family:
            return self.tool in (None, finding.tool)
        return self.includes_effects and calls_differ and is_about_effects(finding)


_NO_WRITE_YET = "the agent has write tools, and the primary has not used one yet"

_COST = GateCheck(
    family="cost",
    promise="is cheap enough",
    setting="cost",
    measure=lambda run: run.cost,
    waits_if_unknown=True,
    nothing_to_measure="no pair of runs has a known cost",
)
_TOKENS = GateCheck(
    family="tokens",
    gives_way_to=_COST,
    promise="uses about as many tokens as the primary, or fewer",
    setting="tokens",
    measure=lambda run: run.tokens or None,  # some clients give zeros for no usage
    nothing_to_measure="no pair of runs has token usage",
)
_TURNS = GateCheck(
    family="turns",
    promise="takes about as many turns as the primary, or fewer",
    setting="turns",
    measure=lambda run: len(run.turns) or None,
    nothing_to_measure="no pair of runs has recorded turns",
)
JUDGE = GateCheck(
    family="judge",
    promise="answers as well as the primary",
    setting="judge",
    has_findings=False,
    needs_control=True,
)
LABELS = replace(JUDGE, family="labels", setting="labels")

# In the order of the verdict.
CHECKS = (
    GateCheck(
        family="missing_effects",
        promise="makes the {} that the primary makes",
        setting="missing_effects",
        effect=True,
        needs_primary_write=True,
        needs_control=True,
        saturates=True,
        follows_failures=True,
        not_counted_yet=_NO_WRITE_YET,
    ),
    GateCheck(
        family="changed_effects",
        promise="gives its {} the primary's arguments",
        setting="changed_effects",
        effect=True,
        needs_primary_write=True,
        needs_control=True,
        not_counted_yet=_NO_WRITE_YET,
    ),
    GateCheck(
        family="extra_effects",
        promise="makes only the {} that the primary makes",
        setting="extra_effects",
        effect=True,
        needs_control=True,
    ),
    GateCheck(
        family="errors",
        promise="works as often as the primary",
        setting="errors",
        applies=_shows_work,
        counts_failures=True,
    ),
    GateCheck(
        family="answers",
        promise="gives an answer of the same kind as the primary's",
        setting="answers",
        applies=lambda seen: seen.found or (_recorded(seen) and seen.primary.answer is not None),
        saturates=True,
        nothing_to_measure="no run has an answer",
    ),
    _TOKENS,
    GateCheck(
        family="token_runaways",
        promise="keeps its tokens in bounds in each run",
        setting="runaways",
        runaways_of=_TOKENS,
        saturates=True,
        nothing_to_measure=_TOKENS.nothing_to_measure,
    ),
    _TURNS,
    GateCheck(
        family="turn_runaways",
        promise="keeps its turns in bounds in each run",
        setting="runaways",
        runaways_of=_TURNS,
        saturates=True,
        nothing_to_measure=_TURNS.nothing_to_measure,
    ),
    GateCheck(
        family="tools",
        promise="calls the same tools as the primary",
        setting="tools",
        includes_effects=True,
        follows_failures=True,
        needs_control=True,
        minor=True,
        unlisted_title="other calls",
    ),
    GateCheck(
        family="latency",
        promise="is quick enough",
        setting="latency",
        measure=lambda run: run.seconds,
        slack=0.25,
        waits_if_unknown=True,
        needs_control=True,
        nothing_to_measure="no pair of runs has a duration",
    ),
    _COST,
    LABELS,
    JUDGE,
    GateCheck(
        family="free_text",
        promise="names the same amounts, ids and addresses in free text",
        setting="free_text",
        needs_primary_write=True,
        needs_control=True,
        minor=True,
        optional=True,
        unlisted_title="other amounts, ids or addresses in free text",
        nothing_to_measure="the primary has made no write",
    ),
)

_EFFECT_NAMES = frozenset(check.name for check in CHECKS if check.effect)
_MINOR_NAMES = frozenset(check.name for check in CHECKS if check.minor)


def checks_of(policy: Policy) -> tuple[GateCheck, ...]:
    """CHECKS, with those of each critical tool after the effect checks."""
    return _with_critical(tuple(critical_tools(policy)))


@functools.lru_cache(maxsize=16)
def _with_critical(tools: tuple[str, ...]) -> tuple[GateCheck, ...]:
    effects = [check for check in CHECKS if check.effect]
    critical = [replace(c, tool=tool, setting="critical") for tool in tools for c in effects]
    return (*effects, *critical, *(check for check in CHECKS if not check.effect))


def critical_tools(policy: Policy) -> list[str]:
    return [label(name) for name, tool in policy.tools.items() if tool.critical]


def is_about_effects(finding: Finding) -> bool:
    return finding.check in _EFFECT_NAMES


def is_minor(finding: Finding) -> bool:
    return finding.check in _MINOR_NAMES


def is_major(finding: Finding) -> bool:
    """It neither is minor nor only explains another finding."""
    return finding.check is not None and not is_minor(finding)
