"""The facts in the prose of a write, which may be reworded but should say the same."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

from diffing.comparing._align import Aligned
from diffing.comparing._calls import DiffedCall
from diffing.comparing._findings import Finding, field_path, label, size_of_change
from diffing.comparing._stance import says_the_opposite
from diffing.comparing._statements import is_statement, reach_of, tokens_of
from diffing.comparing._values import as_number, is_prose, values_in
from shadow_core.record import Json
from shadow_core.run import Call

_STREETS = "st|street|ave|avenue|rd|road|blvd|boulevard|lane|ln|drive|dr|way|court|ct|place|square"
_FACT = re.compile(
    r"(?P<link>https?://[^\s<>\"')\]]{1,2000}|(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+)"
    rf"|(?P<street>\b\d{{1,6}}(?: [A-Z][\w.]{{0,30}}){{1,3}}) (?i:{_STREETS})\b"
    r"|(?P<ordinal>\b\d{1,2})(?:st|nd|rd|th)\b"
    r"|(?P<id>\b(?=[a-zA-Z_-]{0,40}\d)(?=[\d_-]{0,40}[a-zA-Z])[\w-]{3,200})"
    r"|(?P<option>(?<!\S)(?:--?[a-z]|[.~]?/[\w*])[\w./*-]{0,200})"  # of a command, or a file's path
    # A minus, also at the very start, and not the dash of a range, a date or a list's item.
    r"|(?P<minus>(?<![^ ($€£¥₹])(?<!\d )[-\u2212][$€£¥₹]?)?"
    r"(?P<number>\d{1,3}(?:,\d{3}){1,6}(?:\.\d{1,20})?(?!\d)|\d{1,40}(?:[.,]\d{1,20})?)",
    re.ASCII,
)
_GROUPED = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_CURRENCIES = {
    "dollars": re.compile(r"\$|\b(?:USD|CAD|AUD|[Dd]ollars?)\b"),
    "euros": re.compile(r"€|\b(?:EUR|[Ee]uros?)\b"),
    "pounds": re.compile(r"£|\bGBP\b"),
    "yen or yuan": re.compile(r"¥|\b(?:JPY|CNY)\b"),
    "rupees": re.compile(r"₹|\bINR\b"),
}
_CURRENCY_NAMES = frozenset(_CURRENCIES)
_MAX_QUOTED = 5
_MAX_FIELDS = 24

Place = tuple[str, str]  # a tool and a path


@dataclass(slots=True)
class _Said:
    facts: set[str] = field(default_factory=set)
    reach: set[str] = field(default_factory=set)
    texts: list[str] = field(default_factory=list)
    is_wording: bool = False  # so that a difference in the text may be no more than that

    def add(self, text: str, minted: set[str], *, is_free: bool) -> None:
        if is_statement(text):  # every word of it is a fact, even under `free_text`
            tokens = tokens_of(text)
            self.facts |= {f"{a} {b}" for a, b in pairwise(tokens) if not minted & {a, b}}
            self.reach |= reach_of(text)
            self.is_wording |= is_free
        else:
            self.texts.append(text)
            self.facts |= facts_in(text) - minted
            self.facts |= currencies_in(text)
            self.is_wording |= is_free or is_prose(text)


def free_text_findings(rows: list[Aligned]) -> Iterator[Finding]:
    """A tool's calls are taken together, since those that differ only in prose pair by chance."""
    pairs = [
        (row.primary, row.shadow)
        for row in rows
        if row.primary and row.shadow and row.primary.effect and row.shadow.effect
    ]
    changed = {
        (label(row.primary.tool.name), field_path(change.path))
        for row in rows
        if row.primary
        for change in row.changes
    }
    if not changed and all(
        a.tool.scope is None or a.call.arguments == b.call.arguments for a, b in pairs
    ):
        return
    ours, theirs = (_said_in([pair[side] for pair in pairs], changed) for side in (0, 1))
    for tool, path in sorted(ours.keys() & theirs.keys())[:_MAX_FIELDS]:
        yield from _compared(tool, path, ours[tool, path], theirs[tool, path])


def _compared(tool: str, path: str, ours: _Said, theirs: _Said) -> Iterator[Finding]:
    def finding(kind: str, title: str, before: set[str], after: set[str]) -> Finding:
        lost, new = before - after, after - before
        key, title = f"{kind}:{tool}:{path}", f"`{tool}`: `{path}` {title}"
        detail = f"{quoted_facts(lost)} became {quoted_facts(new)}"
        sizes = _sizes(lost, new)
        return Finding(key, title, kind, tool, path, "free_text", True, None, detail, sizes)

    if ours.reach != theirs.reach:
        title = "is a statement that changes other rows"
        yield finding("changed_statement", title, ours.reach, theirs.reach)
    is_wording = ours.is_wording or theirs.is_wording
    if is_wording and says_the_opposite("\n".join(ours.texts), "\n".join(theirs.texts)):
        key, title = f"changed_meaning:{tool}:{path}", f"`{tool}`: `{path}` says the opposite"
        yield Finding(key, title, "changed_meaning", tool, path, "free_text", True)
    before, after = ours.facts, theirs.facts
    if not (before & _CURRENCY_NAMES and after & _CURRENCY_NAMES):  # one may leave it out
        before, after = before - _CURRENCY_NAMES, after - _CURRENCY_NAMES
    if before != after and is_wording:
        yield finding("changed_facts", "has other amounts, ids or addresses", before, after)


def _sizes(lost: set[str], new: set[str]) -> dict[str, float]:
    if len(lost) == len(new) == 1:
        before, after = as_number(*lost), as_number(*new)
        if before is not None and after is not None:
            return size_of_change(before, after)
    return {"other" if lost and new else "removed" if lost else "added": 1.0}


def _said_in(writes: list[DiffedCall], changed: set[Place]) -> dict[Place, _Said]:
    said: dict[Place, _Said] = defaultdict(_Said)
    minted: set[str] = set()  # two runs' new ids cannot agree
    unread: list[Call] = []  # most results are followed by no text, and need not be searched
    for write in sorted(writes, key=lambda write: write.index):
        for path, text, scope in values_in(write.call.arguments, write.tool.scope):
            place = label(write.tool.name), field_path(path)
            is_free = bool(scope and "free_text" in scope.active)
            if isinstance(text, str) and (is_free or place in changed):
                while unread:
                    earlier = unread.pop()
                    minted |= _ids_in(earlier.result) - _ids_in(earlier.arguments)
                said[place].add(text, minted, is_free=is_free)
        unread.append(write.call)
    return said


def currencies_in(text: str) -> set[str]:
    return {name for name, sign in _CURRENCIES.items() if sign.search(text)}


def facts_in(text: str) -> set[str]:
    return {_plain(found) for found in _FACT.finditer(text)}


def _ids_in(value: Json) -> set[str]:
    """An amount that a write gives back is no new id, so numbers count only under such a name."""
    text = json.dumps(value, default=str)
    named = re.findall(r"(?:id|number|ref|#)\W{0,5}(\d{1,40})\b(?![.,]\d)", text, re.IGNORECASE)
    return {*named, *(_plain(found) for found in _FACT.finditer(text) if found["id"])}


def _plain(found: re.Match[str]) -> str:
    if number := found["number"] or found["ordinal"]:
        digits = number.replace(",", "" if _GROUPED.fullmatch(number) else ".")
        plain = f"{Decimal(digits):f}".rstrip("0").rstrip(".") if "." in digits else digits
        return f"-{plain}" if found["minus"] else plain
    return (found["street"] or found[0]).rstrip(".,;:!?-").casefold()


def quoted_facts(facts: set[str]) -> str:
    """Only a count of the longer ones, since redaction may not know a secret in lower case."""
    short = sorted(fact for fact in facts if len(fact) <= 12)[:_MAX_QUOTED]
    more = [f"{len(facts) - len(short)} not quoted"] if len(facts) > len(short) else []
    return ", ".join(short + more) or "nothing"
