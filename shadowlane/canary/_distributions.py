"""Tests whether the canary's write arguments and answers are distributed as the primary's are.

A subject has one check. Each way in which it could differ is a `_Difference` between two shares of
conversations, with a margin. Their evidence is averaged, first within a family of like ones, so
looking at many costs little, and the check keeps its error rate.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from diffing import ANSWERS, UNBOUNDED, label
from diffing.stats.two_sample import Sample, log_evidence, mean, quantile, size
from shadowlane.canary._checks import state_of
from shadowlane.canary._traits import (
    CUT_OFF,
    EMPTY,
    REPEATED,
    SEVERAL,
    SIZE,
    UNFOUNDED,
    WHOLE_CALL,
    is_subject,
)
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import (
    ARGUMENT,
    MAX_ARGUMENTS,
    CanaryCheck,
    Counts,
    Rollout,
    cause_name,
)

_WORDING = 4  # times the limit, for traits that a harmless rewording also moves
_WORDING_TRAITS = ("negates", "lost_facts")
_NUMBER_KINDS = ("negative", "zero", "huge")
_OF_SIZES = 0.2  # times the limit, since a few wrong amounts or repeated writes are harm enough
_LENGTH_FACTOR = 2
_ROUNDING = 1.1  # sizes are counted to two digits, which may add this to a factor
_CUTS_IN_A_DOUBLING = 2
_TESTED = 4  # of a subject's differences, the clearest; the others count as no evidence
_NEVER = {0.0: 10_000}
_CAUSES = {
    "value": "other values",
    "form": "values of another form",
    "shape": "values of another form",
    UNFOUNDED: "an amount, id or address that neither the request nor a tool gave",
    "negative": "negative numbers",
    "zero": "zeros",
    "huge": "numbers of over nine digits",
    SEVERAL: "several of these writes in one request",
    REPEATED: "the same write twice in one request",
    EMPTY: "an empty answer",
    CUT_OFF: "an answer that the provider cut off",
    "script": "{} script",
    "language": "{}",
    "currency": "{}",
    "apologises": "an apology or a refusal",
    "negates": 'a "not" or a "no"',
    "lost_facts": "no amount, id or link",
}

Traits = dict[str, Sample]  # of one side; the trait "" is the subject itself


class _Difference(NamedTuple):
    family: str
    cause: str
    canary: Sample
    primary: Sample
    margin: float
    trait: str = ""  # whose examples show it
    is_fall: bool = False

    @property
    def sides(self) -> tuple[Sample, Sample]:
        """The one that would be too high comes first."""
        return (self.primary, self.canary) if self.is_fall else (self.canary, self.primary)

    @property
    def clearness(self) -> float:
        """Above 0 where it is past its margin."""
        high, low = (mean(sample) or 0.0 for sample in self.sides)
        usual = min(1.0, low + self.margin)
        spread = (high * (1 - high) + 2 * usual * (1 - usual)) / 3
        return (high - low - self.margin) / math.sqrt(spread + 0.01)


@dataclass
class Subject:
    name: str
    stage: int
    limit: float
    canary: Traits
    primary: Traits
    calls: Mapping[str, int]  # by side: the conversations that called its tool


def subjects(rollout: Rollout, counts: Counts, config: CanaryConfig) -> list[Subject]:
    """Those that were seen and have a limit, in each live stage with a primary beside it."""
    seen: dict[tuple[int, str], dict[str, Traits]] = defaultdict(lambda: defaultdict(dict))
    for (stage, side, check), sample in counts.items():
        name, _, trait = check.partition("|")
        if is_subject(name) and stage <= rollout.stage:
            seen[stage, name][side][trait] = sample
    unjudged = {label(tool) for tool, limit in config.limits.writes_of.items() if limit is None}
    found = []
    for stage, name in sorted(seen):
        tool = name.removeprefix(ARGUMENT).partition(":")[0]
        limit = config.limits.answers if name == ANSWERS else config.limits.arguments
        plan, sides = rollout.stages[stage], seen[stage, name]
        if limit is None or tool in unjudged or plan.kind != "live" or not plan.baseline_share:
            continue
        whole = f"{ARGUMENT}{tool}:{WHOLE_CALL}"
        if name == whole and all(len(traits) <= 1 for traits in sides.values()):
            continue
        calls = {side: size(counts.get((stage, side, whole), {})) for side in ("canary", "primary")}
        found.append(Subject(name, stage, limit, sides["canary"], sides["primary"], calls))
    found.sort(key=lambda each: -size(each.canary.get("", {})) - size(each.primary.get("", {})))
    return sorted(found[: MAX_ARGUMENTS * len(rollout.stages)], key=lambda e: (e.stage, e.name))


def check_of_subject(subject: Subject, rollout: Rollout, threshold: float) -> CanaryCheck:
    find = _of_answers if subject.name == ANSWERS else _of_argument
    families: dict[str, list[_Difference]] = defaultdict(list)
    for difference in find(subject, rollout.allowed):
        if size(difference.canary) and size(difference.primary):
            families[difference.family].append(difference)
    check = CanaryCheck(
        subject.name, rollout.stages[subject.stage].name, "unknown", None, None,
        size(subject.primary.get("", {})), size(subject.canary.get("", {})),
        f"+{subject.limit:g}", 0.0,
    )  # fmt: skip
    every = [each for family in families.values() for each in family]
    # Of two that are as clear, a rise has examples to show.
    every.sort(key=lambda each: (-round(each.clearness, 6), each.is_fall))
    if not every:
        return check
    # Sizes differ most gradually, so they get as much weight as all other families together.
    weights = {name: len(families) if name == SIZE else 1 for name in families}
    logs = [
        log_evidence(*each.sides, margin=each.margin)
        + math.log(weights[each.family] / sum(weights.values()) / len(families[each.family]))
        for each in every[:_TESTED]
    ]
    best = max(logs)
    evidence = max(0.0, best + math.log(sum(math.exp(log - best) for log in logs)))
    check.state, check.evidence = state_of(evidence, threshold), min(1.0, evidence / threshold)
    # A change of size moves other traits too, and says most.
    tested = [each for each in every if each.family == SIZE and each.clearness > 1] or every
    shown = tested[0]
    check.primary, check.canary = mean(shown.primary), mean(shown.canary)
    check.limit = f"+{shown.margin:.2g}"
    shares = f"in {check.canary:.0%} of the canary's conversations against {check.primary:.0%}"
    if evidence:
        check.cause = f"{shown.cause} {shares}"
        check.shown_by = cause_name(subject.name, shown.trait) if shown.trait else subject.name
    if subject.name != ANSWERS and SIZE in subject.canary and SIZE in subject.primary:
        check.primary, check.canary = (
            quantile(side[SIZE], 0.5) for side in (subject.primary, subject.canary)
        )
        if evidence:
            check.cause += f" (the median is {check.canary:g} against {check.primary:g})"
    return check


def _shares(traits: Traits, trait: str) -> Sample:
    sample = traits.get(trait, {})
    return {**sample, 0.0: max(0, size(traits.get("", {})) - size(sample))}


def _traits_of(subject: Subject) -> Iterator[tuple[str, str, str]]:
    """Each trait, its family and its words."""
    # A few words may fit no language, so it takes little rewording to gain the usual one.
    usual = _commonest(subject.primary, "language") or "language:English"
    for trait in sorted((subject.canary.keys() | subject.primary.keys()) - {"", SIZE, usual}):
        family, _, detail = trait.partition("#")[0].rstrip("2").partition(":")
        yield trait, family, _CAUSES.get(family, "").format(detail[:1].upper() + detail[1:])


def _of_trait(subject: Subject, trait: str, family: str, cause: str, margin: float) -> _Difference:
    canary, primary = _shares(subject.canary, trait), _shares(subject.primary, trait)
    return _Difference(family, cause, canary, primary, margin, trait)


def _of_answers(subject: Subject, allowed: Mapping[str, float]) -> Iterator[_Difference]:
    def margin(trait: str, times: float = 1) -> float:
        return subject.limit * times + allowed.get(cause_name(ANSWERS, trait), 0)

    for trait, family, cause in _traits_of(subject):
        if family != "text":
            times = _WORDING if family in _WORDING_TRAITS else 1
            yield _of_trait(subject, trait, family, cause, margin(trait, times))
    ours, theirs = (_commonest(side, "text") for side in (subject.canary, subject.primary))
    if ours and theirs:
        sides = _shares(subject.canary, ours), _shares(subject.primary, theirs)
        yield _Difference("text", "one stock answer", *sides, margin("text", _WORDING), ours)
    for way, words in (("longer", "over {:g} words"), ("shorter", "under {:g} words")):
        yield from _of_sizes(subject, way == "longer", _LENGTH_FACTOR, margin(way, _WORDING), words)


def _commonest(traits: Traits, family: str) -> str:
    own = sorted(trait for trait in traits if trait.startswith(family))
    return max(own, key=lambda trait: mean(_shares(traits, trait)) or 0, default="")


def _of_argument(subject: Subject, allowed: Mapping[str, float]) -> Iterator[_Difference]:
    tool, _, path = subject.name.rpartition(":")
    steps = path.split(".")
    places = [WHOLE_CALL, *(".".join(steps[: end + 1]) for end in range(len(steps)))]

    def accepted(what: str) -> float:
        """For this argument, or for one that it is inside."""
        return max(allowed.get(cause_name(f"{tool}:{place}", what), 0) for place in places)

    margin, least = subject.limit + accepted("share"), subject.limit * _OF_SIZES
    counts = {"canary": subject.canary.get("", {}), "primary": subject.primary.get("", {})}
    given = [
        {1.0: size(sample), 0.0: subject.calls[side] - size(sample)}
        for side, sample in counts.items()
        if subject.calls[side] >= max(1, size(sample))
    ]
    if len(given) == 2:
        for is_fall in (False, True):
            yield _Difference("given", "it is given", given[0], given[1], margin, "", is_fall)
    for trait, family, cause in _traits_of(subject):
        own = margin + subject.limit * (_WORDING - 1) * (family == "currency")
        if family in _NUMBER_KINDS and max(accepted("up"), accepted("down")) < UNBOUNDED:
            own = least + accepted("any")  # no accepted factor leads there
        elif family == REPEATED:
            own = least + accepted("share")
        if family == UNFOUNDED:
            yield _of_trait(subject, trait, family, cause, own + allowed.get(UNFOUNDED, 0))
            continue
        yield (rise := _of_trait(subject, trait, family, cause, own))
        if "#" in trait:
            yield rise._replace(cause=f"the primary's usual {family}", trait="", is_fall=True)
    for way, words in (("up", "numbers over {:g}"), ("down", "numbers under {:g}")):
        yield from _of_sizes(subject, way == "up", 1, least + accepted("share"), words)
        # What was accepted may be as common as it was, but no larger.
        if accepted("share"):
            factor = max(1, accepted(way)) * _ROUNDING
            yield from _of_sizes(subject, way == "up", factor, least + accepted("any"), words)
    if (most := accepted("most")) and (sizes := subject.canary.get(SIZE)):
        usual = subject.primary.get(SIZE)
        canary = _beyond(sizes, most * _ROUNDING, is_up=True)
        primary = _beyond(usual, most / max(1, accepted("up")), is_up=True) if usual else _NEVER
        yield _Difference("most", f"numbers over {most:g}", canary, primary, subject.limit, SIZE)


def _of_sizes(
    subject: Subject, is_up: bool, factor: float, margin: float, words: str
) -> Iterator[_Difference]:
    """At each cut, the canary's share beyond it against the primary's, moved by `factor`."""
    canary, primary = subject.canary.get(SIZE), subject.primary.get(SIZE)
    if not (canary and primary) or margin >= 1:
        return
    low, high = (math.log2(end([*canary, *primary])) * _CUTS_IN_A_DOUBLING for end in (min, max))
    for step in range(math.ceil(low), math.floor(high) + 1):
        cut = 2 ** (step / _CUTS_IN_A_DOUBLING)
        ours = _beyond(canary, cut, is_up=is_up)
        theirs = _beyond(primary, cut / factor if is_up else cut * factor, is_up=is_up)
        cause = words.format(float(f"{cut:.2g}"))
        yield _Difference(SIZE, cause, ours, theirs, margin, SIZE if is_up else "")


def _beyond(sizes: Sample, cut: float, *, is_up: bool) -> Sample:
    beyond = sum(times for value, times in sizes.items() if (value > cut) == is_up)
    return {1.0: beyond, 0.0: size(sizes) - beyond}
