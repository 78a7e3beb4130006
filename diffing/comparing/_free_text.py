"""The facts in a `free_text` argument, which may be reworded but should say the same."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from diffing.comparing._align import Aligned
from diffing.comparing._calls import DiffedCall
from diffing.comparing._findings import Finding, field_path, label
from shadow_core.arguments import Path, Scope, unwrapped
from shadow_core.record import Json

_STREETS = "st|street|ave|avenue|rd|road|blvd|boulevard|lane|ln|drive|dr|way|court|ct|place|square"
_FACT = re.compile(
    r"(?P<link>https?://[^\s<>\"')\]]{1,2000}|(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+)"
    rf"|(?P<street>\b\d{{1,6}}(?: [A-Z][\w.]{{0,30}}){{1,3}}) (?i:{_STREETS})\b"
    r"|(?P<ordinal>\b\d{1,2})(?:st|nd|rd|th)\b"
    r"|(?P<id>\b(?=[a-zA-Z_-]{0,40}\d)(?=[\d_-]{0,40}[a-zA-Z])[\w-]{3,200})"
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

Facts = dict[tuple[str, str], set[str]]  # by tool and path


def free_text_findings(rows: list[Aligned]) -> Iterator[Finding]:
    """A tool's calls are taken together, since those that differ only in prose pair by chance."""
    pairs = [
        (row.primary, row.shadow)
        for row in rows
        if row.primary and row.shadow and row.primary.effect and row.shadow.effect
    ]
    if all(a.tool.scope is None or a.call.arguments == b.call.arguments for a, b in pairs):
        return
    ours, theirs = (_facts_of([pair[side] for pair in pairs]) for side in (0, 1))
    for tool, path in sorted(ours.keys() & theirs.keys()):
        before, after = ours[tool, path], theirs[tool, path]
        if not (before & _CURRENCY_NAMES and after & _CURRENCY_NAMES):  # one may leave it out
            before, after = before - _CURRENCY_NAMES, after - _CURRENCY_NAMES
        if before != after:
            title = f"`{tool}`: `{path}` has other amounts, ids or addresses"
            detail = f"{_quoted_facts(before - after)} became {_quoted_facts(after - before)}"
            key = f"changed_facts:{tool}:{path}"
            yield Finding(key, title, "changed_facts", tool, path, "free_text", True, None, detail)


def _facts_of(writes: list[DiffedCall]) -> Facts:
    facts: Facts = defaultdict(set)
    minted: set[str] = set()  # two runs' new ids cannot agree
    for write in sorted(writes, key=lambda write: write.index):
        for path, text in _free_texts(write.call.arguments, write.tool.scope, ()):
            facts[label(write.tool.name), field_path(path)] |= _facts_in(text) - minted
        minted |= _ids_in(write.call.result) - _ids_in(write.call.arguments)
    return facts


def _free_texts(value: Json, scope: Scope | None, path: Path) -> Iterator[tuple[Path, str]]:
    if scope is None or "ignore" in scope.active:
        return
    value = unwrapped(value)
    if isinstance(value, str) and "free_text" in scope.active:
        yield path, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _free_texts(item, scope.child(step), (*path, step))


def _facts_in(text: str) -> set[str]:
    currencies = {name for name, sign in _CURRENCIES.items() if sign.search(text)}
    return currencies | {_plain(found) for found in _FACT.finditer(text)}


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


def _quoted_facts(facts: set[str]) -> str:
    """Only a count of the longer ones, since redaction may not know a secret in lower case."""
    short = sorted(fact for fact in facts if len(fact) <= 12)[:_MAX_QUOTED]
    more = [f"{len(facts) - len(short)} not quoted"] if len(facts) > len(short) else []
    return ", ".join(short + more) or "nothing"
