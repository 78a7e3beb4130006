"""The review items that offer a config line for a renamed, merged or split tool."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from diffing.comparing._findings import FindingTotal, label
from diffing.comparing._reshaped import RESHAPED, read_guess
from diffing.gate._ranking import config_line
from diffing.gate._verdict import ReviewItem
from shadow_core.config.policy import Policy
from shadow_core.record import Json

_MOST_EXAMPLES = 5


def mapping_items(totals: Iterable[FindingTotal], policy: Policy) -> Iterator[ReviewItem]:
    """One for each tool, or for all the new names of one. An accept covers the guesses it saw."""
    by_tool: dict[str, list[FindingTotal]] = defaultdict(list)
    for total in sorted(totals, key=lambda total: (-total.candidate, total.finding.key)):
        if total.finding.kind == RESHAPED and total.candidate:
            by_tool[read_guess(total.finding)[0]].append(total)
    guesses = {tool: _commonest(own) for tool, own in by_tool.items()}
    aliases: dict[str, list[str]] = defaultdict(list)
    for tool, same_as in guesses.items():
        if len(same_as) == 1 and same_as[0].keys() == {"tool"} and tool not in policy.tools:
            aliases[same_as[0]["tool"]].append(tool)
    for tool, same_as in guesses.items():
        others = [*dict.fromkeys(each["tool"] for each in same_as)]
        if tool in aliases.get(others[0], ()):
            line = _line(others[0], "aliases", aliases[others[0]], policy)
        else:
            line = _line(tool, "same_as", same_as, policy)
        own = by_tool[tool]
        yield ReviewItem(
            f"{RESHAPED}:{label(tool)}",
            f"`{label(tool)}` seems to stand for {' and '.join(f'`{label(e)}`' for e in others)}",
            RESHAPED,
            "One version calls one tool where the other calls another, with like values. They "
            "are compared as if this is right, but the tape does not answer them yet.",
            f"If that is right, put `{line}` under `tools:` in the config",
            [*dict.fromkeys(each for total in own for each in total.examples)][:_MOST_EXAMPLES],
            parts=[total.finding.key.rpartition(":")[2] for total in own],
        )


def _commonest(totals: list[FindingTotal]) -> list[dict[str, Json]]:
    """For each `when`, the commonest guess, with the optional arguments that others showed."""
    by_when: dict[str, list[dict[str, Json]]] = {}
    for total in totals:
        guess = read_guess(total.finding)[1]
        first = by_when.setdefault(json.dumps(guess[0].get("when")), guess)
        if [each["tool"] for each in first] == [each["tool"] for each in guess]:
            for kept, other in zip(first, guess, strict=True):
                for theirs, own in other.get("arguments", {}).items():
                    if own not in kept.setdefault("arguments", {}).values():
                        kept["arguments"].setdefault(theirs, own)
    order = ("tool", "when", "arguments", "adds")
    return [{k: e[k] for k in order if k in e} for when in sorted(by_when) for e in by_when[when]]


def _line(tool: str, key: str, more: list[Json], policy: Policy) -> str:
    entry = policy.tools[tool].model_dump(exclude_defaults=True) if tool in policy.tools else {}
    return config_line(tool, entry | {key: [*entry.get(key, ()), *more]})
