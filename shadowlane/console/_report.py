"""The console's views of one verdict, in a file that needs no server, script or network."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from diffing import Comparison
from shadow_core.errors import ShadowlaneError
from shadow_core.redact import Redactor
from shadow_store.stored import Effect, Scrubber, StoredComparison, StoredRequest
from shadow_worker.recordings import diffs_by_side, runs_by_side
from shadowlane.console._render import FILE_POLICY, render
from shadowlane.console.links import FileLinks
from shadowlane.verdict.reports import Report

MAX_FINDINGS = 500
MAX_COMPARISONS = 100
MAX_COMPARISON_BYTES = 4 * 2**20  # of all their views together
MAX_EFFECTS = 500


@dataclass
class _View:
    comparison: Comparison  # redacted
    html: Markup
    at: float | None = None
    request: StoredRequest | None = None


def example_ids(report: Report) -> list[str]:
    """The comparisons that a file shows first: one example of each finding, then a second."""
    rounds = itertools.zip_longest(*(total.examples for total in report.findings[:MAX_FINDINGS]))
    ids = dict.fromkeys(each for examples in rounds for each in examples if each is not None)
    return list(ids)[:MAX_COMPARISONS]


def write_report(
    path: Path | str,
    report: Report,
    comparisons: Sequence[Comparison | StoredComparison],
    redactor: Redactor | None = None,
) -> None:
    """Redacts each Comparison. A StoredComparison is redacted already, and brings its request."""
    findings = report.findings[:MAX_FINDINGS]
    keys = {total.finding.key for total in findings}
    views = list(_views(_in_order(report, comparisons), keys, redactor or Redactor()))
    effects = [effect for view in views for effect in _effects(view)]
    page = render(
        "report",
        policy=FILE_POLICY,
        report=report,
        findings=findings,
        views={view.comparison.id: view for view in views},
        effects=effects[:MAX_EFFECTS],
        effects_left_out=max(0, len(effects) - MAX_EFFECTS),
        links=FileLinks(keys, {view.comparison.id for view in views}),
    )
    try:
        Path(path).write_text(page, "utf-8")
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


def _views(
    comparisons: list[Comparison | StoredComparison], keys: set[str], redactor: Redactor
) -> Iterator[_View]:
    room, links = MAX_COMPARISON_BYTES, FileLinks(keys, set())
    for each in comparisons:
        if isinstance(each, StoredComparison):
            stored, comparison = each, each.comparison
        else:
            stored, comparison = None, Scrubber(redactor, max_body=0).comparison(each)
        html = render("report_comparison", comparison=comparison, stored=stored, links=links)
        if (size := len(html.encode())) <= room:
            room -= size
            at, request = (stored.at, stored.request) if stored else (None, None)
            yield _View(comparison, Markup(html), at, request)


def _effects(view: _View) -> Iterator[Effect]:
    comparison = view.comparison
    for side in diffs_by_side(comparison):
        run = runs_by_side(comparison)[side]
        for order, index in enumerate(comparison.effects(run), 1):
            call = run.calls[index]
            yield Effect(
                *(view.at or 0, comparison.id, "", side, run.version, order, call.tool),
                *(call.arguments, call.result, call.source, call.impact),
            )
