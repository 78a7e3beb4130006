"""`--by`: findings split by a part of the request."""

import json
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote

import pydantic_core

from diffing import Comparison, Diff, FindingTotal, is_major, rank
from shadow_core.errors import ConfigError, RecordError
from shadow_core.record import json_at
from shadow_core.redact import REDACTED
from shadow_core.traffic import Request, decoded_body, header
from shadow_store.config import ServiceConfig
from shadow_store.stored import redactor_of
from shadowlane.backtest.results import GroupResult

ABSENT, OTHER = "(none)", "(other)"
_MAX_VALUE = 80
_MOST_FINDINGS = 3


class GroupField:
    def __init__(self, text: str, config: ServiceConfig) -> None:
        place, _, name = (part.strip() for part in text.partition(":"))
        self._place = place.lower()
        known = bool(name) if self._place in ("header", "query", "json") else False
        if not known and (self._place, name) != ("path", ""):
            raise ConfigError(f"--by {text}: write path, header:NAME, query:NAME or json:PATH")
        self._name = name.lower() if self._place == "header" else name
        self.label = f"{self._place}:{self._name}" if name else self._place
        self._max_body = config.mirror.max_body
        self._redactor = redactor_of(config)

    def value_in(self, request: Request) -> str:
        if not (value := self._raw(request)):
            return ABSENT
        if any(map(self._redactor.is_secret_field, filter(None, self._name.split(".")))):
            return REDACTED
        return self._redactor.text(value)[:_MAX_VALUE]

    def _raw(self, request: Request) -> str | None:
        path, _, query = request.target.partition("?")
        if self._place == "path":
            return unquote(path)
        if self._place == "query":
            return dict(parse_qsl(query)).get(self._name)
        if self._place == "header":
            value = header(request.headers, self._name) or ""
            return value.encode("latin-1", "replace").decode(errors="replace").strip()
        try:
            body = decoded_body(request.headers, request.body, self._max_body)
            found = json_at(pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf")), self._name)
        except (RecordError, ValueError):
            return None
        plain = found is None or isinstance(found, str)
        return found if plain else json.dumps(self._redactor.value(found), ensure_ascii=False)


@dataclass
class _Group:
    result: GroupResult
    totals: dict[str, FindingTotal] = field(default_factory=dict)


class GroupTally:
    def __init__(self, by: GroupField, most: int, accepted: Set[str]) -> None:
        self._by = by
        self._most = most
        self._accepted = accepted
        self._groups: dict[str, _Group] = {}

    def add(self, request: Request, comparison: Comparison) -> None:
        value = self._by.value_in(request)
        if value not in self._groups and len(self._groups) >= self._most:
            value = OTHER
        group = self._groups.setdefault(value, _Group(GroupResult(self._by.label, value)))
        group.result.compared += 1
        group.result.differing += differs(comparison.candidate_diff, self._accepted)
        group.result.control_differing += differs(comparison.control_diff, self._accepted)
        for finding in comparison.candidate_diff.findings:
            group.totals.setdefault(finding.key, FindingTotal(finding)).candidate += 1
        for finding in comparison.control_diff.findings if comparison.control_diff else ():
            group.totals.setdefault(finding.key, FindingTotal(finding)).control += 1

    def results(self, counts: Mapping[str, int]) -> Iterator[GroupResult]:
        """Those in which the candidate most exceeds the control come first.

        `counts` are of all groups, and say which tools the primary uses at all.
        """

        def order(group: _Group) -> tuple[int, int]:
            return group.result.control_differing - group.result.differing, -group.result.compared

        for group in sorted(self._groups.values(), key=order):
            ranked = rank(group.totals.values(), self._accepted, counts)[:_MOST_FINDINGS]
            yield replace(group.result, findings=without_details(ranked))


def differs(diff: Diff | None, accepted: Set[str]) -> bool:
    return diff is not None and any(is_major(f) and f.key not in accepted for f in diff.findings)


def without_details(totals: list[FindingTotal]) -> list[FindingTotal]:
    """A detail quotes a user's data, and a backtest's report is posted on pull requests."""
    return [replace(total, finding=replace(total.finding, detail="")) for total in totals]
