"""Works out all that a comparison adds to the store.

Sums are named `NAME|SIDE` or `NAME|SIDE|LABEL`, and the metrics are read from them.
"""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from diffing import CaptureEvidence, Comparison, Diff, is_major, is_minor, sizes_of
from shadow_core.conversation_keys import keyed_by
from shadow_core.record import Json
from shadow_core.redact import CUT
from shadow_core.run import Run
from shadow_core.traffic import Mirrored
from shadow_store.config import ServiceConfig
from shadow_store.recording import Recording, ShownFinding
from shadow_store.status import Pair, Spend
from shadow_store.stored import Scrubber, attempted_writes, redactor_of

DURATION_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, float("inf"))
_MAX_TOOL_NAME = 100
_MAX_BLOCKED_KIND = 20


def runs_by_side(comparison: Comparison) -> dict[str, Run]:
    runs = {"primary": comparison.primary, "candidate": comparison.candidate}
    return runs | ({"control": comparison.control} if comparison.control else {})


def diffs_by_side(comparison: Comparison) -> dict[str, Diff]:
    diffs = {"candidate": comparison.candidate_diff}
    return diffs | ({"control": comparison.control_diff} if comparison.control_diff else {})


def add_spend(spend: Spend, side: str, run: Run) -> int:
    """Count what is known of a replay's cost, and return its tokens."""
    paid = [turn for turn in run.turns if not turn.reused]
    tokens = sum(turn.tokens or 0 for turn in paid)
    spend.tokens += tokens
    spend.add(f"shadow_tokens|{side}", tokens)
    if costs := [turn.cost for turn in paid if turn.cost is not None]:
        spend.add(f"shadow_cost|{side}", sum(costs))
    if unpriced := sum(turn.cost is None and turn.error is None for turn in paid):
        spend.add(f"shadow_unpriced_turns|{side}", unpriced)
    return tokens


class Recordings:
    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        self._redactor = redactor_of(config)

    def of(
        self, evidence: CaptureEvidence, mirrored: Mirrored, pair: Pair, spend: Spend
    ) -> Recording:
        comparison = evidence.comparison
        scrubber = Scrubber(self._redactor, self._config.mirror.max_body)
        stored = scrubber.stored(comparison, mirrored, pair)
        if stored.cut:
            spend.add("limit|max_text")
        findings = comparison.candidate_diff.findings
        recording = Recording(
            pair,
            mirrored.at,
            stored.to_json(),
            differs=any(map(is_major, findings)),
            conversation=evidence.conversation,
            answers=[each.to_json().decode() for each in evidence.answers],
            findings=_shown(stored.comparison),
            sums=_sums(comparison) | _spent(spend) | {f"keyed_by|{keyed_by(mirrored)}": 1},
            tool_sums=_tool_sums(comparison),
            effects=self._effects(stored.comparison, mirrored, pair, spend),
            spend=spend,
            is_evidence=evidence.request_counts.source != "no_agent",
        )
        recording.series = [
            name for name in recording.sums if name == "compared" or name.startswith("divergences|")
        ]
        if evidence.conversation is None:
            recording.counts = list(evidence.counts)
            recording.request_digest = evidence.request_digest
            recording.repeat_counts = list(evidence.repeat_counts)
        else:
            recording.observation = evidence.request_counts.to_json().decode()
        return recording

    def _effects(
        self, comparison: Comparison, mirrored: Mirrored, pair: Pair, spend: Spend
    ) -> list[str]:
        def short(value: Json) -> Json:
            text, most = json.dumps(value), self._config.retention.max_effect_text
            if len(text) <= most:
                return value
            spend.add("limit|max_effect_text")
            return text[:most] + CUT

        return [
            replace(each, arguments=short(each.arguments), result=short(each.result))
            .to_json()
            .decode()
            for each in attempted_writes(comparison, mirrored.at, pair.id)
        ]


def _shown(comparison: Comparison) -> list[ShownFinding]:
    shown: dict[str, ShownFinding] = {}
    for side, diff in diffs_by_side(comparison).items():
        for finding in diff.findings:
            if finding.key not in shown:
                # A detail quotes a user's data, which must go when its comparison does.
                record = replace(finding, detail="", sizes={}).to_json().decode()
                weighty = finding.write and not is_minor(finding)
                shown[finding.key] = ShownFinding(finding.key, record, [], weighty)
            shown[finding.key].sides.append(side)
            if side == "candidate":
                shown[finding.key].sizes = sizes_of(finding)
    return list(shown.values())


def _sums(comparison: Comparison) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float, compared=1)
    sums["tainted"] = comparison.tainted
    sums["control_errors"] = comparison.control_erred
    sums["control_outdated"] = comparison.control_outdated
    for side, diff in diffs_by_side(comparison).items():
        if side == "candidate" or not comparison.control_erred:
            sums[f"divergences|{side}|effects"] = not diff.effects_match
            sums[f"divergences|{side}|tools"] = not diff.tools_match
    for side, run in runs_by_side(comparison).items():
        sums[f"turns|{side}"] = len(run.turns)
        sums[f"runs_without_usage|{side}"] = run.tokens is None
        for turn in run.turns:
            sums[f"tokens|{side}|input"] += turn.input_tokens or 0
            sums[f"tokens|{side}|output"] += turn.output_tokens or 0
            sums[f"cost|{side}"] += turn.cost or 0
        for call in run.calls if side != "primary" else ():
            sums[f"results|{side}|{call.source}"] += 1
        for blocked in run.blocked:
            sums[f"blocked|{side}|{blocked.kind[:_MAX_BLOCKED_KIND]}"] += 1
        for outcome in _follow_up_outcomes(comparison, run.continued or run):
            sums[f"follow_ups|{'control' if run.continued else side}|{outcome}"] += 1
        if run.error:
            sums[f"errors|{side}|{run.error.kind}"] = 1
        if run.seconds is not None and 0 <= run.seconds < float("inf"):
            sums[f"seconds|{side}"] = run.seconds
            sums[f"durations|{side}|{bisect_left(DURATION_BUCKETS, run.seconds)}"] = 1
    return {name: float(amount) for name, amount in sums.items() if amount}


def _follow_up_outcomes(comparison: Comparison, run: Run) -> Iterator[str]:
    effects = set(comparison.effects(run)) if run.follow_ups else set()
    for each in run.follow_ups:
        yield each.problem or ("wrote" if effects.intersection(each.calls) else "no_write")


def _spent(spend: Spend) -> dict[str, float]:
    """What was paid for, over every trial and without the reused turns."""
    sums: dict[str, float] = defaultdict(float)
    for total, amount in spend.totals.items():
        if total.startswith("shadow_"):
            sums[f"spent|{total.partition('|')[0].removeprefix('shadow_')}"] += amount
    return sums


def _tool_sums(comparison: Comparison) -> dict[str, dict[str, int]]:
    sums: dict[str, dict[str, int]] = defaultdict(Counter)
    for side, run in runs_by_side(comparison).items():
        for call in run.calls:
            if call.kind != "state" and not call.handoff:
                sums[call.tool[:_MAX_TOOL_NAME]][f"calls|{side}"] += 1
        for index in comparison.effects(run):
            sums[run.calls[index].tool[:_MAX_TOOL_NAME]][f"effects|{side}"] += 1
    return sums
