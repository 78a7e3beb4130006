"""Evidence as counts, which any number of workers can add to in any order.

A conversation adds WEIGHT to each check for which it has an eligible request, under a key of the
form `check|candidate|control`. For a share, `diffing.gate._scores` gives the form of the two sides:

    check               a conversation with one eligible request
    check#whole         one with more, which is scored as a whole
    check@finding       the same for one finding, which outlasts a store with no room for more keys
    check#each          its requests one by one, which share its weight

For a ratio, the candidate's side is a point of GRID: its mean ratio less the control's. The weight
is shared between the two nearest points. Sharing keeps the mean, and since a logarithm is concave
it can only lower a bet's winnings, so the gate's error rates hold.

`_sightings` and `_ratios` give the keys that count each finding, and the totals behind a ratio.

Requests that must add nothing toward a pass are counted apart, with their `Source` before the key.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple

from diffing.answers._told import continuations_differ
from diffing.comparing._answers import form_findings
from diffing.comparing._check_list import CHECKS, ComparedRequest, GateCheck, checks_of
from diffing.comparing._comparison import Comparison, Diff, failures_in, runaway_findings
from diffing.comparing._findings import label
from diffing.comparing._reshaped import reshaped_writes
from diffing.gate._ratios import STALLED, TOTAL, UNIT, amounts_of, as_if_live, excess_of
from diffing.gate._reuse import TALLY
from diffing.gate._scores import ABSENT, SUSPECT, UNLISTED, Showing
from diffing.gate._sightings import sighting_counts, sightings_in
from shadow_core.config.policy import Policy
from shadow_core.record import Record
from shadow_core.run import Run
from shadow_core.same_as import stands_for

# Raise it when counts come to mean something else. Older evidence is then not added to, and grants
# no pass. Format 1 averaged over a conversation's requests, and counted polls and repeats.
# Format 2 had no sightings and no totals.
COUNTS_FORMAT = 3

WEIGHT = 720_720  # divisible by every number up to 16
WHOLE, EACH, FINDING, UNKNOWN = "#whole", "#each", "@", "#unknown"
CONVERSATIONS, REQUESTS = "conversations||", "requests||"
DIFFERING = "differing||"  # the conversations that pairs are drawn from
# Comparisons in which the primary called a tool, and in which the control did too.
USED, USED_BY_BOTH = "used", "used_by_both"
# Those in which the primary and any control wrote with a tool, and in which the candidate did.
WRITTEN, WRITTEN_BY_CANDIDATE = "written", "written_by_candidate"
PRIMARY_FAILED = "primary_failed"  # requests that the primary failed, and the candidate did not

# What the primary did: it asked a model, it only wrote, or it did neither. Or it is a repeat.
Source = Literal["agent", "no_model", "no_agent", "repeat"]
AMONG: dict[Source, str] = {  # the best evidence first
    "agent": "conversations",
    "no_model": "conversations that asked no model",
    "no_agent": "conversations that ran no agent",
    "repeat": "repeated requests",
}

_STEPS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.67, 1.0, 1.5, 2.0, 3.0)
GRID = (*(-step for step in reversed(_STEPS)), 0.0, *_STEPS)
_MAX_LISTED = 16
_FAILURE_CHECKS = frozenset(check.name for check in CHECKS if check.counts_failures)


class Count(NamedTuple):
    key: str
    amount: int
    fallback: str  # one of a small fixed set, for a store that has no room for a new key


@dataclass(slots=True)
class RequestCounts(Record):
    """What one comparison adds to its conversation."""

    FORMAT: ClassVar[int] = COUNTS_FORMAT

    shares: list[str] = field(default_factory=list)  # a count key for each eligible check
    ratios: dict[str, float] = field(default_factory=dict)  # by `check|control`
    amounts: dict[str, list[float]] = field(default_factory=dict)  # by check; see `amounts_of`
    sightings: list[str] = field(default_factory=list)
    primary_failed: bool = False  # and the candidate did not
    tools: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # ratios that only the candidate lacks
    source: Source = "agent"
    weight: float = 1.0  # its part of a request, which is less where one is compared several times
    trials: "list[RequestCounts]" = field(default_factory=list)  # its further replays
    sums: dict[str, int] = field(default_factory=dict)  # by `name|about`; see ReuseTally
    differs: bool = False  # see `can_be_labelled`
    stalled: float = 0.0  # seconds; see `as_if_live`


def can_be_labelled(comparison: Comparison) -> bool:
    """A run that failed is the `errors` check's to count, and has no continuation to show."""
    runs = comparison.primary, comparison.candidate
    if comparison.blank or any(run.error or (run.status or 0) >= 400 for run in runs):
        return False
    ran_agent = _source(runs[0], bool(comparison.effects(runs[0]))) != "no_agent"
    return ran_agent and continuations_differ(comparison)


def observe(comparison: Comparison, policy: Policy) -> RequestCounts:
    if comparison.blank:
        return RequestCounts()
    primary, candidate = comparison.primary, comparison.candidate
    control = None if comparison.control_erred else comparison.control
    suspect = set() if control else _suspect_checks(comparison, policy)
    primary_wrote = bool(comparison.effects(primary))
    observation = RequestCounts(source=_source(primary, primary_wrote))
    observation.differs = can_be_labelled(comparison)
    observation.sightings = sightings_in(comparison)
    observation.primary_failed = bool(primary.error and not candidate.error)
    timed, observation.stalled = as_if_live(candidate, primary)
    timed_control = control and as_if_live(control, primary)[0]
    for check in checks_of(policy):
        shown = _keys(check, comparison.candidate_diff)
        if check.has_share_of(ComparedRequest(primary, candidate, primary_wrote, bool(shown))):
            most = 0 if check.minor and check.limit(policy) is None else _MAX_LISTED
            if shown and check.follows_failures:  # if the run crashed, blame the crash
                shown = _failure_keys(comparison.candidate_diff, "error") or shown
            if control:
                other = _joined_or_unlisted(_keys(check, comparison.control_diff), most)
            elif not shown and (failures := _control_failures(check, comparison)):
                other = _joined_or_unlisted(failures, most)
            else:
                other = SUSPECT if check.family in suspect else ABSENT
            observation.shares.append(f"{check.name}|{_joined_or_unlisted(shown, most)}|{other}")
        if (times := check.ratio(timed, primary)) is not None:
            usual = check.ratio(timed_control, primary) if timed_control else None
            key = f"{check.name}|{ABSENT if usual is None else ''}"
            observation.amounts[check.name] = amounts_of(check, primary, times, usual)
            observation.ratios[key] = excess_of(check, primary, times, usual)
        elif (
            check.waits_if_unknown
            and not candidate.error
            and check.ratio(control or primary, primary)
        ):
            observation.unknown.append(check.name)
    used = _tools(primary, policy)
    both = used & _tools(control, policy) if control else set()
    observation.tools = [f"{USED}|{tool}|" for tool in sorted(used)]
    observation.tools += [f"{USED_BY_BOTH}|{tool}|" for tool in sorted(both)]
    due = _written(comparison, primary, policy) & _written(comparison, control or primary, policy)
    made = _written(comparison, candidate, policy)
    made |= {
        label(policy.tool_name(candidate.calls[i].tool)) for i in comparison.effects(candidate)
    }
    made |= reshaped_writes(comparison.candidate_diff.findings)
    observation.tools += [f"{WRITTEN}|{tool}|" for tool in sorted(due)]
    observation.tools += [f"{WRITTEN_BY_CANDIDATE}|{tool}|" for tool in sorted(made)]
    return observation


def _source(primary: Run, wrote: bool) -> Source:
    if primary.turns or any(call.guardrail for call in primary.calls):
        return "agent"
    return "no_model" if wrote else "no_agent"


def _failure_keys(diff: Diff, *kinds: str) -> list[str]:
    return [finding.key for finding in diff.findings if finding.kind in kinds]


def _control_failures(check: GateCheck, comparison: Comparison) -> list[str]:
    """They are noise for the candidate's own: in a long conversation, either may crash once."""
    control, diff = comparison.control, comparison.control_diff
    if not (control and diff) or (control.error and control.error.kind == "unusable"):
        return []
    if check.counts_failures:
        return _failure_keys(diff, "error", "blocked")
    return _failure_keys(diff, "error") if check.follows_failures and _keys(check, diff) else []


def _written(comparison: Comparison, run: Run, policy: Policy) -> set[str]:
    written = set()
    for call in map(run.calls.__getitem__, comparison.effects(run)):
        config = policy.tools.get(policy.tool_name(call.tool))
        parts = stands_for(call.tool, call.arguments, config.mapping() if config else ())
        written |= {label(policy.tool_name(name)) for name, _ in parts}
    return written


def _tools(run: Run, policy: Policy) -> set[str]:
    return {label(policy.tool_name(name)) for name in {call.tool for call in run.calls}}


def _keys(check: GateCheck, diff: Diff | None) -> list[str]:
    if diff is None:
        return []
    return [f.key for f in diff.findings if check.is_fed_by(f, calls_differ=not diff.tools_match)]


def _suspect_checks(comparison: Comparison, policy: Policy) -> set[str | None]:
    """Without a control, noise still shows as the primary straying from the candidate."""
    primary, candidate, control = comparison.primary, comparison.candidate, comparison.control
    strayed = [*runaway_findings(primary, candidate), *form_findings(primary, candidate, policy)]
    checks = {finding.check for finding in strayed}
    # If a failed control shows it too, the replay caused it, as with a login page.
    if comparison.control_diff and failures_in(comparison.candidate_diff):
        ours = {finding.key for finding in comparison.candidate_diff.findings}
        shared = (f for f in comparison.control_diff.findings if f.key in ours)
        checks |= {finding.check for finding in shared} - _FAILURE_CHECKS
    # What makes a running control fail, such as an outage at the model's API, hits both.
    if control and not (control.error and control.error.kind == "unusable"):
        crashed = any(finding.kind == "error" for finding in comparison.candidate_diff.findings)
        checks |= {c.name for c in CHECKS if c.counts_failures or (crashed and c.follows_failures)}
    return checks


def _joined_or_unlisted(keys: list[str], most: int) -> str:
    return UNLISTED if len(keys) > most else ",".join(sorted(keys))


def tally(observations: Iterable[RequestCounts]) -> list[Count]:
    """The counts of one conversation."""
    compared = [each for each in observations if each.shares]
    requests = [trial for each in compared for trial in _trials_of(each) if trial.shares]
    if not requests:
        return []
    source = min((each.source for each in requests), key=list(AMONG).index)
    counts = [
        Count(CONVERSATIONS, 1, CONVERSATIONS),
        Count(DIFFERING, int(any(each.differs for each in compared)), DIFFERING),
        *_share_counts(requests, source),
        *_sighting_counts(requests, source),
        *_ratio_counts([each for each in requests if each.source == source]),
    ]
    if source != "agent":
        counts = [Count(f"{source}/{key}", n, f"{source}/{other}") for key, n, other in counts]
    sums: Counter[str] = sum((Counter(each.sums) for each in compared), Counter())
    for key, amount in sums.items():
        counts.append(Count(f"{TALLY}{key}|", amount, f"{TALLY}{key.split('|')[0]}|{UNLISTED}|"))
    apart: dict[str, float] = defaultdict(float)
    for each in requests:
        if each.source != "agent":
            apart[f"{each.source}/{REQUESTS}"] += each.weight
    counts += [Count(key, round(times), key) for key, times in apart.items()]
    tools = Counter(
        key for each in compared for key in {k for t in (each, *each.trials) for k in t.tools}
    )
    counts += [Count(key, times, f"{USED}|{UNLISTED}|") for key, times in tools.items()]
    return [count for count in counts if count.amount]


def _trials_of(request: RequestCounts) -> list[RequestCounts]:
    """They share the request's weight, so that the conversation's score is their average."""
    if not request.trials:
        return [request]
    trials = [request, *request.trials]
    return [replace(each, weight=request.weight / len(trials)) for each in trials]


def _share_counts(requests: list[RequestCounts], source: Source) -> Iterator[Count]:
    if len(requests) == 1:
        yield from (_share(key, WEIGHT) for key in requests[0].shares)
        return
    weights: dict[str, float] = defaultdict(float)
    own: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for request in requests:
        for key in request.shares:
            weights[key] += request.weight
            if request.source == source:
                check, _, sides = key.partition("|")
                own[check][sides] += request.weight
    showings: dict[str, Showing] = defaultdict(Showing)
    for key, weight in weights.items():
        check, ours, theirs = key.split("|")
        showings[check].add(ours, theirs, weight)
    for check, showing in showings.items():
        if not own[check] and not showing.findings:  # only its polls were eligible
            continue
        whole = check + WHOLE
        yield Count(
            f"{whole}|{showing.written()}", WEIGHT, f"{whole}|{showing.unnamed().written()}"
        )
        for finding in sorted(showing.findings):
            sides = showing.unnamed(finding).written()
            about = check + FINDING
            yield Count(f"{about}{finding}|{sides}", WEIGHT, f"{about}{UNLISTED}|{sides}")
        eligible = sum(own[check].values())
        for sides, weight in own[check].items():
            yield _share(f"{check}{EACH}|{sides}", round(WEIGHT * weight / eligible))


def _sighting_counts(requests: list[RequestCounts], source: Source) -> Iterator[Count]:
    for key, share, fallback in sighting_counts((e.sightings, e.weight) for e in requests):
        yield Count(key, round(WEIGHT * share), fallback)
    own = [each for each in requests if each.source == source]
    failed = sum(each.weight * each.primary_failed for each in own) / sum(e.weight for e in own)
    yield Count(f"{PRIMARY_FAILED}||", round(WEIGHT * failed), f"{PRIMARY_FAILED}||")


def _ratio_counts(requests: list[RequestCounts]) -> Iterator[Count]:
    totals: dict[str, float] = defaultdict(float)
    for request in requests:
        totals[STALLED] += request.stalled * request.weight
        for measure, (ours, theirs) in request.amounts.items():
            for side, amount in (("candidate", ours), ("usual", theirs), ("requests", 1)):
                totals[f"{measure}{TOTAL}|{side}|"] += amount * request.weight
    yield from (Count(key, round(amount * UNIT), key) for key, amount in totals.items())
    ratios: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for request in requests:
        for key, excess in request.ratios.items():
            measure, control = key.split("|")
            ratios[measure][control].append((excess, request.weight))
    for measure, by_control in ratios.items():
        eligible = sum(weight for values in by_control.values() for _, weight in values)
        for control, values in by_control.items():
            total = sum(weight for _, weight in values)
            for point, part in _on_grid(sum(value * weight for value, weight in values) / total):
                key = f"{measure}|{point:g}|{control}"
                yield Count(key, round(WEIGHT * part * total / eligible), key)
    for measure, times in Counter(name for each in requests for name in each.unknown).items():
        key = f"{measure}{UNKNOWN}||"
        yield Count(key, round(WEIGHT * times / len(requests)), key)


def by_source(counts: Mapping[str, int]) -> dict[Source, dict[str, int]]:
    split: dict[Source, dict[str, int]] = {source: {} for source in AMONG}
    for key, amount in counts.items():
        source, _, rest = key.partition("/")
        if source in split:
            split[source][rest] = amount
        else:
            split["agent"][key] = amount
    return split


def _share(key: str, amount: int) -> Count:
    check, *sides = key.split("|")
    unlisted = [side if side in ("", ABSENT, SUSPECT) else UNLISTED for side in sides]
    return Count(key, amount, "|".join([check, *unlisted]))


def _on_grid(value: float) -> list[tuple[float, float]]:
    above = min(bisect_right(GRID, value), len(GRID) - 1)
    low, high = GRID[above - 1], GRID[above]
    part = (value - low) / (high - low)
    return [(low, 1 - part), (high, part)]
