"""The one list of everything that a pass waits on from a person."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from diffing.comparing._history import KEY as HISTORY, LIVE_READ, history_problems
from diffing.comparing._timing import UNREACHED
from diffing.gate import _next_steps
from diffing.gate._accepts import TIMES, Scope
from diffing.gate._counts import AMONG, WRITTEN, WRITTEN_BY_CANDIDATE
from diffing.gate._excess import Excess, Findings
from diffing.gate._mappings import mapping_items
from diffing.gate._ratios import HIGHER
from diffing.gate._verdict import SKIPPED, Check, ReviewItem, TrafficStatus, percent, unaccepted
from shadow_core.config.policy import Policy

UNEXERCISED = "unexercised:"  # before a write tool that the candidate never used

_MOST_EXAMPLES = 5
_FEWEST_FOR_A_RATIO = 20  # conversations; before that, one long run can carry the total


@dataclass(frozen=True, slots=True)
class Review:
    findings: Findings
    counts: Mapping[str, int]
    checks: Sequence[Check]
    accepted: Mapping[str, Scope | None]
    status: TrafficStatus
    policy: Policy

    def items(self) -> list[ReviewItem]:
        others = [*self._unexercised(), *self.status.review, *self._ratios()]
        others += [*self._lost_history(), *self._skips()]
        mappings = mapping_items(self.findings.totals.values(), self.policy)
        items: dict[str, ReviewItem] = {}
        for item in (
            *filter(None, map(self._unless_accepted, mappings)),
            *filter(None, map(self._unless_accepted, self._stopped_in_reads())),
            *map(self._of_excess, self.findings.in_excess(self.accepted)),
            *self._commoner_than_accepted(),
            *self._culprits(),
            *filter(None, map(self._unless_accepted, others)),
        ):
            items.setdefault(item.key, item)
        return [self._finished(item) for item in items.values()]

    def _finished(self, item: ReviewItem) -> ReviewItem:
        if scope := self.accepted.get(item.key):
            detail = f"{item.detail}\nThis goes beyond what was accepted: {scope.in_words()}."
            covers = str(scope | Scope.read(item.covers))
            item = replace(item, detail=detail.strip(), covers=covers)
        return replace(item, action=item.action or _next_steps.review(item, self.status))

    def _unless_accepted(self, item: ReviewItem) -> ReviewItem | None:
        seen = Scope.read(item.covers) if item.covers else Scope.of(item.candidate, (), item.parts)
        if item.key in self.accepted:
            scope = self.accepted[item.key]
            if scope is None or scope.covers(seen, self.status.compared):
                return None
        return replace(item, covers=str(seen))

    def _of_finding(self, key: str, detail: str) -> ReviewItem:
        total, compared = self.findings.total(key), max(self.status.compared, 1)
        scope = Scope.of_finding(total, compared, self.findings.sizes(key))
        if words := "; ".join(scope.sizes_in_words()):
            detail += f"\nIts sizes so far: {words}."
        return ReviewItem(
            total.finding.key,
            total.finding.title,
            detail=detail,
            examples=total.examples[:_MOST_EXAMPLES],
            candidate=round(total.candidate / compared, 5),
            control=round(total.control / compared, 5) if self.status.has_control else None,
            covers=str(scope),
        )

    def _of_excess(self, excess: Excess) -> ReviewItem:
        part, more = excess.part, round(excess.part.above)
        among = "requests" if excess.in_requests else AMONG[excess.source]
        where = f"in {max(1, more):,} {'of the ' * (more < 2)}{among}"
        what = "it at such sizes" if excess.holding else "it"
        if not self.status.has_control:
            detail = f"The candidate showed {what} {where}, with no control to excuse it"
        elif not part.control:
            detail = f"The candidate showed {what} {where}, and the control never did"
        else:
            detail = (
                f"The candidate showed {what} more often than the control {where}, "
                f"and less in {part.fewer:,.0f}"
            )
        may_lift = self.status.has_control and not excess.is_sure
        detail += f"; {excess.grave}" * bool(excess.grave)
        detail += "; more traffic may show it to be chance." if may_lift else "."
        item, by_size = self._of_finding(excess.key, detail), excess.total.sizes
        item.may_lift = may_lift
        # Examples of the sizes that hold the pass come first, and then one of every other size.
        sizes = [*(size for size in excess.holding if size in by_size), *reversed(by_size)]
        examples = dict.fromkeys([*map(by_size.__getitem__, sizes), *item.examples])
        item.examples = [*examples][:_MOST_EXAMPLES]
        if size := excess.conversations:
            item.candidate = round(min(1.0, excess.whole.candidate / size), 5)
            if self.status.has_control:
                item.control = round(min(1.0, excess.whole.control / size), 5)
        return item

    def _stopped_in_reads(self) -> Iterator[ReviewItem]:
        """The control is no excuse: on neither side was it seen what the read would have led to."""
        for key, total in self.findings.totals.items():
            if total.finding.kind == "stopped_in_read":
                entry = total.finding.remedy
                action = (
                    f"If it changes nothing, add `dryrun.instrument(allow=[{entry!r}])` to both "
                    "shadows, or give them that entry with `wall.allow` or `shadow --allow`. If it "
                    "writes, move it under `@dryrun.write`. To judge without that read, accept it"
                )
                item = self._of_finding(key, "The replays could not finish that read.")
                yield replace(item, action=action)

    def _commoner_than_accepted(self) -> Iterator[ReviewItem]:
        compared = self.status.compared
        for key, scope in self.accepted.items():
            total = self.findings.totals.get(key)
            if not (scope and total and compared and total.excess > 0):
                continue
            if not scope.has_rate(rate := min(1.0, total.candidate / compared), compared):
                yield self._of_finding(key, f"It is now in {percent(rate)} of requests.")

    def _culprits(self) -> Iterator[ReviewItem]:
        """Behind each check that has failed, or that no traffic would settle."""
        for check in self.checks:
            key = check.finding if check.unit == "share" else None
            if not key or key in self.accepted or not _is_stuck(check):
                continue
            total = self.findings.total(key)
            # Shadows that crash alike are to be mended, and an accept would only hide that.
            is_outage = total.finding.kind == "error" and total.control * 2 > total.candidate
            if check.verdict == "fail" or not is_outage:
                yield self._of_finding(key, f"It holds {check.name}: {check.reason}.")

    def _unexercised(self) -> Iterator[ReviewItem]:
        for key, times in self.counts.items():
            name, _, tool = key.removesuffix("|").partition("|")
            if name == WRITTEN and not self.counts.get(f"{WRITTEN_BY_CANDIDATE}|{tool}|"):
                keys = f"missing_effect:{tool}", f"{UNREACHED}:{tool}"
                examples = [each for k in keys for each in self.findings.total(k).examples]
                yield ReviewItem(
                    UNEXERCISED + tool,
                    f"`{tool}` is a write that the candidate never uses",
                    "unexercised",
                    f"The primary used it in {times:,} of the requests compared. Nothing shows "
                    "what the candidate would pass to it.",
                    examples=examples[:_MOST_EXAMPLES],
                    may_lift=True,
                )

    def _ratios(self) -> Iterator[ReviewItem]:
        for check in self.checks:
            key, times = HIGHER + check.name, check.estimate
            if check.unit != "ratio" or check.limit is None or times is None:
                continue
            is_over = times > check.limit or _is_stuck(check)
            is_early = check.n < _FEWEST_FOR_A_RATIO and check.verdict == "wait"
            if check.finding and is_over and not is_early:
                yield ReviewItem(
                    key,
                    f"`{check.name}` at {times:.2f} times the primary's",
                    "ratio",
                    f"The limit is {check.limit:g} times, for the total and for a typical request.",
                    covers=str(Scope.of(None, [f"{TIMES}={times:.3g}"])),
                    may_lift=check.verdict == "wait" and check.needed is not None,
                )

    def _lost_history(self) -> Iterator[ReviewItem]:
        """Both sides show it alike, and then neither says much about the primary's requests."""
        for key in (HISTORY, LIVE_READ):
            for problem in history_problems(key, self.findings.total(key), self.status.compared):
                yield replace(self._of_finding(key, problem), kind="history")

    def _skips(self) -> Iterator[ReviewItem]:
        """Those that keep coverage too low, or that count as harmful and keep a check waiting."""
        status, keys = self.status, self.accepted.keys()
        missed, unknown = unaccepted(status.skipped, keys), unaccepted(status.unknown, keys)
        sampled = status.sampled - sum(status.skipped.values()) + sum(missed.values())
        is_gap = status.compared < self.policy.gate.min_coverage * sampled
        harmful = sum(unknown.values())
        is_harm = any(
            harmful >= check.limit / 2 * (check.n + harmful)
            for check in self.checks
            if check.verdict == "wait" and check.unit == "share" and check.limit and check.n
        )
        for why, times in status.skipped.items():
            if times and (is_gap or SKIPPED + why in keys or (is_harm and why in unknown)):
                cause = f" ({status.skip_causes[why]})" if why in status.skip_causes else ""
                yield ReviewItem(
                    SKIPPED + why,
                    f"requests were skipped as `{why}`",
                    "skipped",
                    f"Nothing is known of the candidate on {times:,} of {status.sampled:,}{cause}.",
                    candidate=round(times / max(status.sampled, times), 5),
                    may_lift=True,
                )


def _is_stuck(check: Check) -> bool:
    is_waiting = check.verdict == "wait" and bool(check.n) and check.needed is None
    return check.verdict == "fail" or is_waiting


def as_reason(item: ReviewItem) -> str:
    title = item.title.replace("`", "")
    if item.kind == "reshaped":
        return f"{title}: review it, then add the config line that {item.key} offers"
    if item.kind == "finding" and (said := item.detail.partition("\n")[0].removesuffix(".")):
        title += f": {said[0].lower()}{said[1:]}"
    return f"{title}: review it, then fix it or accept {item.key}"
