"""What replays have shown of the two versions' tool code, and the untested changes that follow.

Facts only ever add up, in any order, so workers share them through one hash for each pair.
"""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from diffing import (
    ReviewItem,
    TrafficStatus,
    changed_reads,
    code_of,
    is_real_read,
    label,
    primary_code,
)
from shadow_core.config.policy import Policy
from shadow_core.run import Run

# `KIND|FINGERPRINT|TOOL`, with a text for the kind `source` only.
Facts = dict[str, str]

_MAX_DIFF_LINES = 200
_MAX_NAMED = 10


def facts_of(primary: Run, candidate: Run, control: Run | None, policy: Policy) -> Facts:
    if candidate.code is None:  # a replay that broke off has none either
        return {"silent||": ""} if candidate.error is None else {}
    old = primary_code(primary, control)
    if old is None and primary.build == candidate.build != "unknown" and primary.build:
        old = candidate.code
    reads, new = changed_reads(primary, candidate, control, policy), code_of(candidate.code, policy)
    facts = ["known||"] if old is not None else []
    for side, code in (("old", code_of(old, policy)), ("new", new)):
        facts += [f"{side}|{body}|{name}" for name, bodies in code.items() for body in bodies]
    facts += [f"tested||{name}" for name in reads.tested]
    facts += [f"volatile||{name}" for name in reads.volatile]
    for call in candidate.calls:
        name = policy.tool_name(call.tool)
        if is_real_read(call, policy):
            facts += [f"ran||{name}"] if call.outcome == "ok" and name in new else []
        elif call.source in ("tape", "simulated") and call.kind != "state" and name not in new:
            facts += [] if call.handoff or call.parent is not None else [f"hidden||{name}"]
    return dict.fromkeys(facts, "")


class CodeChanges:
    """Reads the facts."""

    def __init__(self, facts: Mapping[str, str]) -> None:
        self._facts = facts
        self._by_kind: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for kind, body, name in (each.split("|", 2) for each in facts):
            self._by_kind[kind][name].add(body)
        self._old, self._new = self._by_kind["old"], self._by_kind["new"]
        self._hidden = self._by_kind["hidden"].keys() - self._new.keys()

    def changed(self) -> dict[str, set[str]]:
        """Each changed or new tool's bodies. One that is only renamed is neither."""
        if "known||" not in self._facts:
            return {}
        any_old = set().union(*self._old.values())
        found = {name: new - self._old.get(name, any_old) for name, new in self._new.items()}
        found |= {name: {"hidden"} for name in self._hidden & self._old.keys()}
        return {name: found[name] for name in sorted(found) if found[name]}

    def lacking_source(self) -> set[str]:
        """The fingerprints whose source a diff needs."""
        wanted = (bodies | self._old.get(name, set()) for name, bodies in self.changed().items())
        every = set().union(*wanted) - {"hidden"}
        return {body for body in every if f"source|{body}|" not in self._facts}

    def add_to(self, status: TrafficStatus) -> None:
        tested = []
        for name, bodies in self.changed().items():
            if name in self._by_kind["tested" if name in self._old else "ran"]:
                tested.append(name)
            else:
                status.review.append(self._item(name, bodies))
        if self._new and "known||" not in self._facts:
            status.review.append(self._unknown())
        if tested:
            status.rests_on.append(f"The changed code of {_listed({*tested})} ran for real.")
        status.unseen += self._unseen({*tested})

    def _unseen(self, tested: set[str]) -> Iterator[str]:
        if "silent||" in self._facts:
            yield "The candidate does not report its tools' code, so a change in it is not seen."
        if self._hidden:
            yield (
                f"The code of {_listed(self._hidden)} is out of sight, as in an MCP server or a "
                "library, so a change in it is not seen."
            )
        if volatile := self._by_kind["volatile"].keys() & tested:
            yield (
                f"Parts of the results of {_listed(volatile)} differ from call to call, and were "
                "compared only by type and size."
            )

    def _item(self, name: str, bodies: set[str]) -> ReviewItem:
        key, old = f"untested:{label(name)}", self._old.get(name, set())
        what = "has changed" if old else "is new"
        has_run = name in self._by_kind["ran"]
        why = "its results could not be compared" if has_run else "no replay ran it"
        return ReviewItem(
            key,
            f"the code of `{label(name)}` {what}, and {why}",
            "untested",
            self._diff(old - self._new.get(name, set()) or old, bodies),
            parts=sorted(bodies),
        )

    def _diff(self, old: set[str], new: set[str]) -> str:
        before, after = (
            [self._facts.get(f"source|{each}|") for each in sorted(side)] for side in (old, new)
        )
        if not all(after):
            return "The candidate's source is not at hand."
        lines = ["\n".join(filter(None, side)).splitlines() for side in (before, after)]
        if all(before):
            shown = [*difflib.unified_diff(lines[0], lines[1], "primary", "candidate", lineterm="")]
        else:
            shown = ["The primary's source is not at hand. The candidate's is:", *lines[1]]
        if len(shown) > _MAX_DIFF_LINES:
            shown[_MAX_DIFF_LINES:] = [f"… and {len(shown) - _MAX_DIFF_LINES:,} more lines"]
        return "\n".join(shown) or "Only an import differs, or a text that may be a secret."

    def _unknown(self) -> ReviewItem:
        return ReviewItem(
            "untested:*",
            "the primary's code is unknown, so any tool may have an untested change",
            "untested",
            "Its runs carry no fingerprints. Add a control, or upgrade the primary's `dryrun`. "
            f"Or else look for changes yourself in {_listed(self._new.keys())}.",
            parts=sorted(set().union(*self._new.values())),
        )


def _listed(names: Set[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(label, sorted(names)[:_MAX_NAMED])) + more
