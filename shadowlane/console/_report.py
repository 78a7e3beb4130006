"""The console's views of one verdict, in a file that needs no server, script or network."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from markupsafe import Markup

from diffing import Comparison
from shadow_core.errors import ShadowlaneError
from shadow_core.redact import Redactor
from shadow_store.data_dir import private_file
from shadow_store.stored import Scrubber, StoredComparison, StoredRequest, attempted_writes
from shadowlane.console._chat import Said
from shadowlane.console._render import FILE_POLICY, render
from shadowlane.console.links import FileLinks
from shadowlane.verdict.reports import Report

MAX_FINDINGS = 500
MAX_COMPARISONS = 100
MAX_COMPARISON_BYTES = 16 * 2**20  # of all their views together
MAX_EFFECTS = 500
MAX_CHAT_REQUESTS = 1000  # of all conversations together


@dataclass
class _View:
    comparison: Comparison  # redacted
    html: Markup
    at: float | None = None
    request: StoredRequest | None = None
    conversation: str | None = None


def example_ids(report: Report) -> list[str]:
    """The comparisons that a file shows first: one of each item and finding, then a second."""
    listed = [item.examples for item in report.verdict.review]
    listed += [total.examples for total in report.findings]
    listed[:0] = [theme.examples for theme in report.verdict.themes]
    rounds = itertools.zip_longest(*listed[:MAX_FINDINGS])
    ids = dict.fromkeys(each for examples in rounds for each in examples if each is not None)
    return list(ids)[:MAX_COMPARISONS]


def write_report(
    path: Path | str,
    report: Report,
    comparisons: Sequence[Comparison | StoredComparison],
    redactor: Redactor | None = None,
    said: Mapping[str, Said] | None = None,
) -> None:
    """Redacts each Comparison. A StoredComparison is redacted already, and brings its request.

    `said` holds the user's messages in each transcript, by id.
    """
    findings = report.findings[:MAX_FINDINGS]
    keys = {total.finding.key for total in findings}
    conversations = _conversations(report, comparisons)
    links = FileLinks(keys, set(), conversations.keys())
    views = list(_views(_in_order(report, comparisons), links, redactor or Redactor(), said or {}))
    effects = [e for view in views for e in attempted_writes(view.comparison, view.at or 0, "")]
    page = render(
        "report",
        policy=FILE_POLICY,
        report=report,
        findings=findings,
        views={view.comparison.id: view for view in views},
        effects=effects[:MAX_EFFECTS],
        effects_left_out=max(0, len(effects) - MAX_EFFECTS),
        conversations=conversations,
        links=replace(links, comparisons={view.comparison.id for view in views}),
    )
    try:
        private_file(path).write_text(page, "utf-8")
    except OSError as error:
        raise ShadowlaneError(f"cannot write the report to {path}: {error.strerror}") from None


def _in_order(
    report: Report, comparisons: Sequence[Comparison | StoredComparison]
) -> list[Comparison | StoredComparison]:
    places = {id: place for place, id in enumerate(example_ids(report))}

    def order(each: Comparison | StoredComparison) -> tuple[int, bool, bool]:
        diff = (each.comparison if isinstance(each, StoredComparison) else each).candidate_diff
        return places.get(each.id, len(places)), diff.effects_match, not diff.findings

    return sorted(comparisons, key=order)[:MAX_COMPARISONS]


def _conversations(
    report: Report, comparisons: Sequence[Comparison | StoredComparison]
) -> dict[str, list[StoredComparison]]:
    """Those of the findings' examples first, while there is room."""
    stored = {each.id: each for each in comparisons if isinstance(each, StoredComparison)}
    keys = [
        each.conversation
        for each in _in_order(report, [*stored.values()])
        if isinstance(each, StoredComparison)
    ]
    found, room = {}, MAX_CHAT_REQUESTS
    for key in dict.fromkeys(filter(None, keys)):
        requests = sorted((e for e in stored.values() if e.conversation == key), key=lambda e: e.at)
        if (room := room - len(requests)) >= 0:
            found[key] = requests
    return found


def _views(
    comparisons: list[Comparison | StoredComparison],
    links: FileLinks,
    redactor: Redactor,
    said: Mapping[str, Said],
) -> Iterator[_View]:
    room = MAX_COMPARISON_BYTES
    for each in comparisons:
        if isinstance(each, StoredComparison):
            stored, comparison = each, each.comparison
        else:
            stored, comparison = None, Scrubber(redactor, max_body=0).comparison(each)
        spoken = {
            side: [(turn, redactor.text(text)) for turn, text in messages]
            for side, messages in said.get(comparison.id, {}).items()
        }
        html = render(
            "report_comparison", comparison=comparison, stored=stored, links=links, said=spoken
        )
        if (size := len(html.encode())) <= room:
            room -= size
            about = (stored.at, stored.request, stored.conversation) if stored else ()
            yield _View(comparison, Markup(html), *about)
